//! The locks of a window whose memory every rank maps.
//!
//! A rank that has waited long enough to sleep enlists, and waits for a message from whoever
//! releases the lock. A message wakes it under any transport, even one that shares no memory.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use trunkline_framework::{ANY, drowsy, wait_for};

use super::Window;
use super::memory::Memory;
use super::update::UpdateLock;
use super::wire::RELEASED;
use crate::raw::{Result, Status};

/// A rank's locks, at the start of shared memory. Zero is unlocked.
///
/// A waiter writes `awaits` and `wanted` and then reads `holders`; a holder does the reverse. All
/// of that is `SeqCst`, so one of them sees the other.
#[repr(C, align(128))]
pub(super) struct Locks {
    /// The number of shared holders, or `EXCLUSIVE`.
    holders: AtomicU32,
    /// Whether some rank may have enlisted for this lock.
    wanted: AtomicBool,
    /// One more than the rank for whose lock this rank has enlisted.
    awaits: AtomicU32,
    pub updates: UpdateLock,
}

impl Locks {
    const EXCLUSIVE: u32 = u32::MAX;

    fn try_lock(&self, exclusive: bool) -> bool {
        let join = |holders| match exclusive {
            true => (holders == 0).then_some(Self::EXCLUSIVE),
            false => (holders != Self::EXCLUSIVE).then(|| holders + 1),
        };
        self.holders.fetch_update(SeqCst, SeqCst, join).is_ok()
    }

    /// Returns whether that left it free while somebody may sleep.
    fn unlock(&self, exclusive: bool) -> bool {
        let own = if exclusive { Self::EXCLUSIVE } else { 1 };
        self.holders.fetch_sub(own, SeqCst) == own && self.wanted.load(SeqCst)
    }

    /// Fails if another thread of this rank has enlisted.
    fn enlist(&self, target: usize) -> bool {
        let mark = target as u32 + 1;
        self.awaits
            .compare_exchange(0, mark, SeqCst, Relaxed)
            .is_ok()
    }

    /// Only one caller succeeds. Unless that is the waiter itself, it owes the waiter a message.
    fn strike_off(&self, target: usize) -> bool {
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

impl Window {
    pub(super) fn lock_mapped(
        &self,
        memory: &Memory,
        target: usize,
        exclusive: bool,
    ) -> Result<()> {
        let (lock, own) = (memory.locks(target), memory.locks(self.rank()));
        loop {
            let taken = wait_for(|| match lock.try_lock(exclusive) {
                true => Some(Ok(true)),
                false if drowsy() => Some(Ok(false)),
                false => self.comm.team.fault().map(Err),
            });
            if taken? {
                return Ok(());
            }
            if !own.enlist(target) {
                continue;
            }
            lock.wanted.store(true, SeqCst);
            let taken = lock.try_lock(exclusive);
            if !(taken && own.strike_off(target)) {
                Status::check(self.expect(ANY, released(target)).wait())?;
            }
            if taken {
                return Ok(());
            }
        }
    }

    pub(super) fn unlock_mapped(
        &self,
        memory: &Memory,
        target: usize,
        exclusive: bool,
    ) -> Result<()> {
        match memory.locks(target).unlock(exclusive) {
            true => self.wake_waiters(memory, target),
            false => Ok(()),
        }
    }

    #[cold]
    fn wake_waiters(&self, memory: &Memory, target: usize) -> Result<()> {
        memory.locks(target).wanted.store(false, SeqCst);
        let waiters = self
            .everyone()
            .filter(|&rank| memory.locks(rank).strike_off(target));
        let told = waiters.map(|rank| self.notify(&[rank], released(target)));
        told.fold(Ok(()), Result::and)
    }
}

/// Each lock has a tag, so that threads which wait for different ones get their own messages.
fn released(target: usize) -> i32 {
    RELEASED + target as i32
}
