//! How an origin takes and releases the locks in one target's tables, and waits for them.

use std::iter::once;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use bytemuck::{bytes_of_mut, cast_slice_mut};
use trunkline_framework::{Access, wait_at_most, wait_for};

use super::super::shared_lock::{LockKind, now};
use super::contender::{Contender, Step};
use super::lock_table::{Entry, FIRST_ORIGIN, Table, USED, patience, view_of};
use super::memory::{RemoteMemory, Transfer};
use super::wakes::Wakes;
use crate::raw::Result;

/// A waiter for `MPI_Win_lock` reads the table until the queue has stalled for this long, and then
/// sleeps.
const POLLING: Duration = Duration::from_millis(10);
/// To spare the target's adapter, it pauses for a round trip for each who is ahead, or for this share
/// of the stall. A share of its whole wait would make each handover slower than the last.
const PAUSES_PER_STALL: u32 = 8;

struct Wait {
    since: Duration,
    /// How many are ahead of it, and since when.
    ahead: usize,
    moved_at: Duration,
    round_trip: Duration,
    /// The count of wakes before its last look.
    wakes_seen: u32,
}

impl Wait {
    fn new() -> Self {
        Self {
            since: now(),
            ahead: 0,
            moved_at: now(),
            round_trip: Duration::ZERO,
            wakes_seen: 0,
        }
    }

    fn note_place(&mut self, ahead: usize) {
        if std::mem::replace(&mut self.ahead, ahead) != ahead {
            self.moved_at = now();
        }
    }
}

/// What an origin remembers of one target's locks.
#[derive(Default)]
pub(super) struct LockHistory {
    /// How many words of a table were in use at the last look.
    words: AtomicUsize,
    /// How often in a row this reader has passed a waiting writer.
    passes: AtomicU64,
}

/// One lock of one target. Only one thread at a time may use it.
pub(super) struct RemoteLock<'a> {
    pub memory: &'a RemoteMemory,
    pub history: &'a LockHistory,
    pub wakes: &'a Wakes,
    pub table: Table,
}

