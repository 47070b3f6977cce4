//! The locks of the targets whose memory is mapped here.
//!
//! A rank that has waited long enough to sleep registers as a waiter, and waits for a message from
//! whoever releases the lock. A message wakes it under any transport, even one that shares no
//! memory.
//!
//! If origins on other hosts take the lock by one-sided operations, a rank passes their [`Gate`] too.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use trunkline_framework::{ANY, about_to_sleep, wait_at_most, wait_for};

use super::mapped::{Mapped, released_tag};
use super::rdma::gate::{Admission, Gate, Table};
use super::shared_lock::{Holders, SharedLock, Waiter, died_holding, now};
use super::{LockKind, Window};
use crate::raw::Result;

/// How often a waiter looks once a rank has failed, when no receive from any rank can wake it.
const NAP: Duration = Duration::from_millis(1);

/// The lock of one slot, as this rank wants it.
pub(super) struct MappedLock<'a> {
    window: &'a Window,
    mapped: &'a Mapped,
    slot: usize,
    kind: LockKind,
}

impl<'a> MappedLock<'a> {
    #[inline]
    pub fn new(window: &'a Window, mapped: &'a Mapped, slot: usize, kind: LockKind) -> Self {
        Self {
            window,
            mapped,
            slot,
            kind,
        }
    }

    #[inline]
    pub fn acquire(&self) -> Result<()> {
        self.count_read(1);
        match self.take(None, || self.lock().try_lock(self.kind, self.window.rank())) {
            true => Ok(()),
            false => self.acquire_contended(),
        }
    }

    #[inline]
    pub fn release(&self) {
        if self.mapped.has_tables() {
            return self.release_with_gate();
        }
        if self.lock().unlock(self.kind) {
            self.wake_waiters();
        }
        self.count_read(-1);
    }

    #[inline(never)]
    fn release_with_gate(&self) {
        self.gate().inspect(|gate| gate.leave(self.kind));
        if self.lock().unlock(self.kind) {
            self.wake_all();
        }
    }

    /// Makes an `attempt` on the host's lock, if the gate lets it through.
    #[inline(always)]
    fn take(&self, waiter: Option<Waiter>, attempt: impl Fn() -> bool) -> bool {
        match self.mapped.has_tables() {
            true => self.take_with_gate(waiter, &attempt),
            false => attempt(),
        }
    }

    #[inline(never)]
    fn take_with_gate(&self, waiter: Option<Waiter>, attempt: &dyn Fn() -> bool) -> bool {
        let (Some(gate), Some(target_side)) = (self.gate(), self.window.target_side()) else {
            return attempt();
        };
        let waited = waiter.map_or(Duration::ZERO, |it| now() - it.since);
        let admission = gate.admit(self.kind, waited, attempt);
        if admission == Admission::Revoked && self.lock().unlock(self.kind) {
            target_side.wake_all(self.slot);
        }
        admission == Admission::Granted
    }

    #[cold]
    fn acquire_contended(&self) -> Result<()> {
        let waiter = Waiter::new(self.window.rank());
        let outcome = match self.wait(waiter) {
            true => Ok(()),
            false => self.wait_after_failure(waiter),
        };
        match (
            self.lock().withdraw(waiter),
            self.gate().is_some_and(Gate::dequeue),
        ) {
            (_, true) => self.wake_all(),
            (true, _) => self.wake_waiters(),
            _ => {}
        }
        outcome.inspect_err(|_| self.count_read(-1))
    }

    /// Returns false, without the lock, once a rank has failed.
    fn wait(&self, waiter: Waiter) -> bool {
        let has_failure = || self.window.comm.pml.fault().is_some();
        while !has_failure() {
            let taken = wait_for(|| match self.retry(waiter) {
                false if !about_to_sleep() && !has_failure() => None,
                taken => Some(taken),
            });
            if taken || self.sleep(waiter) {
                return true;
            }
        }
        false
    }

