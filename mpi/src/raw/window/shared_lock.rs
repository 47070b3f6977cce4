//! A reader-writer lock in memory that processes may share, on which nobody starves.
//!
//! Whoever finds it free takes it, which is fastest. But a rank that has waited for a while claims
//! it, and then only those who came earlier may take it first.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use crate::raw::{Class, Error, wtime};

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Only those who want it exclusively.
    Shared,
    /// All others.
    Exclusive,
}

#[cold]
pub(super) fn died_holding(holder: usize, target: usize) -> Error {
    let text = format!(
        "rank {holder} of the window has failed while it held a lock on rank {target}'s memory, \
         which it may have left half changed"
    );
    Error::new(Class::ProcAborted, text)
}

/// Marks the `holders` of a lock that one rank has, whose number is in the other bits.
const EXCLUSIVE: u32 = 1 << 31;
const RANK_BITS: u32 = 24;
/// Handing the lock to a certain waiter may cost a switch of processes, so it must be rare.
const CLAIM_AFTER: Duration = Duration::from_millis(1);

pub(super) const SHORTEST_PATIENCE: Duration = Duration::from_millis(20);
pub(super) const LONGEST_PATIENCE: Duration = Duration::from_secs(2);

/// A rank that waits, and since when by its host's clock.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub rank: usize,
    pub since: Duration,
}

impl Waiter {
    pub fn new(rank: usize) -> Self {
        Self { rank, since: now() }
    }

    pub fn is_late(self) -> bool {
        now() >= self.since + CLAIM_AFTER
    }

    /// How long this reader stays behind a `writer` that came earlier and waits for other readers.
    ///
    /// Those readers may be waiting for this one, so it must join them in the end. Its patience
    /// grows with the writer's wait, so that the writer is not passed for ever.
    pub fn patience_with(self, writer: Self) -> Duration {
        (self.since.saturating_sub(writer.since)).clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE)
    }

    /// Greater for those who came earlier, and never zero.
    fn claim(self) -> u64 {
        !((self.since.as_millis() as u64) << RANK_BITS | self.rank as u64)
    }

    fn of_claim(claim: u64) -> Option<Self> {
        (claim != 0).then(|| Self {
            rank: (!claim % (1 << RANK_BITS)) as usize,
            since: Duration::from_millis(!claim >> RANK_BITS),
        })
    }
}

pub(super) fn now() -> Duration {
    Duration::from_secs_f64(wtime())
}

/// Who has a lock.
pub(super) enum Holders {
    Nobody,
    Readers,
    Writer(usize),
}

/// Zero is unlocked. Its operations are `SeqCst`, so that its users can pair them with a flag.
#[derive(Default)]
#[repr(C)]
pub(super) struct SharedLock {
    /// The number of readers, or `EXCLUSIVE` and the writer.
    holders: AtomicU32,
    /// That of the earliest waiter who has made one.
    claim: AtomicU64,
}

impl SharedLock {
    /// The attempt of a rank that has not waited.
    #[inline]
    pub fn try_lock(&self, kind: LockKind, rank: usize) -> bool {
        self.claim.load(SeqCst) == 0 && self.take(kind, rank)
    }

    /// A waiter's attempt. However its wait ends, it must then [`withdraw`](Self::withdraw).
    pub fn retry(&self, kind: LockKind, waiter: Waiter) -> bool {
        let may_pass = self.claim.load(SeqCst) <= waiter.claim()
            || self.patience_left(kind, waiter) == Some(Duration::ZERO);
        may_pass && self.take(kind, waiter.rank)
    }

    /// Like [`retry`](Self::retry), for a rank of another host that says how long it has `waited`.
    pub fn retry_after(&self, kind: LockKind, waiter: Waiter, waited: Duration) -> bool {
        let passes = |claimant: Waiter| waited >= waiter.patience_with(claimant);
        let may_pass = kind == LockKind::Shared && self.claimant().is_some_and(passes);
        self.retry(kind, waiter) || may_pass && self.take(kind, waiter.rank)
    }

    #[inline]
    fn take(&self, kind: LockKind, rank: usize) -> bool {
        let join = |holders| match kind {
            LockKind::Exclusive => (holders == 0).then_some(EXCLUSIVE | rank as u32),
            LockKind::Shared => (holders & EXCLUSIVE == 0).then(|| holders + 1),
        };
        self.holders.fetch_update(SeqCst, SeqCst, join).is_ok()
    }

    /// Returns whether that left it free.
    #[inline]
    pub fn unlock(&self, kind: LockKind) -> bool {
        match kind {
            LockKind::Exclusive => self.holders.swap(0, SeqCst) != 0,
            LockKind::Shared => self.holders.fetch_sub(1, SeqCst) == 1,
        }
    }

    /// A writer's cheaper [`unlock`](Self::unlock), for a lock whose waiters never sleep.
    #[inline]
    pub fn unlock_unordered(&self) {
        // Pairs with the update in `take`.
        self.holders.store(0, Release);
    }

    /// Keeps later arrivals out. An earlier one may replace the claim, so it must be repeated.
    pub fn claim(&self, waiter: Waiter) {
        if self.claim.load(SeqCst) < waiter.claim() {
            self.claim.fetch_max(waiter.claim(), SeqCst);
        }
    }

    /// Returns whether the claim was this waiter's.
    pub fn withdraw(&self, waiter: Waiter) -> bool {
        (self.claim)
            .compare_exchange(waiter.claim(), 0, SeqCst, SeqCst)
            .is_ok()
    }

    /// Drops the claim of a rank that `has_failed`.
    pub fn forget_failed(&self, has_failed: impl Fn(usize) -> bool) {
        if let Some(waiter) = self.claimant().filter(|waiter| has_failed(waiter.rank)) {
            self.withdraw(waiter);
        }
    }

    /// For how much longer a reader respects the present claim.
    pub fn patience_left(&self, kind: LockKind, waiter: Waiter) -> Option<Duration> {
        let claimant = self.claimant().filter(|_| kind == LockKind::Shared)?;
        let until = waiter.since + waiter.patience_with(claimant);
        Some(until.saturating_sub(now()))
    }

    pub fn holders(&self) -> Holders {
        match self.holders.load(SeqCst) {
            0 => Holders::Nobody,
            1..EXCLUSIVE => Holders::Readers,
            writer => Holders::Writer((writer - EXCLUSIVE) as usize),
        }
    }

    fn claimant(&self) -> Option<Waiter> {
        Waiter::of_claim(self.claim.load(SeqCst))
    }
}
