//! The reliable pipe to one peer: its ordered frames, their credit, and the life of the connection.
//!
//! A pipe exists from the first frame in either direction, and opens once the peer's modex entry is
//! known. `send` calls a module, so upcalls use `post`, which only queues. Whatever is queued lists
//! the peer as ready, and goes out when its endpoint is next pumped.

use super::bulk_send::SendContext;
use super::burst::{Burst, Bursts, LONGEST_HELD};
use super::deferred::{Deferred, Event, Work};
use super::links::{Health, Links};
use super::reliable::{Channel, Inbound, Wire};
use super::window::Window;
use crate::env::Notices;
use crate::frame::{self, Kind, chunk_parts, halves, pair};
use crate::loader::{Module, Payload};
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{self, Bytes, SEND_MORE};
use trunkline_plugin_sdk::{self as sdk, Error, Header};

/// How many damage reports in a row may bring nothing whole before the peer is given up.
const MAX_FRUITLESS_REPORTS: u32 = 100;
/// How long a lost peer is left to the launcher, which knows better why a rank died.
const LAUNCHER_GRACE: Duration = Duration::from_millis(1500);
/// How often the launcher is asked about it meanwhile.
const QUESTION_INTERVAL: Duration = Duration::from_millis(300);

/// What all pipes share.
pub(super) struct Shared {
    pub wire: Wire,
    pub deferred: Deferred,
    pub bursts: Bursts,
    pub notices: Arc<Notices>,
    /// This process's rank in its job.
    pub rank: u32,
    /// Everybody has drained, so a connection that ends is no fault.
    pub is_closing: bool,
    /// The last trim has left some pipe with copies that a later one can free.
    pub has_more_to_trim: bool,
}

/// All that a small send needs, while nothing is queued and frames need not be kept.
#[derive(Clone, Copy)]
struct FastPath {
    module: &'static Module,
    endpoint: sdk::Endpoint,
    limit: usize,
}

#[derive(Default)]
enum Phase {
    #[default]
    Unused,
    /// The modex entry has been asked for. These links have broken meanwhile.
    Resolving(Vec<(u8, Error)>),
    /// No module reaches the peer. That is no failure until something must be sent.
    Unreachable(Links),
    Open(Channel),
    /// With the links that it had.
    Failed(Option<Links>),
}

