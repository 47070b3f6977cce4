//! Lets peers write to a FIFO that may die while its reader lives on: those of other jobs, and all
//! in a job that survives deaths.
//!
//! A peer that dies between claiming a slot and publishing it would block the FIFO for good. So
//! such peers write under a [`FifoLock`], in which each records what it is about to claim. The
//! reader, on finding the lock's holder dead, calls [`FifoLock::recover`].

use crate::ring::{Outgoing, Ring};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};
use trunkline_plugin_sdk::PeerId;

/// Admits one such peer at a time to a FIFO.
#[repr(C, align(128))]
pub struct FifoLock {
    /// The complement of the holder's id, so that 0 is nobody.
    holder: AtomicU64,
    /// The latest claim that a holder tried, and the length of its payload.
    claim: AtomicU64,
    len: AtomicU64,
}

impl FifoLock {
    pub fn holder(&self) -> Option<PeerId> {
        Some(!self.holder.load(Relaxed)).filter(|&id| id != !0)
    }

    /// Adds a frame to `fifo` under the lock. Returns false if the caller must try again.
    pub fn push<const SLOTS: usize, const LINES: usize>(
        &self,
        fifo: &Ring<SLOTS, LINES>,
        from: PeerId,
        frame: Outgoing,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Self { holder, claim, len } = self;
        // Pairs with the stores of 0, here and in `recover`.
        if holder.compare_exchange(0, !from, Acquire, Relaxed).is_err() {
            return false;
        }
        // The note is read only after our death, which is ordered like a signal.
        let note = |tried| {
            len.store(frame.len as u64, Relaxed);
            compiler_fence(SeqCst);
            claim.store(tried, Relaxed);
            compiler_fence(SeqCst);
        };
        let pushed = fifo.push_noted(from, frame, note, fill);
        holder.store(0, Release);
        pushed
    }

    /// Ends the dead holder's frame as one of `kind`, and unlocks. Only the reader may call it.
    pub fn recover<const SLOTS: usize, const LINES: usize>(
        &self,
        fifo: &Ring<SLOTS, LINES>,
        kind: u8,
    ) {
        let (claim, len) = (self.claim.load(Relaxed), self.len.load(Relaxed));
        fifo.fill_abandoned(claim, kind, len as usize);
        // Pairs with the exchange in `push`.
        self.holder.store(0, Release);
    }
}
