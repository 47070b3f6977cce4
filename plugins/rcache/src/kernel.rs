//! Finds out whether this kernel keeps the promises that the cache rests on.
//!
//! Distributions backport them to older releases, so they are tried where that is possible.

use crate::maps::{mappings, page_size};
use crate::unavailable::Unavailable;
use crate::userfaultfd::{Probe, Userfaultfd};
use nix::poll::{PollFd, PollFlags, poll};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::{env, ptr, thread};

/// From this release on, `fork` gives the child a copy of a pinned page at once.
const FORK_COPIES_PINNED_PAGES: (u32, u32) = (5, 12);
/// From this release on, a write fault never replaces a page that only this process maps.
const PAGES_ARE_EXCLUSIVE: (u32, u32) = (5, 19);

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Opens a userfaultfd, if a cache can rely on it.
pub fn open_userfaultfd() -> Result<Userfaultfd, Unavailable> {
    // Valgrind would print a warning about the system call.
    if env::var("LD_PRELOAD").is_ok_and(|it| it.contains("vgpreload_core")) {
        return Err(Unavailable::Valgrind);
    }
    let release = release();
    if release < FORK_COPIES_PINNED_PAGES {
        return Err(Unavailable::Kernel("may replace pinned pages after fork"));
    }
    if release < PAGES_ARE_EXCLUSIVE && !keeps_held_pages()? {
        return Err(Unavailable::Kernel("replaces pinned pages after mprotect"));
    }
    let _ = mappings().map_err(Unavailable::NoMaps)?;
    let userfaultfd = Userfaultfd::open()?;
    match tells_of_unread_events(&userfaultfd)? {
        true => Ok(userfaultfd),
        false => Err(Unavailable::Kernel("does not tell of every unmapping")),
    }
}

fn release() -> (u32, u32) {
    let names = nix::sys::utsname::uname().ok();
    let text = names.as_ref().and_then(|it| it.release().to_str());
    let mut numbers = (text.unwrap_or("").split(|c: char| !c.is_ascii_digit()))
        .map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Lets a pipe hold a page as an adapter would, and sees whether a write after `mprotect` reaches it.
fn keeps_held_pages() -> io::Result<bool> {
    let (page, (mut reader, writer)) = (Pages::map(1)?, io::pipe()?);
    let (address, len) = (page.0.start as *mut libc::c_void, page.0.len());
    let first_byte = libc::iovec {
        iov_base: address,
        iov_len: 1,
    };
    // SAFETY: the page is this function's own, and is writable at both writes.
    unsafe {
        address.cast::<u8>().write_volatile(1);
        if libc::vmsplice(writer.as_raw_fd(), &first_byte, 1, 0) != 1
            || libc::mprotect(address, len, libc::PROT_READ) != 0
            || libc::mprotect(address, len, READ_WRITE) != 0
        {
            return Ok(false);
        }
        address.cast::<u8>().write_volatile(2);
    }
    let mut seen = [0];
    reader.read_exact(&mut seen)?;
    Ok(seen == [2])
}

/// Moving a page causes two events. Before Linux 5.15, reading one made the probe overlook the other.
fn tells_of_unread_events(userfaultfd: &Userfaultfd) -> io::Result<bool> {
    let mut pages = Pages::map(3)?;
    let len = page_size();
    let [from, to, other] =
        [0, 1, 2].map(|n| pages.0.start + n * len..pages.0.start + (n + 1) * len);
    if userfaultfd.register(&from).is_err() {
        return Ok(false);
    }
    let (old, new) = (from.start, to.start);
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: both pages are this function's own.
    let move_page = move || unsafe { libc::mremap(old as _, len, len, flags, new).addr() == new };
    let (mut events, mut told) = (0, 0);
    if let Ok(mover) = thread::Builder::new().spawn(move_page) {
        while !mover.is_finished() {
            let mut waited_for = [PollFd::new(userfaultfd.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waited_for, u8::from(events < 2)) == Ok(1) {
                told += u32::from(userfaultfd.probe(&other) == Probe::Changing);
                events += u32::from(userfaultfd.read().is_some());
            }
            thread::yield_now();
        }
        if mover.join().unwrap_or(false) {
            // Another thread may have mapped the first page's address already.
            pages.0.start = new;
        }
    }
    let probes = [&to, &other].map(|range| userfaultfd.probe(range));
    userfaultfd.unregister(&pages.0);
    Ok((events, told) == (2, 2) && probes == [Probe::Watched, Probe::Unwatched])
}

struct Pages(Range<usize>);

impl Pages {
    fn map(count: usize) -> io::Result<Self> {
        let (len, flags) = (count * page_size(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel chooses a free address.
        match unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start as usize..start as usize + len)),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: nothing else knows these pages.
        unsafe { libc::munmap(self.0.start as _, self.0.len()) };
    }
}