impl Phase {
    #[inline]
    fn channel(&mut self) -> Option<&mut Channel> {
        match self {
            Self::Open(channel) => Some(channel),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct PipeState {
    fast_path: Option<FastPath>,
    pub window: Window,
    inbound: Inbound,
    phase: Phase,
    /// What messages to the user call the peer, with its host.
    name: String,
    /// Frames of at most one word of payload, which need no credit and overtake messages.
    control: VecDeque<(Header, Option<u64>)>,
    /// The PML has messages queued, which no later one may overtake.
    is_backlogged: bool,
    burst: Burst,
    /// Since when the peer has been unreachable, and how often the launcher has been asked about it.
    grace: Option<(Duration, u32)>,
    is_ready: bool,
    is_timed: bool,
    /// A timer may be needed, although the primary link is up.
    needs_timer: bool,
}

impl PipeState {
    /// Sends a small message with one call into a module. `None` if something is in the way.
    #[inline(always)]
    pub fn send_inline(
        &mut self,
        wire: &mut Wire,
        header: Header,
        payload: Bytes,
    ) -> Option<abi::Status> {
        let Some(path) = self.fast_path else {
            return self.send_kept(wire, header, payload);
        };
        if payload.len > path.limit || !self.window.has_credit() {
            return None;
        }
        let status = path.module.send_inline(path.endpoint, header, payload, 0);
        if status == abi::OK {
            self.window.spend(payload.len);
        }
        Some(status)
    }

    /// The same over a link that can fail.
    #[inline(never)]
    fn send_kept(
        &mut self,
        wire: &mut Wire,
        header: Header,
        payload: Bytes,
    ) -> Option<abi::Status> {
        if self.is_backlogged || !self.window.has_credit() {
            return None;
        }
        // SAFETY: the PML's caller keeps the payload readable during the call.
        let bytes = unsafe { payload.as_slice() };
        let status = self.phase.channel()?.send_inline(wire, header, bytes)?;
        if status == abi::OK {
            self.window.spend(payload.len);
        }
        Some(status)
    }
}

/// A pipe's state, together with what it shares with the others.
pub(crate) struct Pipe<'a> {
    pub peer: u32,
    state: &'a mut PipeState,
    pub(super) shared: &'a mut Shared,
}

/// Ordered frames.
impl<'a> Pipe<'a> {
    #[inline]
    pub(super) fn new(peer: u32, state: &'a mut PipeState, shared: &'a mut Shared) -> Self {
        Self {
            peer,
            state,
            shared,
        }
    }

    /// Whether a message may start.
    pub fn has_credit(&self) -> bool {
        self.state.window.has_credit()
    }

    /// The largest payload of a frame; 0 unless the pipe is open.
    #[inline]
    pub fn max_payload(&self) -> usize {
        (self.channel()).map_or(0, |channel| channel.max_payload(&self.shared.wire))
    }

    /// Whether a message of `len` bytes goes as one frame, without waiting for its receive.
    #[inline]
    pub fn is_eager(&self, len: usize) -> bool {
        self.channel().is_some_and(|channel| {
            len <= channel.max_payload(&self.shared.wire)
                && len as u64 <= channel.links.primary().figures.eager_limit
        })
    }

    /// Offers a frame, and pays for it if it is taken. With `more`, another follows at once.
    #[inline]
    pub fn send(&mut self, header: Header, payload: Payload<'_>, more: bool) -> bool {
        let flags = if more { SEND_MORE } else { 0 };
        let is_taken = (self.state.phase.channel())
            .is_some_and(|it| it.send(&mut self.shared.wire, header, payload, flags));
        if is_taken {
            self.state.window.spend(payload.len());
        }
        is_taken
    }

    /// Sends a whole message in one frame, if that is possible now. It may join a burst.
    #[inline]
    pub fn try_send_eager(&mut self, header: Header, payload: Payload<'_>, blocking: bool) -> bool {
        if self.state.is_backlogged || !self.has_credit() || !self.is_eager(payload.len()) {
            return false;
        }
        let may_be_held =
            payload.len() <= LONGEST_HELD && self.channel().is_some_and(Channel::may_hold_back);
        let Shared { bursts, wire, .. } = self.shared;
        let more = may_be_held && bursts.continues(&mut self.state.burst, wire, blocking);
        let is_taken = self.send(header, payload, more);
        if is_taken {
            self.review();
            if blocking {
                (self.shared.bursts).end_blocking_send(&mut self.state.burst, &self.shared.wire);
            }
        }
        is_taken
    }

    /// Queues a control frame without a payload.
    pub fn post(&mut self, header: Header) {
        self.post_with(header, None);
    }

    /// Queues a control frame.
    pub fn post_with(&mut self, header: Header, word: Option<u64>) {
        if !self.has_failed() {
            self.state.control.push_back((header, word));
            self.set_ready();
        }
    }

    /// Says whether the PML has messages queued. If so, it is called when credit comes.
    pub fn set_backlogged(&mut self, is_backlogged: bool) {
        self.state.is_backlogged = is_backlogged;
        self.state.fast_path.take_if(|_| is_backlogged);
    }

    /// Notes that something has happened which a sleeping thread has not armed for.
    pub fn mark_changed(&mut self) {
        self.shared.deferred.has_changed = true;
    }

    /// Lists the peer for the next round of `pump`s.
    pub fn set_ready(&mut self) {
        if !mem::replace(&mut self.state.is_ready, true) {
            self.shared.deferred.ready.push_back(self.peer);
            self.shared.deferred.has_work = true;
        }
    }

    /// Sends the frames that must be repeated, and then the control frames. Returns whether all went.
    pub(super) fn push_queued(&mut self) -> bool {
        let (state, wire) = (&mut *self.state, &mut self.shared.wire);
        if let Some(report) = state.inbound.take_unmarked_report() {
            let resend = Kind::Resend.header(0, report.into());
            state.control.push_back((resend, None));
        }
        if !(state.phase.channel()).is_some_and(|it| it.resend(wire, &mut state.inbound)) {
            return false;
        }
        while let Some(&(header, word)) = self.state.control.front() {
            let bytes = word.map(u64::to_le_bytes);
            let payload = Payload::Bytes(bytes.as_ref().map_or(&[], |bytes| bytes));
            if !self.send(header, payload, self.state.control.len() > 1) {
                return false;
            }
            self.state.control.pop_front();
        }
        true
    }

    /// Takes in a frame, and acts on it if it is the pipe's own. Returns false for a repeated one,
    /// and once the peer has failed.
    #[inline]
    pub(super) fn accept(&mut self, header: Header, payload: &[u8]) -> bool {
        if self.has_failed() || !self.state.inbound.accepts(header) {
            return false;
        }
        let kind = Kind::of(header);
        if !matches!(kind, Kind::Chunk | Kind::Ack) {
            self.state.window.charge(payload.len());
        }
        match kind {
            Kind::Credit => self.take_credit(header),
            Kind::Ack => self.take_ack(header),
            Kind::Receipt | Kind::Resend => self.take_receipt(header, payload),
            _ => {}
        }
        true
    }

    pub(super) fn has_urgent_work(&self) -> bool {
        self.shared.deferred.has_items() || !self.state.control.is_empty()
    }

    /// How much of its credit the peer has used.
    pub fn used_credit(&self) -> usize {
        self.state.window.used()
    }

    /// Gives the peer back the credit that it has used. That also acknowledges its frames.
    pub fn grant_credit(&mut self) {
        let granted = self.state.window.grant();
        self.post(Kind::Credit.header(0, pair(granted, self.state.inbound.expected)));
    }

    fn take_credit(&mut self, header: Header) {
        let (granted, expected) = halves(header.high);
        self.state.window.add_credit(granted);
        if let Some(channel) = self.state.phase.channel() {
            channel.acknowledge(&mut self.shared.wire, expected);
        }
        if self.state.is_backlogged {
            self.set_ready();
        }
    }

    /// Takes a `Receipt` for one chunk, or a `Resend` of all that had none before a damage report.
    fn take_receipt(&mut self, header: Header, payload: &[u8]) {
        let Phase::Open(Channel { links, lost, .. }) = &mut self.state.phase else {
            return;
        };
        let (index, offset) = chunk_parts(header.high);
        if Kind::of(header) == Kind::Resend {
            (links.all.iter_mut()).for_each(|link| link.meter.abandon(header.high as u32, lost));
        } else if let (Some(link), Ok(stamp)) = (links.all.get_mut(index), payload.try_into()) {
            let stamp = u64::from_le_bytes(stamp) as u32;
            let now = self.shared.wire.clock.now();
            link.meter.confirm(stamp, offset, now, lost);
        }
        self.set_ready();
    }

    fn take_ack(&mut self, header: Header) {
        let reports_damage = self.state.inbound.take_reports(header);
        if let Some(channel) = self.state.phase.channel() {
            channel.acknowledge(&mut self.shared.wire, frame::sequence(header));
            if reports_damage {
                channel.rewind();
            }
        }
        if reports_damage || self.state.inbound.ack_due {
            self.state.needs_timer = true;
            self.set_ready();
        }
    }
}

/// Opening, failover and giving up.
impl Pipe<'_> {
    fn channel(&self) -> Option<&Channel> {
        match &self.state.phase {
            Phase::Open(channel) => Some(channel),
            _ => None,
        }
    }

    /// The ranked links, if the pipe is open.
    pub fn links(&self) -> Option<&Links> {
        self.channel().map(|channel| &channel.links)
    }

    /// Like [`Self::links`], but also if none of them reaches the peer.
    pub fn ranking(&self) -> Option<&Links> {
        match &self.state.phase {
            Phase::Unreachable(links) => Some(links),
            _ => self.links(),
        }
    }

    /// What bulk transfers need, if the pipe is open.
    #[inline]
    pub(super) fn send_context(&mut self) -> Option<SendContext<'_>> {
        Some(SendContext {
            peer: self.peer,
            channel: self.state.phase.channel()?,
            wire: &mut self.shared.wire,
            deferred: &mut self.shared.deferred,
            reports_seen: self.state.inbound.seen,
            needs_timer: &mut self.state.needs_timer,
        })
    }

