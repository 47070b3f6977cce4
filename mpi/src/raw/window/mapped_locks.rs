//! The locks of a window whose memory every rank maps.
//!
//! A rank that has waited long enough to sleep registers as a waiter, and waits for a message from
//! whoever releases the lock. A message wakes it under any transport, even one that shares no
//! memory.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use trunkline_framework::{ANY, about_to_sleep, wait_at_most, wait_for};

use super::memory::Memory;
use super::shared_lock::{Holders, SharedLock, Waiter, died_holding};
use super::update::UpdateLock;
use super::wire::RELEASED;
use super::{LockKind, Window};
use crate::raw::Result;

/// How often a waiter looks once a rank has failed, when no receive from any rank can wake it.
const NAP: Duration = Duration::from_millis(1);

const SEVERAL: u64 = u32::MAX as u64;

/// A rank's locks, at the start of shared memory. Zero is unlocked.
///
/// A waiter writes `awaits` and `wanted` and then reads `epoch`; a holder does the reverse. All of
/// that is `SeqCst`, so one of them sees the other.
#[repr(C, align(128))]
pub(super) struct Locks {
    /// The lock of `MPI_Win_lock`.
    epoch: SharedLock,
    /// Whether some rank may have registered as a waiter for this lock.
    wanted: AtomicBool,
    /// One more than the rank for whose lock this rank has registered as a waiter.
    awaits: AtomicU32,
    /// The shared locks that this rank holds or wants, if its death could leave survivors. The lower
    /// half counts them, and the upper one names their target or is `SEVERAL`.
    reads: AtomicU64,
    pub updates: UpdateLock,
}

impl Locks {
    /// Fails if another thread of this rank has registered as a waiter.
    fn register_waiter(&self, target: usize) -> bool {
        let mark = target as u32 + 1;
        self.awaits
            .compare_exchange(0, mark, SeqCst, Relaxed)
            .is_ok()
    }

    fn count_read(&self, target: usize, change: i32) {
        let counted = |reads: u64| {
            let is_alone = reads as u32 == 0 || reads >> 32 == target as u64;
            let mark = if is_alone { target as u64 } else { SEVERAL };
            Some(mark << 32 | u64::from((reads as u32).wrapping_add_signed(change)))
        };
        let _always = self.reads.fetch_update(SeqCst, SeqCst, counted);
    }

    fn may_be_reading(&self, target: usize) -> bool {
        let reads = self.reads.load(SeqCst);
        reads as u32 > 0 && [target as u64, SEVERAL].contains(&(reads >> 32))
    }

    /// Only one caller succeeds. Unless that is the waiter itself, it owes the waiter a message.
    fn unregister_waiter(&self, target: usize) -> bool {
        let mark = target as u32 + 1;
        self.awaits
            .compare_exchange(mark, 0, SeqCst, SeqCst)
            .is_ok()
    }
}

impl Memory {
    /// The locks of `rank` in the memory of a mapped window.
    pub(super) fn locks(&self, rank: usize) -> &Locks {
        // SAFETY: such memory begins with zeroed locks for every rank, which only they write.
        unsafe { &*self.base().cast::<Locks>().add(rank) }
    }
}

/// One rank's lock in a mapped window, as this rank wants it.
pub(super) struct MappedLock<'a> {
    window: &'a Window,
    memory: &'a Memory,
    target: usize,
    kind: LockKind,
}

impl<'a> MappedLock<'a> {
    #[inline]
    pub fn new(window: &'a Window, memory: &'a Memory, target: usize, kind: LockKind) -> Self {
        Self {
            window,
            memory,
            target,
            kind,
        }
    }

    #[inline]
    pub fn acquire(&self) -> Result<()> {
        self.count_read(1);
        match self.lock().try_lock(self.kind, self.window.rank()) {
            true => Ok(()),
            false => self.acquire_contended(),
        }
    }

    #[inline]
    pub fn release(&self) {
        if self.lock().unlock(self.kind) {
            self.wake_waiters();
        }
        self.count_read(-1);
    }

    #[cold]
    fn acquire_contended(&self) -> Result<()> {
        let waiter = Waiter::new(self.window.rank());
        let outcome = match self.wait(waiter) {
            true => Ok(()),
            false => self.wait_after_failure(waiter),
        };
        if self.lock().withdraw(waiter) {
            self.wake_waiters();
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
        let taken = self.lock().retry(self.kind, waiter);
        if !taken && waiter.is_late() {
            self.lock().claim(waiter);
        }
        taken
    }

    /// Waits until the lock may have become available. Returns whether a last attempt took it.
    fn sleep(&self, waiter: Waiter) -> bool {
        let own = self.memory.locks(self.window.rank());
        if !own.register_waiter(self.target) {
            return false;
        }
        self.lock().claim(waiter);
        self.memory.locks(self.target).wanted.store(true, SeqCst);
        let was_patient = self.lock().patience_left(self.kind, waiter) != Some(Duration::ZERO);
        let taken = self.lock().retry(self.kind, waiter);
        let timeout = match taken {
            true => Some(Duration::ZERO),
            false => (self.lock().patience_left(self.kind, waiter))
                .filter(|left| was_patient || !left.is_zero()),
        };
        let mut notice = self.window.expect(ANY, self.tag());
        let timed_out = timeout.is_some_and(|it| wait_at_most(it, || notice.take()).is_none());
        if !(timed_out && own.unregister_waiter(self.target)) {
            // It fails if a rank has, which the caller sees for itself.
            notice.wait();
            own.unregister_waiter(self.target);
        }
        taken
    }

    /// Goes on waiting unless the lock may be with a rank that has failed.
    fn wait_after_failure(&self, waiter: Waiter) -> Result<()> {
        let has_failed = |rank| self.window.has_failed(rank);
        let is_failed_reader =
            |&rank: &usize| self.memory.locks(rank).may_be_reading(self.target) && has_failed(rank);
        while wait_at_most(NAP, || self.retry(waiter).then_some(())).is_none() {
            if !self.window.joins_jobs
                && let Some(fault) = self.window.comm.pml.fault()
            {
                return Err(fault.into());
            }
            self.lock().forget_failed(has_failed);
            let failed_holder = match (self.lock().holders(), self.kind) {
                (Holders::Writer(rank), _) => Some(rank).filter(|&rank| has_failed(rank)),
                (Holders::Readers, LockKind::Exclusive) => {
                    self.window.everyone().find(is_failed_reader)
                }
                _ => None,
            };
            if let Some(holder) = failed_holder {
                return Err(died_holding(holder, self.target));
            }
        }
        Ok(())
    }

    #[inline]
    fn wake_waiters(&self) {
        let wanted = &self.memory.locks(self.target).wanted;
        if wanted.load(SeqCst) {
            wanted.store(false, SeqCst);
            let everyone = self.window.everyone();
            let waiters =
                everyone.filter(|&rank| self.memory.locks(rank).unregister_waiter(self.target));
            // A waiter that has failed needs no message.
            let _told = self.window.notify(waiters, self.tag());
        }
    }

    #[inline]
    fn count_read(&self, change: i32) {
        if self.window.joins_jobs && self.kind == LockKind::Shared {
            let own = self.memory.locks(self.window.rank());
            own.count_read(self.target, change);
        }
    }

    #[inline]
    fn lock(&self) -> &SharedLock {
        &self.memory.locks(self.target).epoch
    }

    /// Each lock has a tag, so that threads which wait for different ones get their own messages.
    fn tag(&self) -> i32 {
        RELEASED + self.target as i32
    }
}
