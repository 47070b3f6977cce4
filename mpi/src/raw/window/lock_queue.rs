//! The lock of a window that is reached by messages, as its target keeps it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::LockKind;
use super::shared_lock::patience;

/// Grants the lock in the order of the requests, but lets a reader that is out of [`patience`] join
/// other readers.
#[derive(Default)]
pub(super) struct LockQueue {
    holders: FxHashSet<u32>,
    exclusive: bool,
    waiting: VecDeque<Waiting>,
    failed: Vec<u32>,
}

struct Waiting {
    origin: u32,
    kind: LockKind,
    arrived: Instant,
    /// By the origin's own report.
    waited: Duration,
}

/// The reply to a request.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum LockReply {
    Granted,
    /// This rank has failed, and will never release the lock.
    HeldByFailed(u32),
}

impl LockQueue {
    pub fn request(&mut self, origin: u32, kind: LockKind, now: Instant) {
        if !self.failed.contains(&origin) {
            self.waiting.push_back(Waiting {
                origin,
                kind,
                arrived: now,
                waited: Duration::ZERO,
            });
        }
    }

    pub fn remind(&mut self, origin: u32, waited: Duration) {
        if let Some(waiting) = self.waiting.iter_mut().find(|it| it.origin == origin) {
            waiting.waited = waited;
        }
    }

    pub fn release(&mut self, origin: u32) {
        self.holders.remove(&origin);
    }

    /// What it held stays locked, since it may have left the memory half changed.
    pub fn note_failure(&mut self, origin: u32) {
        self.waiting.retain(|waiting| waiting.origin != origin);
        self.failed.push(origin);
    }

    /// Takes out an origin whose wait is over.
    pub fn next_reply(&mut self) -> Option<(u32, LockReply)> {
        let first = self.waiting.front()?;
        let may_join = |waiting: &Waiting| !self.exclusive && waiting.kind == LockKind::Shared;
        let place = if self.holders.is_empty() || may_join(first) {
            0
        } else if let Some(&holder) = self.failed.iter().find(|it| self.holders.contains(it)) {
            let refused = self.waiting.pop_front()?;
            return Some((refused.origin, LockReply::HeldByFailed(holder)));
        } else {
            let overtakes =
                |it: &Waiting| may_join(it) && it.waited >= patience(it.arrived - first.arrived);
            self.waiting.iter().position(overtakes)?
        };
        let Waiting { origin, kind, .. } = self.waiting.remove(place)?;
        self.holders.insert(origin);
        self.exclusive = kind == LockKind::Exclusive;
        Some((origin, LockReply::Granted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use LockKind::{Exclusive, Shared};
    use LockReply::{Granted, HeldByFailed};

    const SECOND: Duration = Duration::from_secs(1);

    fn replies(queue: &mut LockQueue) -> Vec<(u32, LockReply)> {
        std::iter::from_fn(|| queue.next_reply()).collect()
    }

    /// Ranks 0, 1 and so on ask, a second apart.
    fn queue_of(kinds: &[LockKind]) -> LockQueue {
        let (mut queue, start) = (LockQueue::default(), Instant::now());
        for (origin, &kind) in (0..).zip(kinds) {
            queue.request(origin, kind, start + origin * SECOND);
        }
        queue
    }

    #[test]
    fn a_reader_passes_a_writer_once_it_has_waited_as_long_as_that_had() {
        let mut queue = queue_of(&[Shared, Exclusive, Shared, Shared]);
        assert_eq!(replies(&mut queue), [(0, Granted)]);
        queue.remind(2, SECOND);
        queue.remind(3, SECOND);
        assert_eq!(replies(&mut queue), [(2, Granted)]);
        queue.release(0);
        queue.release(2);
        assert_eq!(replies(&mut queue), [(1, Granted)]);
        queue.remind(3, 100 * SECOND);
        assert_eq!(replies(&mut queue), []);
    }

    #[test]
    fn only_those_whom_a_failed_holder_keeps_out_are_refused() {
        let mut queue = queue_of(&[Shared, Exclusive, Exclusive, Shared]);
        assert_eq!(replies(&mut queue), [(0, Granted)]);
        queue.note_failure(1);
        assert_eq!(replies(&mut queue), []);
        queue.note_failure(0);
        assert_eq!(replies(&mut queue), [(2, HeldByFailed(0)), (3, Granted)]);
    }
}
