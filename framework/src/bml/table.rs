//! The BML as a whole: this process's modules, and the endpoint of every peer that is in use.
//!
//! The PML takes an [`Endpoint`] from here for whatever concerns one peer. The rest are the rounds
//! over all of them: deferred work, timers, and draining at the end.

use super::batches::Batches;
use super::deferred::{Deferred, Event, Item};
use super::endpoint::{Endpoint, EndpointState};
use super::links::{Links, Rejections, Transports};
use super::pipe::{Pipe, Shared};
use super::reliable::{Settings, Wire};
use crate::buffer_pool::BufferPool;
use crate::env::{Clock, Notices};
use crate::loader::Module;
use crate::peer_map::PeerMap;
use crate::proc::Proc;
use std::mem;
use std::sync::Arc;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{self, Bytes};
use trunkline_plugin_sdk::{Error, Header, Token};

pub(crate) struct Bml {
    endpoints: PeerMap<EndpointState>,
    shared: Shared,
    transports: Transports,
    rejections: Rejections,
    answers: u32,
}

impl Bml {
    /// The BML of the process with this `rank`.
    pub fn new(
        clock: Arc<dyn Clock>,
        notices: Arc<Notices>,
        rank: u32,
        transports: Transports,
        settings: Settings,
    ) -> Self {
        let wire = Wire {
            clock,
            settings,
            needs_flush: false,
            scratch: Vec::new(),
            pool: BufferPool::default(),
        };
        let (deferred, bursts) = Default::default();
        Self {
            endpoints: PeerMap::default(),
            shared: Shared {
                wire,
                deferred,
                bursts,
                notices,
                rank,
                is_closing: false,
                has_more_to_trim: false,
            },
            transports,
            rejections: Rejections::default(),
            answers: 0,
        }
    }

    pub fn modules(&self) -> &[&'static Module] {
        &self.transports.modules
    }

    pub fn notices(&self) -> &Notices {
        &self.shared.notices
    }

    pub fn settings(&self) -> Settings {
        self.shared.wire.settings
    }

    pub fn now(&self) -> Duration {
        self.shared.wire.clock.now()
    }

