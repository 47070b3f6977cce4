//! A lock table as the ranks use it that can address it. They hold its lock together, and keep
//! each other out with the locks that they use in any window.
//!
//! All accesses are `SeqCst`: a rank stores and then loads, as an adapter writes and then reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::super::shared_lock::{LockKind, Waiter};
pub(in super::super) use super::lock_table::Table;
use super::lock_table::*;

/// The two tables of one segment. Zeros are free locks with no entry in use.
#[derive(Clone, Copy)]
pub(in super::super) struct Tables<'a> {
    pub(super) words: &'a [AtomicU64],
    /// How many origins they have room for.
    pub(super) capacity: usize,
}

impl<'a> Tables<'a> {
    /// Their bytes in a window of so many `ranks`.
    pub fn len(ranks: usize) -> usize {
        2 * Table::words(ranks.min(MOST_ORIGINS)) * size_of::<u64>()
    }

    /// # Safety
    /// `address` must be aligned, and have [`len`](Self::len) bytes that are used for nothing else.
    pub unsafe fn at(address: usize, ranks: usize) -> Self {
        let count = Self::len(ranks) / size_of::<u64>();
        Self {
            // SAFETY: the caller's promise.
            words: unsafe { std::slice::from_raw_parts(address as *const AtomicU64, count) },
            capacity: ranks.min(MOST_ORIGINS),
        }
    }

    pub fn gate(self, table: Table) -> Gate<'a> {
        Gate(&self.words[table.start(self.capacity)..][..FIRST_ORIGIN + self.capacity])
    }

    /// Puts `count` more entries to use, if there is room, and returns the place of the first. Only
    /// their owner calls this, on one thread at a time.
    pub(super) fn assign(self, count: usize) -> Option<usize> {
        let [epoch, updates] = [Table::Epoch, Table::Updates].map(|it| &self.gate(it).0[USED]);
        let used = epoch.load(SeqCst) as usize;
        (used + count <= self.capacity).then(|| {
            epoch.store((used + count) as u64, SeqCst);
            updates.store((used + count) as u64, SeqCst);
            FIRST_ORIGIN + used
        })
    }
}

/// One table.
#[derive(Clone, Copy)]
pub(in super::super) struct Gate<'a>(pub(super) &'a [AtomicU64]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in super::super) enum Admission {
    Granted,
    Refused,
    /// Refused after the host's own lock was taken. The caller must release that, and wake all.
    Revoked,
}

/// The wait of one update: the ticket that it would have got when it came, and when that was.
#[derive(Default)]
pub(in super::super) struct UpdateWait(Option<(u32, Waiter)>);

impl UpdateWait {
    pub fn is_long(&self) -> bool {
        self.0.is_some_and(|(_, waiter)| waiter.is_late())
    }
}

fn weight(kind: LockKind) -> u64 {
    match kind {
        LockKind::Shared => 1,
        LockKind::Exclusive => HOST_WRITER,
    }
}

impl Gate<'_> {
    fn view(self) -> View<impl Fn(usize) -> u64> {
        View {
            len: (FIRST_ORIGIN + self.0[USED].load(SeqCst) as usize).min(self.0.len()),
            word: move |place: usize| self.0[place].load(SeqCst),
        }
    }

    /// An attempt of a rank that has `waited` so long. If no origin is in the way, it first tries
    /// to `take` the host's own lock.
    pub fn admit(self, kind: LockKind, waited: Duration, take: impl FnOnce() -> bool) -> Admission {
        let view = self.view();
        let host = view.entry(HOST);
        let passes = view.ahead_of(HOST, kind, host.wants.map(|_| host.ticket)) > 0;
        let may_pass = || self.patience_left(kind, waited) == Some(Duration::ZERO);
        if view.is_held_against(HOST, kind) || passes && !may_pass() || !take() {
            return Admission::Refused;
        }
        if !self.enter(kind) {
            return Admission::Revoked;
        }
        match (kind, passes) {
            (LockKind::Exclusive, _) => {}
            (_, true) => _ = self.0[HOST_PASSES].fetch_add(1, SeqCst),
            (_, false) => self.0[HOST_PASSES].store(0, SeqCst),
        }
        Admission::Granted
    }

    /// An attempt to begin an update, which [`leave`](Self::leave) ends as a reader.
    ///
    /// It lets the origins go first that were waiting when it came, but for a moment only. It leaves
    /// no entry, since it may be given up for as long as the program computes.
    pub fn admit_update(self, wait: &mut UpdateWait) -> bool {
        let (view, kind) = (self.view(), LockKind::Shared);
        let has_turn =
            wait.is_long() || view.ahead_of(HOST, kind, wait.0.map(|(ticket, _)| ticket)) == 0;
        if has_turn && !view.is_held_against(HOST, kind) && self.enter(kind) {
            return true;
        }
        (wait.0).get_or_insert_with(|| (view.next_ticket(), Waiter::new(0)));
        false
    }

    fn enter(self, kind: LockKind) -> bool {
        self.0[HOST_HOLDERS].fetch_add(weight(kind), SeqCst);
        // Only a new view has the entries that were assigned meanwhile.
        let is_refused = self.view().is_held_against(HOST, kind);
        if is_refused {
            self.leave(kind);
        }
        !is_refused
    }

    pub fn leave(self, kind: LockKind) {
        self.0[HOST_HOLDERS].fetch_sub(weight(kind), SeqCst);
    }

    /// For how much longer a reader that has `waited` stays behind the origins that wait.
    pub fn patience_left(self, kind: LockKind, waited: Duration) -> Option<Duration> {
        let all = patience(self.0[HOST_PASSES].load(SeqCst));
        (kind == LockKind::Shared).then(|| all.saturating_sub(waited))
    }

    /// Gives the host a place in the queue, unless it has one. If the waiter `sleeps`, origins then
    /// send a message to some `rank` that is waiting here.
    pub fn enqueue(self, kind: LockKind, rank: usize, sleeps: bool) {
        let queued = |word| {
            let mut entry = Entry::decode(word);
            if entry.wants.is_none() {
                (entry.wants, entry.ticket) = (Some(kind), self.view().next_ticket());
                entry.rank = rank as u32;
            }
            entry.is_asleep |= sleeps;
            Some(entry.encode()).filter(|&new| new != word)
        };
        let _unchanged = self.0[HOST].fetch_update(SeqCst, SeqCst, queued);
    }

    /// Ends any wait on the host. If it had a place, the caller must wake all, who then queue again.
    pub fn dequeue(self) -> bool {
        // An origin that reads the word in pieces must not find another rank in it.
        let left = |word| {
            let Entry { wants, rank, .. } = Entry::decode(word);
            wants.map(|_| {
                Entry {
                    rank,
                    ..Entry::default()
                }
                .encode()
            })
        };
        self.0[HOST].fetch_update(SeqCst, SeqCst, left).is_ok()
    }

    /// The origins to wake after a [`leave`](Self::leave) or a [`dequeue`](Self::dequeue).
    pub fn sleepers(self) -> impl Iterator<Item = u32> {
        self.view().sleepers(HOST).collect::<Vec<_>>().into_iter()
    }
}