    fn retry(&self, waiter: Waiter) -> bool {
        (self.gate()).inspect(|gate| gate.enqueue(self.kind, waiter.rank, false));
        let taken = self.take(Some(waiter), || self.lock().retry(self.kind, waiter));
        if !taken && waiter.is_late() {
            self.lock().claim(waiter);
        }
        taken
    }

    /// For how much longer a reader respects the claim on this host, and the origins at the gate.
    fn patience_left(&self, waiter: Waiter) -> [Option<Duration>; 2] {
        let at_gate = |gate: Gate| gate.patience_left(self.kind, now() - waiter.since);
        [
            self.lock().patience_left(self.kind, waiter),
            self.gate().and_then(at_gate),
        ]
    }

    /// Waits until the lock may have become available. Returns whether a last attempt took it.
    fn sleep(&self, waiter: Waiter) -> bool {
        let own = self.mapped.own_locks();
        if !own.register_waiter(self.slot) {
            return false;
        }
        self.lock().claim(waiter);
        self.mapped.locks(self.slot).wanted.store(true, SeqCst);
        (self.gate()).inspect(|gate| gate.enqueue(self.kind, waiter.rank, true));
        let before = self.patience_left(waiter);
        let taken = self.take(Some(waiter), || self.lock().retry(self.kind, waiter));
        let ends = |(before, left): (_, Option<Duration>)| {
            left.filter(|left| before != Some(Duration::ZERO) || !left.is_zero())
        };
        let timeout = match taken {
            true => Some(Duration::ZERO),
            false => (before
                .into_iter()
                .zip(self.patience_left(waiter))
                .filter_map(ends))
            .min(),
        };
        let mut notice = self.window.expect(ANY, released_tag(self.slot));
        let timed_out = timeout.is_some_and(|it| wait_at_most(it, || notice.take()).is_none());
        if !(timed_out && own.unregister_waiter(self.slot)) {
            // It fails if a rank has, which the caller sees for itself.
            notice.wait();
            own.unregister_waiter(self.slot);
        }
        taken
    }

    /// Goes on waiting unless the lock may be with a rank that has failed.
    fn wait_after_failure(&self, waiter: Waiter) -> Result<()> {
        let has_failed = |rank| self.window.has_failed(rank);
        let failed_reader = |slot| {
            let is_reading = self.mapped.locks(slot).may_be_reading(self.slot);
            Some(self.mapped.rank(slot)).filter(|&rank| is_reading && has_failed(rank))
        };
        while wait_at_most(NAP, || self.retry(waiter).then_some(())).is_none() {
            if (!self.window.may_lose_ranks || self.window.comm.pml.is_revoked())
                && let Some(fault) = self.window.comm.pml.fault()
            {
                return Err(fault.into());
            }
            self.lock().forget_failed(has_failed);
            let failed_holder = match (self.lock().holders(), self.kind) {
                (Holders::Writer(rank), _) => Some(rank).filter(|&rank| has_failed(rank)),
                (Holders::Readers, LockKind::Exclusive) => {
                    (0..self.mapped.slots).find_map(failed_reader)
                }
                _ => None,
            };
            if let Some(holder) = failed_holder {
                return Err(died_holding(holder, self.mapped.rank(self.slot)));
            }
        }
        Ok(())
    }

    #[inline]
    fn wake_waiters(&self) {
        // A waiter that has failed needs no message.
        let tell = |rank, tag| drop(self.window.notify([rank], tag));
        self.mapped.wake_waiters(self.slot, tell);
    }

    /// Also wakes the origins that sleep at the gate.
    fn wake_all(&self) {
        (self.window.target_side()).inspect(|it| it.wake_all_and_deliver(self.slot));
    }

    #[inline]
    fn gate(&self) -> Option<Gate<'a>> {
        self.mapped.gate(self.slot, Table::Epoch)
    }

    #[inline]
    fn count_read(&self, change: i32) {
        if self.window.may_lose_ranks && self.kind == LockKind::Shared {
            let own = self.mapped.own_locks();
            own.count_read(self.slot, change);
        }
    }

    #[inline]
    fn lock(&self) -> &SharedLock {
        &self.mapped.locks(self.slot).epoch
    }
}
