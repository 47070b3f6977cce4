//! Registrations that really hold pages, and can tell whether those are still the program's.

#![allow(dead_code, reason = "each test file uses a part")]

use std::io::{self, PipeReader, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use trunkline_rcache::{Cache, Handle, Limits};

pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
pub const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

pub static PINNED: AtomicUsize = AtomicUsize::new(0);
pub static LOCK_LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The tests share the process's monitor and address space. A hang ends the process.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    LOCK_LIMIT.store(usize::MAX, SeqCst);
    // SAFETY: the call takes no pointer.
    unsafe { libc::alarm(120) };
    turn
}

pub fn page() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Holds the first word of each page in a pipe, which refers to the page as an adapter would.
pub struct Pin {
    pub access: u32,
    range: Range<usize>,
    words: PipeReader,
}

impl Pin {
    pub fn new(range: Range<usize>, access: u32) -> io::Result<Self> {
        if PINNED.load(SeqCst) + range.len() > LOCK_LIMIT.load(SeqCst) {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        let (words, writer) = io::pipe()?;
        let first = range.start / page() * page();
        let parts: Vec<_> = ((first..range.end).step_by(page()))
            .map(|at| libc::iovec {
                iov_base: at as _,
                iov_len: 8,
            })
            .collect();
        // SAFETY: the kernel checks the addresses, and changes no contents.
        let held = unsafe {
            libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, range.end - first);
            libc::madvise(first as _, range.end - first, libc::MADV_POPULATE_WRITE);
            libc::vmsplice(writer.as_raw_fd(), parts.as_ptr(), parts.len(), 0)
        };
        if held != 8 * parts.len() as isize {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        PINNED.fetch_add(range.len(), SeqCst);
        Ok(Self {
            access,
            range,
            words,
        })
    }

    /// Writes a new word to each page, and sees whether the pipe shows it.
    pub fn is_current(&self, range: Range<usize>) -> bool {
        static STAMP: AtomicU64 = AtomicU64::new(1);
        assert!(self.range.start <= range.start && range.end <= self.range.end);
        let stamp = STAMP.fetch_add(1, SeqCst);
        let pages = range.start / page()..range.end.div_ceil(page());
        // SAFETY: the tests pass writable pages that they own.
        (pages.clone()).for_each(|n| unsafe { ((n * page()) as *mut u64).write_volatile(stamp) });
        let (mut copy, writer) = io::pipe().unwrap();
        // SAFETY: the calls take no pointer.
        unsafe {
            libc::fcntl(
                writer.as_raw_fd(),
                libc::F_SETPIPE_SZ,
                self.range.len() + page(),
            );
            libc::tee(
                self.words.as_raw_fd(),
                writer.as_raw_fd(),
                usize::MAX >> 1,
                0,
            );
        }
        (self.range.start / page()..pages.end).all(|n| {
            let mut word = [0; 8];
            copy.read_exact(&mut word).unwrap();
            n < pages.start || word == stamp.to_ne_bytes()
        })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        PINNED.fetch_sub(self.range.len(), SeqCst);
    }
}

/// A cache, and the count of its registrations.
pub struct Port {
    pub cache: Cache<Pin>,
    pub registered: usize,
    pub longest: usize,
}

impl Port {
    pub fn new() -> Self {
        Self::with(Limits {
            bytes: usize::MAX,
            entries: 64,
        })
    }

    pub fn with(limits: Limits) -> Self {
        Self {
            cache: Cache::new(limits).unwrap_or_else(|why| panic!("no cache: {why}")),
            registered: 0,
            longest: 0,
        }
    }

    pub fn acquire(&mut self, range: Range<usize>, access: u32) -> io::Result<Handle> {
        (self.cache).acquire(
            range.start as _,
            range.len(),
            access,
            |base, len, access| {
                self.registered += 1;
                self.longest = self.longest.max(len);
                Pin::new(base as usize..base as usize + len, access)
            },
        )
    }

    /// Uses the memory, which must be the registration's. Returns whether none had to be made.
    #[track_caller]
    pub fn hits(&mut self, range: Range<usize>) -> bool {
        let before = self.registered;
        let handle = self.acquire(range.clone(), 0).unwrap();
        assert!(self.cache.get(handle).unwrap().is_current(range), "stale");
        self.cache.release(handle);
        self.registered == before
    }
}

/// A mapping, which is left to the end of the process unless it is unmapped.
#[derive(Clone, Copy)]
pub struct Memory {
    pub start: usize,
    pub len: usize,
}

impl Memory {
    pub fn map(pages: usize) -> Self {
        Self::map_with(0, pages, ANONYMOUS, -1)
    }

    pub fn map_with(at: usize, pages: usize, flags: i32, file: i32) -> Self {
        let len = pages * page();
        // SAFETY: the tests name only addresses that they own.
        let start = unsafe { libc::mmap(at as _, len, READ_WRITE, flags, file, 0) };
        assert_ne!(start, libc::MAP_FAILED, "{}", io::Error::last_os_error());
        let start = start as usize;
        Self { start, len }
    }

    pub fn pages(&self, pages: Range<usize>) -> Range<usize> {
        self.start + pages.start * page()..self.start + pages.end * page()
    }

    pub fn all(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub fn replace(&self, pages: Range<usize>) {
        let at = self.pages(pages.clone()).start;
        Self::map_with(at, pages.len(), ANONYMOUS | libc::MAP_FIXED, -1);
    }

    pub fn advise(&self, pages: Range<usize>, advice: i32) {
        let range = self.pages(pages);
        // SAFETY: nothing refers to the contents.
        let status = unsafe { libc::madvise(range.start as _, range.len(), advice) };
        assert_eq!(status, 0);
    }

    pub fn protect(&self, pages: Range<usize>, protection: i32) {
        let range = self.pages(pages);
        // SAFETY: nothing refers to the contents.
        let status = unsafe { libc::mprotect(range.start as _, range.len(), protection) };
        assert_eq!(status, 0);
    }

    pub fn remap(&self, pages: usize, flags: i32, to: usize) -> Self {
        let (len, flags) = (pages * page(), flags | libc::MREMAP_MAYMOVE);
        // SAFETY: the tests name only addresses that they own.
        let start = unsafe { libc::mremap(self.start as _, self.len, len, flags, to) };
        assert_ne!(start, libc::MAP_FAILED, "{}", io::Error::last_os_error());
        let start = start as usize;
        Self { start, len }
    }

    pub fn unmap(&self) {
        // SAFETY: nothing refers to the contents.
        assert_eq!(unsafe { libc::munmap(self.start as _, self.len) }, 0);
    }
}