impl RemoteLock<'_> {
    fn place(&self) -> usize {
        self.memory.offer.place
    }

    fn transfer(&self, access: Access, place: usize, local: &mut [u8]) -> Transfer {
        let offer = &self.memory.offer;
        Transfer {
            access,
            is_in_tables: true,
            remote: offer.tables + (self.table.start(offer.capacity) + place) * size_of::<u64>(),
            local: ptr::from_mut(local),
        }
    }

    fn free_entry(&self) -> Entry {
        Entry {
            rank: self.memory.pml.rank(),
            ..Entry::default()
        }
    }

    /// Writes `entry` if one is given, and then reads the table into `words`, in one round trip.
    fn look(&self, entry: Option<Entry>, words: &mut Vec<u64>) -> Result<()> {
        let mut word = entry.map(Entry::encode);
        loop {
            words.resize(self.history.words.load(Relaxed).max(self.place() + 1), 0);
            let write = (word.as_mut())
                .map(|it| self.transfer(Access::Write, self.place(), bytes_of_mut(it)));
            let read = self.transfer(Access::Read, 0, cast_slice_mut(words));
            // SAFETY: both lie in this call's own memory.
            unsafe { self.memory.perform(write.into_iter().chain(once(read))) }?;
            let used = FIRST_ORIGIN + (words[USED] as usize).min(self.memory.offer.capacity);
            if used <= words.len() {
                return Ok(());
            }
            self.history.words.fetch_max(used, Relaxed);
            word = None;
        }
    }

    /// Writes an entry that holds nothing, and wakes those whose turn it then is.
    fn retreat(&self, entry: Entry, words: &mut Vec<u64>) -> Result<()> {
        self.look(Some(entry), words)?;
        let target = self.memory.rank as usize;
        if (self.wakes).send(target, view_of(words).sleepers(self.place())) {
            self.wakes.deliver();
        }
        Ok(())
    }

    /// Returns false, without the lock, only if it is not free and the caller never `waits`.
    pub fn acquire(&self, kind: LockKind, waits: bool) -> Result<bool> {
        let mut contender = Contender::new(self.place(), self.memory.pml.rank(), kind);
        let (mut words, mut step, mut wait) = (Vec::new(), Step::Try, None);
        loop {
            match step {
                Step::Granted => break,
                Step::Try => self.look(Some(contender.entry), &mut words)?,
                Step::Retreat if !waits => return self.release().map(|()| false),
                Step::Retreat => self.retreat(contender.entry, &mut words)?,
                Step::Wait => {
                    let (wait, before) = (wait.get_or_insert_with(Wait::new), contender.entry);
                    wait.note_place(view_of(&words).ahead_of(
                        self.place(),
                        kind,
                        Some(before.ticket),
                    ));
                    self.pause(&mut contender.entry, wait)?;
                    let start = now();
                    wait.wakes_seen = self.wakes.received();
                    self.look(Some(contender.entry).filter(|&it| it != before), &mut words)?;
                    wait.round_trip = now() - start;
                }
            }
            step = contender.next(&view_of(&words));
        }
        if kind == LockKind::Shared {
            let ticket = contender.entry.wants.map(|_| contender.entry.ticket);
            match view_of(&words).ahead_of(self.place(), kind, ticket) {
                0 => self.history.passes.store(0, Relaxed),
                _ => _ = self.history.passes.fetch_add(1, Relaxed),
            }
        }
        Ok(true)
    }

    /// Waits until another look is due, or changes the `entry`, which must be written first.
    fn pause(&self, entry: &mut Entry, wait: &Wait) -> Result<()> {
        let (waited, stalled) = (now() - wait.since, now() - wait.moved_at);
        let pause = (wait.round_trip * wait.ahead as u32)
            .max(stalled / PAUSES_PER_STALL)
            .min(POLLING);
        let fault = || self.memory.pml.fault();
        let is_woken =
            || (self.wakes.received() != wait.wakes_seen || fault().is_some()).then_some(());
        let is_patient = entry.wants == Some(LockKind::Shared) && !entry.is_impatient;
        let patience = is_patient.then(|| patience(self.history.passes.load(Relaxed)));
        match patience.map(|it| it.saturating_sub(waited)) {
            Some(Duration::ZERO) => entry.is_impatient = true,
            Some(left) if entry.is_asleep => _ = wait_at_most(left, is_woken),
            None if entry.is_asleep => wait_for(is_woken),
            // The holder of the other lock waits for nobody, so nobody sleeps on that.
            _ if stalled >= POLLING && matches!(self.table, Table::Epoch) => entry.is_asleep = true,
            _ => _ = wait_at_most(pause, || None::<()>),
        }
        fault().map_or(Ok(()), |fault| Err(fault.into()))
    }

    pub fn release(&self) -> Result<()> {
        match self.table {
            Table::Epoch => self.retreat(self.free_entry(), &mut Vec::new()),
            // SAFETY: there are no writes.
            Table::Updates => unsafe { self.release_after(std::iter::empty()) },
        }
    }

    /// Does `writes` and releases a lock on which nobody sleeps, in one round trip.
    ///
    /// # Safety
    /// The local memory of the writes must be readable.
    pub unsafe fn release_after(
        &self,
        writes: impl Iterator<Item = Transfer> + Clone,
    ) -> Result<()> {
        let (mut free, mut found) = (self.free_entry().encode(), 0);
        let release = self.transfer(Access::Write, self.place(), bytes_of_mut(&mut free));
        // SAFETY: the caller's promise, and the two words outlive their transfers.
        unsafe {
            while !self.memory.attempt(writes.clone().chain(once(release)))? {
                // The writes may be repeated only under the lock. If that is gone, they were done.
                let read = self.transfer(Access::Read, self.place(), bytes_of_mut(&mut found));
                self.memory.perform(once(read))?;
                if Entry::decode(found).holds.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}
