//! The kernel's interface, as in `<linux/userfaultfd.h>`.
//!
//! Memory is registered in write-protect mode and never protected, so no page fault comes here.

use crate::unavailable::Unavailable;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const UFFD_API: u64 = 0xAA;
const UFFD_USER_MODE_ONLY: i32 = 1;
const UFFD_FEATURE_PAGEFAULT_FLAG_WP: u64 = 1 << 0;
const UFFD_FEATURE_EVENT_REMAP: u64 = 1 << 2;
const UFFD_FEATURE_EVENT_REMOVE: u64 = 1 << 3;
const UFFD_FEATURE_EVENT_UNMAP: u64 = 1 << 6;
const UFFD_EVENT_REMAP: u8 = 0x14;
const UFFD_EVENT_REMOVE: u8 = 0x15;
const UFFDIO_REGISTER_MODE_WP: u64 = 1 << 1;

const USERFAULTFD_IOC_NEW: libc::Ioctl = libc::_IO(0xAA, 0);
const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 0);
const UFFDIO_UNREGISTER: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xAA, 1);
const UFFDIO_CONTINUE: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 7);
const UFFDIO_API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x3F);

/// What has happened to watched memory.
pub enum Event {
    Unmapped(Range<usize>),
    /// Its pages are about to be dropped.
    Discarded(Range<usize>),
    Moved {
        from: Range<usize>,
        to: Range<usize>,
    },
}

/// What the kernel says of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// It lies in one watched anonymous mapping, and every event has been read.
    Watched,
    /// Some watched memory is changing, and its event may not have been read.
    Changing,
    Unwatched,
}

pub struct Userfaultfd(OwnedFd);

impl Userfaultfd {
    pub fn open() -> Result<Self, Unavailable> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | UFFD_USER_MODE_ONLY;
        // SAFETY: the call takes no pointer.
        let mut fd = unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } as i32;
        let cause = io::Error::last_os_error();
        if fd < 0
            && let Ok(device) = (File::options().read(true).write(true)).open("/dev/userfaultfd")
        {
            // SAFETY: the request takes no pointer.
            fd = unsafe { libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW, flags) };
        }
        if fd < 0 {
            return Err(Unavailable::Refused(cause));
        }
        // SAFETY: the descriptor is new.
        let this = Self(unsafe { OwnedFd::from_raw_fd(fd) });
        let features = UFFD_FEATURE_PAGEFAULT_FLAG_WP
            | UFFD_FEATURE_EVENT_REMAP
            | UFFD_FEATURE_EVENT_REMOVE
            | UFFD_FEATURE_EVENT_UNMAP;
        match this.request(UFFDIO_API, &mut [UFFD_API, features, 0, 0]) {
            Ok(()) => Ok(this),
            Err(_) => Err(Unavailable::Kernel("cannot watch memory without faults")),
        }
    }

    /// Asks for the events of a range. It fails if another userfaultfd has any of it.
    pub fn register(&self, range: &Range<usize>) -> io::Result<()> {
        let mode = UFFDIO_REGISTER_MODE_WP;
        let mut fields = [range.start as u64, range.len() as u64, mode, 0];
        self.request(UFFDIO_REGISTER, &mut fields)
    }

    /// Ends the events of a range. Unlike the plain request, it spares another userfaultfd's.
    pub fn unregister(&self, range: &Range<usize>) {
        let mut fields = [range.start as u64, range.len() as u64, 0, 0];
        let _ = (self.register(range)).and_then(|()| self.request(UFFDIO_UNREGISTER, &mut fields));
    }

    /// `UFFDIO_CONTINUE` does nothing to anonymous memory, and refuses it only after it has checked
    /// for unread events and found the mapping. Only then does it fill the last field.
    pub fn probe(&self, range: &Range<usize>) -> Probe {
        let mut fields = [range.start as u64, range.len() as u64, 0, 0];
        let outcome = self.request(UFFDIO_CONTINUE, &mut fields);
        match outcome.err().and_then(|cause| cause.raw_os_error()) {
            Some(libc::EINVAL) if fields[3] as i64 == -i64::from(libc::EINVAL) => Probe::Watched,
            Some(libc::EAGAIN) => Probe::Changing,
            _ => Probe::Unwatched,
        }
    }

    /// Takes an event if there is one, which lets the thread that caused it go on.
    pub fn read(&self) -> Option<Event> {
        let mut message = [0u64; 4];
        let size = size_of_val(&message);
        // SAFETY: the buffer is that long.
        let len = unsafe { libc::read(self.0.as_raw_fd(), message.as_mut_ptr().cast(), size) };
        let [_, first, second, third] = message.map(|field| field as usize);
        (len == size as isize).then(|| match message[0].to_ne_bytes()[0] {
            UFFD_EVENT_REMAP => Event::Moved {
                from: first..first + third,
                to: second..second + third,
            },
            UFFD_EVENT_REMOVE => Event::Discarded(first..second),
            _ => Event::Unmapped(first..second),
        })
    }

    fn request(&self, request: libc::Ioctl, fields: &mut [u64; 4]) -> io::Result<()> {
        // SAFETY: no request of this file has more fields, or changes the contents of memory.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, fields.as_mut_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl AsFd for Userfaultfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
