//! Peers of other jobs, which may die at any instruction while this process lives on.
//!
//! A peer that dies between claiming a slot of the inbox and publishing it would block the inbox
//! for good. So guests write to an inbox one at a time, each leaving a note of what it claims.

use crate::inlet::Inlet;
use crate::module::Sm;
use crate::ring::Outgoing;
use crate::segment::{Segment, kind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::{Error, PeerId, Scope, Sink};

/// How often guests are checked for life.
pub const ROLL_CALL: Duration = Duration::from_millis(250);

/// Admits one guest at a time to an inbox.
#[repr(C, align(128))]
pub struct Turnstile {
    /// The complement of the id of the guest inside, so that 0 is nobody.
    holder: AtomicU64,
    /// The latest claim that a guest tried, and the length of its payload.
    claim: AtomicU64,
    len: AtomicU64,
}

impl Turnstile {
    pub fn holder(&self) -> Option<PeerId> {
        Some(!self.holder.load(Relaxed)).filter(|&id| id != !0)
    }
}

impl Segment {
    /// Adds a guest's frame to the inbox. Returns false if it must try again.
    pub fn push_as_guest(
        &self,
        from: PeerId,
        frame: Outgoing,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Turnstile { holder, claim, len } = &self.turnstile;
        // Pairs with the stores of 0, here and in `mend_inbox`.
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
        let pushed = self.inbox.push_noted(from, frame, note, fill);
        holder.store(0, Release);
        pushed
    }

    /// Finishes what the dead guest in the turnstile began. Only the inbox's reader may call it.
    fn mend_inbox(&self) {
        let Turnstile { holder, claim, len } = &self.turnstile;
        let (claim, len) = (claim.load(Relaxed), len.load(Relaxed) as usize);
        self.inbox.fill_abandoned(claim, kind::VOID, len);
        // Pairs with the exchange in `push_as_guest`.
        holder.store(0, Release);
    }
}

impl Sm {
    /// The guests that we write to, or that write to us.
    fn guests(&self) -> impl Iterator<Item = PeerId> {
        let remotes = self.remotes.iter().flatten();
        let remotes = remotes.filter(|remote| remote.is_guest && !remote.has_ended);
        let inlets = self.inlets.iter().filter(|inlet| inlet.is_guest);
        (remotes.map(|remote| remote.id))
            .chain(inlets.map(|inlet| inlet.from))
            .chain(self.segment.turnstile.holder())
    }

    pub(crate) fn has_guests(&self) -> bool {
        self.guests().next().is_some()
    }

    /// Clears up after the guests that have ended, if a look is due. Returns how many there were.
    #[inline(never)]
    pub(crate) fn call_the_roll(&mut self, sink: &mut Sink<'_>) -> u32 {
        let now = Instant::now();
        if now < self.roll_call_at {
            return 0;
        }
        // A little early, so that a sleep of the full length always ends in a call.
        self.roll_call_at = now + ROLL_CALL * 9 / 10;
        let mut guests: Vec<_> = self.guests().collect();
        guests.sort_unstable();
        guests.dedup();
        self.exchange.doorbell.retain_ended(&mut guests);
        for &guest in &guests {
            self.bury(guest, sink);
        }
        guests.len() as u32
    }

    fn bury(&mut self, guest: PeerId, sink: &mut Sink<'_>) {
        if self.segment.turnstile.holder() == Some(guest) {
            self.segment.mend_inbox();
        }
        // A ring that still has frames is closed by a later call.
        let drained = |inlet: &Inlet| inlet.from == guest && inlet.reader.is_empty();
        if let Some(index) = self.inlets.iter().position(drained) {
            self.close_inlet(index);
        }
        let endpoint = self.endpoints.get(&guest);
        let remote = endpoint.and_then(|&endpoint| self.remotes[endpoint as usize].as_mut());
        if let Some(remote) = remote.filter(|remote| !remote.has_ended) {
            remote.has_ended = true;
            self.copies.abandon(remote.pid, sink);
            sink.failed(guest, &Error::new(Scope::Peer, "its process has ended"));
        }
    }
}