    /// Hears that a chunk has arrived whole, so that the damage before it does not count.
    pub(super) fn note_progress(&mut self) {
        self.state.inbound.fruitless_reports = 0;
    }

    /// Whether it has nothing to repeat, to ask or to wait for.
    pub(super) fn is_settled(&self) -> bool {
        !matches!(self.state.phase, Phase::Resolving(_))
            && self.channel().is_none_or(Channel::is_settled)
    }

    /// Whether every frame has left and been acknowledged. If not, the peer is asked until then.
    pub fn drain(&mut self) -> bool {
        let is_acknowledged = self.state.phase.channel().is_none_or(Channel::drain);
        if !is_acknowledged {
            self.set_timed();
        }
        is_acknowledged && self.state.control.is_empty() && !self.state.is_backlogged
    }

    /// Gives back its memory if no ordered frame has gone either way since the last call. Returns
    /// whether that is so.
    pub(super) fn trim(&mut self) -> bool {
        let (state, shared) = (&mut *self.state, &mut *self.shared);
        let is_idle = !state.window.take_activity();
        if is_idle {
            state.control.shrink_to_fit();
        }
        if let Some(channel) = state.phase.channel().filter(|_| !shared.is_closing) {
            shared.has_more_to_trim |= channel.trim(&mut state.inbound, is_idle);
            if state.inbound.ack_due {
                self.set_ready();
            }
        }
        is_idle
    }

