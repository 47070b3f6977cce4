//! How helper threads reach a node's main loop.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::Signal;

use crate::protocol::{Addressed, HostId, Report};

pub enum Event {
    /// On its way down.
    Order(Addressed),
    /// On its way up.
    Report(Report),
    Signal(Signal),
    /// `mpirun --status` has connected.
    StatusAsked(UnixStream),
    /// This daemon, started from here, has finished or is lost.
    ChildGone(HostId),
    ParentGone,
    /// Nobody reads `mpirun`'s output any more, or it cannot be written.
    OutputFailed(std::io::Error),
}

/// A queue of events whose descriptor is readable while it holds any.
#[derive(Clone)]
pub struct Mailbox(Arc<(Mutex<Vec<Event>>, EventFd)>);

impl Mailbox {
    pub fn new() -> nix::Result<Self> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new((Mutex::default(), bell))))
    }

    pub fn post(&self, event: Event) {
        lock(&self.0.0).push(event);
        // This fails only if the counter is full, and then the bell already rings.
        let _ = self.0.1.write(1);
    }

    pub fn take(&self) -> Vec<Event> {
        let _ = self.0.1.read();
        std::mem::take(&mut lock(&self.0.0))
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.1.as_fd()
    }
}

/// Locks even after another thread's panic: the job must still be brought down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
