//! What a runtime's threads share in order to sleep: one sleeps for all, and the others park.

use crate::lock::{is_progress_thread, is_shared, lock};
use nix::poll::PollFlags;
use slab::Slab;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};
use std::thread::{self, Thread};
use std::time::Duration;

/// What else ends a sleep, on behalf of one waiter.
pub(crate) struct Watch {
    pub sockets: Vec<(RawFd, PollFlags)>,
    pub deadline: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Sleepers {
    /// How many threads are taking their last look before they sleep. Each reads its own increment.
    about_to_sleep: AtomicU32,
    /// The progress thread, while it has nothing to do until one of them gets up.
    dormant: Mutex<Option<Thread>>,
    pub watches: Mutex<Slab<Watch>>,
    /// How many sleeps have ended.
    ended: Mutex<u64>,
    has_ended: Condvar,
}

impl Sleepers {
    #[inline]
    pub fn is_anyone_about_to_sleep(&self) -> bool {
        self.about_to_sleep.load(Relaxed) > 0
    }

    pub fn lie_down(&self) {
        self.about_to_sleep.fetch_add(1, Relaxed);
    }

    pub fn get_up(&self) {
        self.about_to_sleep.fetch_sub(1, Relaxed);
        lock(&self.dormant).take().inspect(Thread::unpark);
    }

    /// Parks the calling thread if another sleeps, until that gets up. Returns whether it did.
    pub fn park_while_anyone_sleeps(&self) -> bool {
        *lock(&self.dormant) = Some(thread::current());
        // The lock orders this against `get_up`.
        let anyone_sleeps = self.is_anyone_about_to_sleep();
        if anyone_sleeps {
            thread::park();
        }
        lock(&self.dormant).take();
        anyone_sleeps
    }

    /// The number of the sleep that is under way. Call it under the worker's lock.
    pub fn current_sleep(&self) -> u64 {
        *lock(&self.ended)
    }

    /// Blocks until that sleep has ended.
    pub fn park(&self, sleep: u64) {
        drop((self.has_ended).wait_while(lock(&self.ended), |ended| *ended == sleep));
    }

    /// Lets the parked threads go on. Call it under the worker's lock.
    pub fn end_sleep(&self) {
        *lock(&self.ended) += 1;
        if is_shared() || is_progress_thread() {
            self.has_ended.notify_all();
        }
    }
}
