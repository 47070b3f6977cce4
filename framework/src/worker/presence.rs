//! What the program's threads and the progress thread know of each other without taking a lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Presence {
    /// In nanoseconds. It is only a hint, as is `is_yielding`; the locks order all else.
    seen_at: AtomicU64,
    is_yielding: AtomicBool,
    is_replaced: AtomicBool,
}

impl Presence {
    /// When the program last made progress.
    pub fn seen_at(&self) -> Duration {
        Duration::from_nanos(self.seen_at.load(Relaxed))
    }

    pub(super) fn note_seen(&self, now: Duration) {
        self.seen_at.store(now.as_nanos() as u64, Relaxed);
    }

    /// Whether the program is in MPI, but has given its processor to another rank.
    pub fn is_yielding(&self) -> bool {
        self.is_yielding.load(Relaxed)
    }

    pub fn set_yielding(&self, is_yielding: bool) {
        self.is_yielding.store(is_yielding, Relaxed);
    }

    /// Whether the progress thread is making progress in the program's place.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(SeqCst)
    }

    pub fn set_replaced(&self, is_replaced: bool) {
        self.is_replaced.store(is_replaced, SeqCst);
    }
}