    /// Whether chunks may beat RDMA, which is so where both are copies by the processor.
    pub fn compares_rdma(&self) -> bool {
        let shares_memory = |links: &Links| links.primary().module.has_regions();
        self.shared.wire.settings.compares_rdma && self.links().is_some_and(shares_memory)
    }

    pub fn ranks_per_processor(&self) -> u32 {
        self.shared.wire.settings.ranks_per_processor
    }

    pub fn now(&self) -> Duration {
        self.shared.wire.clock.now()
    }

    pub fn is_checked(&self) -> bool {
        self.shared.wire.settings.checked
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        matches!(self.state.phase, Phase::Failed(_))
    }

    /// Takes the result of `rank`, unless the pipe is past that.
    pub(super) fn open(&mut self, name: String, window: u32, rank: impl FnOnce() -> Links) {
        let broken = match &mut self.state.phase {
            Phase::Unused => None,
            Phase::Resolving(broken) => Some(mem::take(broken)),
            _ => return,
        };
        let links = rank();
        self.state.name = name;
        self.state.phase = if links.is_unreachable {
            Phase::Unreachable(links)
        } else {
            self.state.window.add_credit(window);
            self.shared.deferred.report(Event::RouteChanged(self.peer));
            Phase::Open(Channel::new(links, &self.shared.wire))
        };
        if let Some(broken) = broken {
            (broken.into_iter()).for_each(|(module, cause)| self.link_broke(module, cause));
            self.set_ready();
        }
    }

