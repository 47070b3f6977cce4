//! The requests for a lock that come as messages, as their target keeps them.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::LockKind;
use super::shared_lock::Waiter;

/// Grants the lock in the order of the requests, but lets a reader that is out of patience join
/// other readers.
#[derive(Default)]
pub(super) struct LockQueue {
    holders: FxHashSet<usize>,
    exclusive: bool,
    waiting: VecDeque<Waiting>,
    failed: Vec<usize>,
}

struct Waiting {
    /// The origin, since its request arrived.
    waiter: Waiter,
    kind: LockKind,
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
    pub fn request(&mut self, waiter: Waiter, kind: LockKind) {
        if !self.failed.contains(&waiter.rank) {
            self.waiting.push_back(Waiting {
                waiter,
                kind,
                waited: Duration::ZERO,
            });
        }
    }

    pub fn remind(&mut self, origin: usize, waited: Duration) {
        if let Some(waiting) = self.waiting.iter_mut().find(|it| it.waiter.rank == origin) {
            waiting.waited = waited;
        }
    }

    /// Returns how `origin` held the lock, if it did.
    pub fn release(&mut self, origin: usize) -> Option<LockKind> {
        self.holders
            .remove(&origin)
            .then_some(match self.exclusive {
                true => LockKind::Exclusive,
                false => LockKind::Shared,
            })
    }

    /// What it held stays locked, since it may have left the memory half changed.
    pub fn note_failure(&mut self, origin: usize) {
        self.waiting.retain(|it| it.waiter.rank != origin);
        self.failed.push(origin);
    }

    pub fn is_held_by(&self, origin: usize) -> bool {
        self.holders.contains(&origin)
    }

    pub fn is_awaited_by(&self, origin: usize) -> bool {
        self.waiting.iter().any(|it| it.waiter.rank == origin)
    }

    pub fn first_waiter(&self) -> Option<(Waiter, LockKind)> {
        self.waiting.front().map(|it| (it.waiter, it.kind))
    }

    /// Takes out an origin whose wait is over. Each grant must also `take` the lock from all others
    /// who use it, for a waiter that has waited so long.
    pub fn next_reply(
        &mut self,
        mut take: impl FnMut(LockKind, Waiter, Duration) -> bool,
    ) -> Option<(Waiter, LockReply)> {
        let first = self.waiting.front()?;
        let is_shared = |it: &Waiting| it.kind == LockKind::Shared;
        let fits = |it: &Waiting| self.holders.is_empty() || !self.exclusive && is_shared(it);
        if !fits(first)
            && let Some(&holder) = self.failed.iter().find(|&&it| self.is_held_by(it))
        {
            let refused = self.waiting.pop_front()?;
            return Some((refused.waiter, LockReply::HeldByFailed(holder as u32)));
        }
        let overtakes =
            |it: &Waiting| is_shared(it) && it.waited >= it.waiter.patience_with(first.waiter);
        let place = self.waiting.iter().enumerate().position(|(place, it)| {
            (fits(it) && (place == 0 || overtakes(it))) && take(it.kind, it.waiter, it.waited)
        })?;
        let Waiting { waiter, kind, .. } = self.waiting.remove(place)?;
        self.holders.insert(waiter.rank);
        self.exclusive = kind == LockKind::Exclusive;
        Some((waiter, LockReply::Granted))
    }
}

#[cfg(test)]
mod tests {
    use super::super::shared_lock::{Holders, SharedLock};
    use super::*;
    use LockKind::{Exclusive, Shared};
    use LockReply::{Granted, HeldByFailed};

    const SECOND: Duration = Duration::from_secs(1);

    fn replies_with(queue: &mut LockQueue, mapped: Option<&SharedLock>) -> Vec<(usize, LockReply)> {
        let take =
            |kind, waiter, waited| mapped.is_none_or(|it| it.retry_after(kind, waiter, waited));
        let replies = std::iter::from_fn(|| queue.next_reply(take));
        replies.map(|(it, reply)| (it.rank, reply)).collect()
    }

    fn replies(queue: &mut LockQueue) -> Vec<(usize, LockReply)> {
        replies_with(queue, None)
    }

    /// Ranks 0, 1 and so on ask, a second apart.
    fn queue_of(kinds: &[LockKind]) -> LockQueue {
        let (mut queue, start) = (LockQueue::default(), Waiter::new(0).since);
        for (rank, &kind) in kinds.iter().enumerate() {
            let since = start + rank as u32 * SECOND;
            queue.request(Waiter { rank, since }, kind);
        }
        queue
    }

    #[test]
    fn a_reader_joins_one_of_the_host_although_a_writer_has_claimed_the_lock() {
        let (mut queue, mapped) = (queue_of(&[Exclusive, Shared]), SharedLock::default());
        let replies = |queue: &mut _| replies_with(queue, Some(&mapped));
        assert!(mapped.try_lock(Shared, 7));
        mapped.claim(queue.first_waiter().unwrap().0);
        assert_eq!(replies(&mut queue), []);
        queue.remind(1, 2 * SECOND);
        assert_eq!(replies(&mut queue), [(1, Granted)]);
        assert!(!mapped.unlock(queue.release(1).unwrap()));
        assert_eq!(replies(&mut queue), []);
        assert!(mapped.unlock(Shared));
        assert_eq!(replies(&mut queue), [(0, Granted)]);
        assert!(matches!(mapped.holders(), Holders::Writer(0)));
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
