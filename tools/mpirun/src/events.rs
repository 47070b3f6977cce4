//! The queue through which a node's other threads reach its main loop. They post, and the loop
//! takes the events when the queue's descriptor is readable.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::Signal;

use crate::protocol::{Addressed, HostId, Order, Report};

/// With this many events waiting, the threads that read from daemons pause.
const BACKLOG: usize = 1024;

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
pub struct EventQueue(Arc<(Mutex<Vec<Event>>, EventFd, Condvar)>);

impl EventQueue {
    pub fn new() -> nix::Result<Self> {
        let wake_up = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self(Arc::new((Mutex::default(), wake_up, Condvar::new()))))
    }

    pub fn post(&self, event: Event) {
        lock(&self.0.0).push(event);
        // This fails only if the counter is full, and then the descriptor is readable already.
        let _ = self.0.1.write(1);
    }

    /// Posts an order for one host.
    pub fn order(&self, host: HostId, order: Order) {
        self.post(Event::Order(order.to(host)));
    }

    pub fn report(&self, report: Report) {
        self.post(Event::Report(report));
    }

    pub fn take(&self) -> Vec<Event> {
        let _ = self.0.1.read();
        let events = std::mem::take(&mut *lock(&self.0.0));
        if events.len() >= BACKLOG {
            self.0.2.notify_all();
        }
        events
    }

    /// Returns once the main loop is not far behind. The caller must hold no lock.
    pub fn await_room(&self) {
        drop((self.0.2).wait_while(lock(&self.0.0), |events| events.len() >= BACKLOG));
    }
}

impl AsFd for EventQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.1.as_fd()
    }
}

/// Locks even after another thread's panic: the job must still be brought down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
