//! The ranks' clocks, and the queue of what is to happen.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// The longest chain of steps that has led to something: those between hosts, and those within one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Chain(pub u32, pub u32);

#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    pub now: f64,
    /// When the core last had to wait. Fetches that it began since then overlap.
    pub stalled_at: f64,
    pub chain: Chain,
}

impl Clock {
    pub fn stall_until(&mut self, time: f64) {
        self.now = self.now.max(time);
        self.stalled_at = self.now;
    }
}

struct Entry<T>(f64, u64, T);

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.total_cmp(&self.0).then(other.1.cmp(&self.1))
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl<T> Eq for Entry<T> {}

/// Events in the order of their times, and those of one time in the order of their coming.
pub(crate) struct Queue<T> {
    entries: BinaryHeap<Entry<T>>,
    count: u64,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            entries: BinaryHeap::new(),
            count: 0,
        }
    }

    pub fn push(&mut self, time: f64, event: T) {
        self.count += 1;
        self.entries.push(Entry(time, self.count, event));
    }

    pub fn has_before(&self, time: f64) -> bool {
        self.entries.peek().is_some_and(|first| first.0 < time)
    }

    pub fn pop(&mut self) -> Option<(f64, T)> {
        self.entries
            .pop()
            .map(|Entry(time, _, event)| (time, event))
    }
}
