//! The PML ob1, which matches messages in software and sends them as frames through the BML.
//!
//! It has three parts, each with its own state: the [`Sender`], the [`Receiver`] with its matching
//! and its unexpected messages, and the [`Credits`], which hold senders back when those take too
//! much memory. This file hands each arriving frame to the part that it is for.

mod blocking;
mod credits;
mod matching;
mod receiver;
mod rts;
mod sender;
mod trials;
mod unexpected;
mod wants;

use super::base::{Base, Pattern, Requests};
use crate::bml::Endpoint;
use crate::buffer_pool::TRIM_PERIOD;
use crate::frame::{Kind, PIECE};
use credits::Credits;
use receiver::Receiver;
use sender::Sender;
use std::time::Duration;
use trunkline_plugin_sdk::Header;

pub(crate) struct Ob1 {
    pub sender: Sender,
    pub receiver: Receiver,
    pub credits: Credits,
    /// When idle memory is next looked for.
    trim_at: Duration,
}

impl Ob1 {
    /// Senders wait once the unexpected messages take `budget` bytes.
    pub fn new(base: &Base, budget: usize) -> Self {
        let mut receiver = Receiver::default();
        receiver.open_context(0, base.contexts.count());
        Self {
            sender: Sender::default(),
            receiver,
            credits: Credits::new(
                budget,
                base.bml.settings().window as usize,
                base.procs.job_size(),
            ),
            trim_at: base.bml.now() + TRIM_PERIOD,
        }
    }

    /// Runs the timers. Returns when they need to run again.
    pub fn tick(&mut self, base: &mut Base, now: Duration) -> Option<Duration> {
        if now >= self.trim_at {
            self.trim_at = now + TRIM_PERIOD;
            self.trim(base);
        }
        let needs_trim = self.receiver.pool().needs_trim() || base.bml.needs_trim();
        let next = self.credits.tick(base, &mut self.receiver, now);
        next.into_iter()
            .chain(needs_trim.then_some(self.trim_at))
            .min()
    }

    /// Gives back the memory that has been idle since the last call.
    #[cold]
    fn trim(&mut self, base: &mut Base) {
        self.receiver.pool().trim();
        if base.bml.trim(|peer| self.sender.shrink_queue(peer)) {
            self.sender.shrink();
            self.receiver.shrink();
        }
    }

    /// The short way for an `Eager` frame without a sequence number. Returns what
    /// [`Self::take_frame`] would, or `None` if the frame must go there.
    #[inline(always)]
    pub fn take_inline(
        &mut self,
        base: &mut Base,
        peer: u32,
        header: Header,
        payload: &[u8],
    ) -> Option<bool> {
        if self
            .credits
            .is_renewal_due(base.bml.accept_inline(peer, payload.len())?)
        {
            self.renew_credit(base, peer);
        }
        Some((self.receiver).take_eager(&mut base.requests, peer, header, payload))
    }

    #[cold]
    fn renew_credit(&mut self, base: &mut Base, peer: u32) {
        (self.credits).grant_or_starve(&mut base.bml.pipe(peer), self.receiver.unexpected());
    }

    /// Takes a frame that the BML has accepted. Returns whether the module should return soon, so
    /// that a waiter or an answer gets its turn.
    #[inline]
    pub fn take_frame(
        &mut self,
        endpoint: &mut Endpoint<'_>,
        requests: &mut Requests,
        header: Header,
        payload: &[u8],
    ) -> bool {
        let Self {
            sender,
            receiver,
            credits,
            ..
        } = self;
        if credits.is_renewal_due(endpoint.pipe.used_credit()) {
            credits.grant_or_starve(&mut endpoint.pipe, receiver.unexpected());
        }
        let (peer, kind, send) = (endpoint.pipe.peer, Kind::of(header), header.high as u32);
        match kind {
            Kind::Eager => return receiver.take_eager(requests, peer, header, payload),
            Kind::Rts => receiver.take_rts(endpoint, requests, header, payload),
            Kind::Frag | Kind::Cts | Kind::Fin if header.low & PIECE != 0 => {
                endpoint.take_piece_frame(header, payload)
            }
            Kind::Frag if receiver.take_frag(endpoint, requests, payload) => return true,
            Kind::Cancel => receiver.take_cancel(endpoint, send),
            Kind::Cts => sender.take_cts(endpoint, header, payload),
            Kind::Fin | Kind::Cancelled => sender.take_fin(endpoint, send, kind == Kind::Cancelled),
            Kind::Credit => sender.forget_wants(peer),
            Kind::Want => sender.take_want(&mut endpoint.pipe, Pattern::of(header)),
            Kind::Found | Kind::Passed => credits.take_answer(peer, kind, Pattern::of(header)),
            _ => {}
        }
        endpoint.has_urgent_work()
    }
}