    /// Asks for the modex entry, or gives up a peer that has no route, since it is needed now.
    #[inline]
    pub(super) fn connect(&mut self) {
        match self.state.phase {
            Phase::Unused => {
                self.state.phase = Phase::Resolving(Vec::new());
                self.shared.deferred.report(Event::NeedsModex(self.peer));
            }
            Phase::Unreachable(_) => self.give_up(self.no_route()),
            _ => {}
        }
    }

    /// Says that no link works, and why.
    #[cold]
    pub fn no_route(&self) -> String {
        let (rank, name) = (self.shared.rank, &self.state.name);
        let rejected = self.ranking().map_or(Vec::new(), |it| it.route().rejected);
        let line = |(name, why)| format!("\n  {name}: {why}");
        let reasons: String = rejected.into_iter().map(line).collect();
        let hint = if self.peer == rank {
            ", which must include self"
        } else {
            ""
        };
        format!(
            "rank {rank} has no route to {name}. Check the network and the parameter btl{hint}:{reasons}"
        )
    }

    /// Follows up on frames that were offered to the links.
    #[inline]
    pub(super) fn review(&mut self) {
        let state = &mut *self.state;
        let Phase::Open(channel) = &mut state.phase else {
            return;
        };
        let link = channel.links.primary();
        let is_fast = !channel.keeps() && link.health == Health::Up && !state.is_backlogged;
        state.fast_path = is_fast.then(|| FastPath {
            module: link.module,
            endpoint: link.endpoint,
            limit: (channel.links.max_inline).min(link.figures.eager_limit as usize),
        });
        if mem::take(&mut channel.changed) {
            if !self.shared.is_closing {
                self.shared.deferred.report(Event::RouteChanged(self.peer));
            }
            self.set_timed();
            self.set_ready();
        } else if mem::take(&mut state.needs_timer) {
            self.set_timed();
        }
    }

    #[cold]
    pub(super) fn inline_send_refused(&mut self, status: abi::Status) {
        if let Some(channel) = self.state.phase.channel() {
            let outcome = channel.links.primary().module.outcome(status);
            channel.record(&self.shared.wire, channel.links.primary, outcome);
            self.review();
        }
    }

    /// Takes the peer off the list of those that are ready.
    pub(super) fn clear_ready(&mut self) {
        self.state.is_ready = false;
    }

    fn set_timed(&mut self) {
        if !mem::replace(&mut self.state.is_timed, true) {
            self.shared.deferred.timed.push(self.peer);
            self.shared.deferred.has_changed = true;
        }
    }

    /// Runs the timers of a pipe that has been taken off their list. Returns when they need
    /// to run again, and then puts it back.
    pub(super) fn tick(&mut self, now: Duration) -> Option<Duration> {
        let next = self.run_timers(now);
        self.state.is_timed = next.is_some();
        self.shared.deferred.timed.extend(next.map(|_| self.peer));
        next
    }

    fn run_timers(&mut self, now: Duration) -> Option<Duration> {
        let (state, shared) = (&mut *self.state, &mut *self.shared);
        let Phase::Open(channel) = &mut state.phase else {
            return None;
        };
        if channel.links.is_unreachable {
            let (started, questions) = state.grace.get_or_insert((now, 0));
            let awaits_verdict = shared.wire.settings.survives_deaths;
            let mut next = match awaits_verdict {
                true => Duration::MAX,
                false => *started + LAUNCHER_GRACE,
            };
            if now >= next {
                self.give_up(self.no_route());
                return None;
            }
            if awaits_verdict || channel.links.are_all_silent() {
                if now >= *started + QUESTION_INTERVAL * *questions {
                    *questions += 1;
                    shared.deferred.report(Event::Suspected(self.peer));
                }
                next = next.min(*started + QUESTION_INTERVAL * *questions);
            }
            return Some(next);
        }
        let next = channel.tick(&mut shared.wire, &mut state.inbound, now);
        if let Some(news) = channel.links.take_recovery().filter(|_| !shared.is_closing) {
            let text = format!(
                "rank {} lost its link to {} {news}",
                shared.rank, state.name
            );
            shared.notices.queue("lost-link", text);
        }
        if channel.changed || state.inbound.ack_due || !channel.lost.is_empty() {
            self.set_ready();
        }
        next
    }