    #[inline]
    pub fn endpoint(&mut self, peer: u32) -> Endpoint<'_> {
        Endpoint::new(peer, self.endpoints.get(peer), &mut self.shared)
    }

    #[inline]
    pub fn pipe(&mut self, peer: u32) -> Pipe<'_> {
        self.endpoint(peer).pipe
    }

    fn for_each_endpoint(&mut self, mut action: impl FnMut(&mut Endpoint<'_>)) {
        for (peer, state) in self.endpoints.iter_mut() {
            action(&mut Endpoint::new(peer, state, &mut self.shared));
        }
    }

    /// Ranks the modules for a peer, unless that is done. Messages to the user call it `name`.
    pub fn add_proc(&mut self, peer: u32, proc: &Proc, name: &str) {
        let (state, shared) = (self.endpoints.get(peer), &mut self.shared);
        Pipe::new(peer, &mut state.pipe, shared).open(
            format!("{name} on {}", proc.modex.host_name),
            proc.modex.window,
            || {
                Links::new(
                    &self.transports,
                    &mut self.rejections,
                    &proc.process(),
                    &proc.modex,
                )
            },
        );
    }

    /// Removes every trace of a peer that has no transfer under way.
    pub fn remove_proc(&mut self, peer: u32) {
        self.pipe(peer).remove_from_modules();
        self.endpoints.remove(peer);
        self.rejections.drop_unused();
        let deferred = &mut self.shared.deferred;
        deferred.ready.retain(|&listed| listed != peer);
        deferred.timed.retain(|&listed| listed != peer);
        deferred.has_changed = true;
    }

    /// Sends a small message with one call into a module, if nothing is in the way.
    #[inline(always)]
    pub fn send_inline(&mut self, peer: u32, header: Header, payload: Bytes) -> bool {
        let Some(state) = self.endpoints.existing(peer) else {
            return false;
        };
        match state
            .pipe
            .send_inline(&mut self.shared.wire, header, payload)
        {
            Some(abi::OK) => true,
            None => false,
            Some(refused) => {
                self.inline_send_refused(peer, refused);
                false
            }
        }
    }

    #[cold]
    fn inline_send_refused(&mut self, peer: u32, status: abi::Status) {
        self.pipe(peer).inline_send_refused(status);
    }

    /// The short way to [`Endpoint::accept`] a frame without a sequence number that is not the
    /// BML's own. Returns how much credit the peer has used, or `None` if it has no endpoint yet.
    #[inline(always)]
    pub fn accept_inline(&mut self, peer: u32, payload: usize) -> Option<usize> {
        let window = &mut self.endpoints.existing(peer)?.pipe.window;
        window.charge(payload);
        Some(window.used())
    }

    /// Sends what modules hold back, and ends the current burst.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.shared.wire.needs_flush {
            self.flush_modules();
        }
    }

    fn flush_modules(&mut self) {
        self.shared.wire.needs_flush = false;
        self.shared.bursts.note_flush(&self.shared.wire);
        self.modules().iter().for_each(|module| module.flush());
    }

    /// Notes that something has happened which a sleeping thread has not armed for.
    #[inline(always)]
    pub fn mark_changed(&mut self) {
        self.shared.deferred.has_changed = true;
    }

    #[inline(always)]
    pub fn take_changed(&mut self) -> bool {
        mem::take(&mut self.shared.deferred.has_changed)
    }

    /// Whether there are events to take or endpoints to pump.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.shared.deferred.has_work
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        self.shared.deferred.has_items()
    }

    pub fn report(&mut self, event: Event) {
        self.shared.deferred.report(event);
    }

    /// Takes a module's word, in an upcall, that an operation has ended.
    pub fn complete(&mut self, module: u8, token: Token, succeeded: bool) {
        self.shared.deferred.complete(module, token, succeeded);
    }

    pub fn batches(&mut self) -> &mut Batches {
        &mut self.shared.deferred.batches
    }

    /// Notes that a module will complete an operation of a batch.
    pub fn expect_in_batch(&mut self, module: u8, token: Token) {
        self.batches().add_part(token);
        self.shared.deferred.pending.push_back((module, token));
        self.mark_changed();
    }

    /// Says that a batch gets no more operations, and whether it has got all that were meant.
    pub fn close_batch(&mut self, token: Token, is_whole: bool) {
        self.shared.deferred.end_in_batch(token, is_whole);
    }

    /// Does deferred work until there is something to report. Never call it in an upcall.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            match self.shared.deferred.next()? {
                Item::Event(event) => return Some(event),
                Item::Work(peer, work) => {
                    let (state, shared) = (self.endpoints.get(peer), &mut self.shared);
                    Endpoint::new(peer, state, shared).run(work, &self.transports.modules);
                }
            }
        }
    }

    /// Pumps the endpoints that are ready. Those that are still blocked list themselves again.
    pub fn pump_ready(&mut self, mut push_backlog: impl FnMut(&mut Pipe<'_>) -> bool) {
        let listed = self.shared.deferred.ready.len();
        for _ in 0..listed {
            if let Some(peer) = self.shared.deferred.ready.pop_front() {
                let mut endpoint = self.endpoint(peer);
                endpoint.pipe.clear_ready();
                endpoint.pump(&mut push_backlog);
            }
        }
        let deferred = &mut self.shared.deferred;
        deferred.has_work = !deferred.ready.is_empty() || deferred.has_items();
        if listed > 0 {
            self.answers = self.answers.wrapping_add(1);
            self.flush();
        }
    }

    /// Changes whenever a round has had something to send or to read from a peer.
    pub fn answers(&self) -> u32 {
        self.answers
    }

    /// Runs the timers. Returns when they need to run again.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        let timed = mem::take(&mut self.shared.deferred.timed).into_iter();
        let next = timed.filter_map(|peer| self.pipe(peer).tick(now)).min();
        next.filter(|&next| next != Duration::MAX)
    }

    /// Gives back the memory of the peers that have been idle since the last call, and passes each
    /// to `on_idle`. Returns whether all have been.
    pub fn trim(&mut self, mut on_idle: impl FnMut(u32)) -> bool {
        let mut are_all_idle = true;
        self.shared.has_more_to_trim = false;
        self.for_each_endpoint(|endpoint| match endpoint.trim() {
            true => on_idle(endpoint.pipe.peer),
            false => are_all_idle = false,
        });
        self.shared.wire.pool.trim();
        if are_all_idle {
            self.shared.wire.scratch = Vec::new();
            self.shared.deferred.shrink();
        }
        are_all_idle
    }

    /// Whether a later [`Self::trim`] is worth waking for.
    pub fn needs_trim(&self) -> bool {
        self.shared.has_more_to_trim || self.shared.wire.pool.needs_trim()
    }

    /// The memory for the copies of frames, whether or not it is in use.
    #[cfg(test)]
    pub fn replay_bytes(&mut self) -> usize {
        let mut bytes = self.shared.wire.pool.bytes();
        self.for_each_endpoint(|endpoint| {
            bytes += (endpoint.pipe.send_context()).map_or(0, |it| it.channel.replay_bytes());
        });
        bytes
    }

    /// Takes a lost module out of use, and fails what it will never complete.
    #[cold]
    pub fn retire(&mut self, module: &Module, cause: &Error) {
        self.for_each_endpoint(|endpoint| {
            if endpoint.pipe.links().is_some() {
                endpoint.pipe.link_broke(module.index, cause.clone());
                endpoint.fence(module.index);
            }
        });
        module.retire(cause);
        for (owner, token) in self.shared.deferred.pending.clone() {
            if owner == module.index {
                self.complete(owner, token, false);
            }
        }
    }

    /// Whether nothing is under way that could end without another ordered frame.
    pub fn is_at_rest(&mut self) -> bool {
        let mut is_at_rest = !self.has_work() && self.shared.deferred.pending.is_empty();
        self.for_each_endpoint(|endpoint| is_at_rest &= endpoint.is_at_rest());
        is_at_rest
    }

    /// Each peer's balance of credit, by which the watchdog tells whether frames are in flight.
    pub fn balances(&mut self) -> Vec<(u32, i64)> {
        let endpoints = self.endpoints.iter_mut();
        endpoints
            .map(|(peer, it)| (peer, it.pipe.window.balance()))
            .collect()
    }

    /// Whether every send has left and been acknowledged. Those that wait for a receive that was
    /// never posted do not count.
    pub fn drain(&mut self) -> bool {
        let mut is_drained = true;
        self.for_each_endpoint(|endpoint| {
            is_drained &= endpoint.pipe.drain() && !endpoint.is_sending()
        });
        is_drained
    }

    /// From now on a connection that ends is no fault.
    pub fn begin_closing(&mut self) {
        self.shared.is_closing = true;
    }

    pub fn close_modules(&mut self) {
        self.transports.modules.drain(..).for_each(Module::close);
    }

    /// Forgets every endpoint. No module may touch the buffers of their transfers any more.
    pub fn clear(&mut self) {
        (self.endpoints, self.shared.deferred) = (PeerMap::default(), Deferred::default());
        (self.rejections, self.shared.wire.pool) = Default::default();
        self.mark_changed();
    }
}