    /// Hears that the peer runs. If it has long been out of reach, the network is to blame.
    pub fn blame_network(&mut self) {
        if (self.state.grace).is_some_and(|(started, _)| self.now() >= started + LAUNCHER_GRACE) {
            self.give_up(self.no_route());
        }
    }

    /// Hears that the peer is stopped, and goes on trying its links.
    pub fn excuse(&mut self) {
        if let Phase::Open(Channel { links, .. }) = &mut self.state.phase
            && links.are_all_silent()
            && self.state.grace.take().is_some()
        {
            links.try_anew();
            let (rank, name) = (self.shared.rank, &self.state.name);
            let text =
                format!("rank {rank} waits for {name}, which a signal or a debugger has stopped");
            self.shared.notices.queue("stopped-peer", text);
            self.shared.deferred.has_changed = true;
        }
    }

    /// Hears in an upcall that a frame has come with a wrong checksum.
    pub fn note_damage(&mut self, module: u8) {
        self.state.inbound.note_damage();
        self.state.needs_timer = true;
        self.set_ready();
        self.shared.deferred.add(self.peer, Work::Damage(module));
    }

    pub(super) fn link_broke(&mut self, module: u8, cause: Error) {
        self.connect();
        match &mut self.state.phase {
            Phase::Resolving(broken) => broken.push((module, cause)),
            Phase::Open(channel) => {
                let Some(index) = channel.links.index_of(module) else {
                    return;
                };
                match channel.links.all[index].health {
                    // The peer may have connected meanwhile.
                    Health::Down { .. } => {
                        (channel.must_prompt_peer, self.state.needs_timer) = (true, true)
                    }
                    _ => channel.broke(&self.shared.wire, index, cause),
                }
                self.review();
            }
            _ => {}
        }
    }

    pub(super) fn judge_damage(&mut self, rail: &str) {
        self.warn_of_damage(rail);
        if self.state.inbound.fruitless_reports > MAX_FRUITLESS_REPORTS {
            self.give_up(format!(
                "data from rank {} keeps reaching rank {} damaged over {rail}, after \
                 {MAX_FRUITLESS_REPORTS} tries. Check the hardware, or exclude that transport",
                self.peer, self.shared.rank
            ));
        }
    }

    pub(super) fn warn_of_damage(&self, rail: &str) {
        let text = format!(
            "rank {} received damaged data from rank {} over {rail}, and asks for it again. \
             Check the hardware",
            self.shared.rank, self.peer
        );
        self.shared.notices.queue(&format!("damage-{rail}"), text);
    }

    /// Reports the peer as failed, and ends every transfer with it.
    #[cold]
    pub fn give_up(&mut self, cause: String) {
        let (state, deferred) = (&mut *self.state, &mut self.shared.deferred);
        let links = match mem::take(&mut state.phase) {
            Phase::Open(channel) => Some(channel.links),
            failed @ Phase::Failed(_) => return state.phase = failed,
            _ => None,
        };
        (links.iter().flat_map(|it| &it.all)).for_each(|link| link.module.fence(link.endpoint));
        (state.phase, state.fast_path, state.is_backlogged) = (Phase::Failed(links), None, false);
        state.control.clear();
        deferred.report(Event::Failed(self.peer, cause));
        deferred.add(self.peer, Work::Abort);
    }

    /// Makes the modules forget a peer that has been given up.
    pub(super) fn remove_from_modules(&mut self) {
        if let Phase::Failed(Some(links)) = &self.state.phase {
            (links.all.iter()).for_each(|link| link.module.remove_peer(link.endpoint));
        }
    }
}
