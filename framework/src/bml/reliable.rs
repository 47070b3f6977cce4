//! Frames to one peer, once and in order, whichever links break or damage them.
//!
//! The sender numbers and keeps its ordered frames. After a change of link, or a report of damage,
//! it sends again from the oldest that is not acknowledged. The receiver takes only the number that
//! it expects, so copies and late frames from an old link do no harm.

use super::links::{Health, Link, Links};
use super::replay::Replay;
use super::stripe::Flight;
use crate::buffer_pool::{BufferPool, WORTH_TRIMMING};
use crate::env::Clock;
use crate::frame::{self, CHECKSUM_LEN, Kind, SEQUENCED, WANTS_ANSWER, halves, pair};
use crate::loader::{Outcome, Payload};
use std::sync::Arc;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{self, Bytes, SEND_MORE, Status};
use trunkline_plugin_sdk::{Error, Header};

/// How often a damage report, or a request for an acknowledgement, is repeated until it is answered.
const REPEAT: Duration = Duration::from_millis(20);

/// The choices that parameters make.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    /// The policy `csum`: every frame and every RDMA read carries a checksum.
    pub checked: bool,
    /// Whether a receiver may take a message in chunks that it could read by RDMA, if that is faster.
    pub compares_rdma: bool,
    /// How many ranks take turns on a processor, which stretches the times that are compared.
    pub ranks_per_processor: u32,
    /// How many bytes each peer may send before this process grants more.
    pub window: u32,
    /// How long a peer may have no working link before it is given up.
    pub reconnect_timeout: Duration,
    /// The job goes on when a rank dies, so only the launcher may say why a peer is out of reach.
    pub survives_deaths: bool,
}

/// What all channels share.
pub(super) struct Wire {
    pub clock: Arc<dyn Clock>,
    pub settings: Settings,
    /// Some module may be holding frames back until it is flushed.
    pub needs_flush: bool,
    /// Where scattered data is packed for a module that cannot do that itself.
    pub scratch: Vec<u8>,
    /// The blocks for the copies of unacknowledged frames.
    pub pool: BufferPool,
}

/// The receiving half, which exists before the peer's address is known.
#[derive(Default)]
pub(super) struct Inbound {
    /// The next sequence number.
    pub expected: u32,
    /// An acknowledgement must go out.
    pub ack_due: bool,
    /// Damage came after the latest report was made.
    damaged: bool,
    /// Damage came after the latest repetition of that report.
    damaged_lately: bool,
    /// The number of our latest damage report, and of the latest that the peer has answered.
    reported: u32,
    answered: u32,
    /// The number of the peer's latest damage report.
    pub seen: u32,
    /// The latest report of ours for which a `Resend` is queued.
    marked: u32,
    /// Reports made since anything new arrived whole.
    pub fruitless_reports: u32,
}

impl Inbound {
    /// Whether a frame is to be taken: it has no number, or the one that is expected.
    #[inline]
    pub fn accepts(&mut self, header: Header) -> bool {
        if header.low & SEQUENCED != 0 {
            if frame::sequence(header) != self.expected {
                return false;
            }
            (self.expected, self.fruitless_reports) = (self.expected.wrapping_add(1), 0);
        }
        true
    }

    pub fn note_damage(&mut self) {
        (self.damaged, self.damaged_lately) = (true, true);
        self.report_damage();
    }

    /// Keeps one report under way at a time, since each makes the peer resend everything.
    fn report_damage(&mut self) {
        if self.damaged && self.reported == self.answered {
            (self.damaged, self.ack_due) = (false, true);
            self.reported += 1;
            self.fruitless_reports += 1;
        }
    }

    /// Takes an acknowledgement's damage reports. Returns whether the peer has made a new one.
    pub fn take_reports(&mut self, header: Header) -> bool {
        let (reported, seen) = halves(header.high);
        self.ack_due |= header.low & WANTS_ANSWER != 0;
        self.answered = self.answered.max(seen);
        self.report_damage();
        let fresh = reported > self.seen;
        self.seen = self.seen.max(reported);
        fresh
    }

    /// The number of a damage report that has no `Resend` yet.
    #[inline]
    pub fn take_unmarked_report(&mut self) -> Option<u32> {
        (std::mem::replace(&mut self.marked, self.reported) != self.reported)
            .then_some(self.reported)
    }

    fn awaits_answer(&self) -> bool {
        self.reported != self.answered
    }
}

/// The sending half.
pub(super) struct Channel {
    pub links: Links,
    /// `None` while the primary link cannot fail.
    replay: Option<Replay>,
    /// Shorter payloads may take [`Self::send_inline`].
    inline_limit: usize,
    /// Chunks that must be sent again.
    pub lost: Vec<Flight>,
    /// Some link's health has changed, so the timers and the queues need a look.
    pub changed: bool,
    /// Keep asking until everything is acknowledged.
    draining: bool,
    repeat_at: Duration,
    last_question: LastQuestion,
    /// A link that broke here may have held frames that the peer's module takes for delivered. The
    /// peer finds that out only when it sends again, so it is asked for an acknowledgement.
    pub must_prompt_peer: bool,
}

/// The one request for an acknowledgement with which a channel frees its copies when it goes idle.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastQuestion {
    NotDue,
    Due,
    Asked,
}

impl Channel {
    pub fn new(links: Links, wire: &Wire) -> Self {
        let replay = wire.settings.checked.then(Replay::default);
        let mut channel = Self {
            links,
            replay,
            inline_limit: 0,
            lost: Vec::new(),
            changed: false,
            draining: false,
            repeat_at: Duration::ZERO,
            last_question: LastQuestion::NotDue,
            must_prompt_peer: false,
        };
        channel.follow_primary(wire, 0);
        channel
    }

    /// Whether frames are numbered and kept.
    #[inline]
    pub fn keeps(&self) -> bool {
        self.replay.is_some()
    }

    /// Whether frames are worth gathering into bursts.
    #[inline]
    pub fn may_hold_back(&self) -> bool {
        self.keeps() && self.links.primary().module.holds_back()
    }

    /// Whether chunks are spread over several links.
    pub fn stripes(&self) -> bool {
        self.keeps() && self.links.chosen().count() > 1
    }

    /// The largest payload of an ordered frame.
    #[inline]
    pub fn max_payload(&self, wire: &Wire) -> usize {
        self.links.max_inline
            - if wire.settings.checked {
                CHECKSUM_LEN
            } else {
                0
            }
    }

    /// Offers an ordered frame. Returns whether it was taken.
    #[inline]
    pub fn send(
        &mut self,
        wire: &mut Wire,
        header: Header,
        payload: Payload<'_>,
        flags: u32,
    ) -> bool {
        let (primary, link) = (self.links.primary, self.links.primary());
        if !link.usable() {
            return false;
        }
        let mut offer = |header, payload| {
            link.module
                .send_copy(link.endpoint, header, payload, flags, &mut wire.scratch)
        };
        let outcome = match &mut self.replay {
            None => offer(header, payload),
            Some(replay) if replay.has_unsent() => return false,
            // The copy is made after the send, while the frame travels.
            Some(replay) if matches!(payload, Payload::Bytes(_)) && !wire.settings.checked => {
                let header = replay.number(header);
                let outcome = offer(header, payload);
                if matches!(outcome, Outcome::Done) {
                    replay.keep(&mut wire.pool, header, payload, false);
                }
                outcome
            }
            Some(replay) => {
                let header = replay.number(header);
                let outcome = offer(
                    header,
                    Payload::Bytes(replay.keep(
                        &mut wire.pool,
                        header,
                        payload,
                        wire.settings.checked,
                    )),
                );
                if !matches!(outcome, Outcome::Done) {
                    replay.retract();
                }
                outcome
            }
        };
        wire.needs_flush |= flags & SEND_MORE != 0;
        self.record(wire, primary, outcome)
    }

    /// Sends a small frame that must be kept, with one call into a module that holds nothing back.
    /// `None` if something is in the way.
    #[inline(always)]
    pub fn send_inline(
        &mut self,
        wire: &mut Wire,
        header: Header,
        payload: &[u8],
    ) -> Option<Status> {
        let (link, replay) = (self.links.primary(), self.replay.as_mut()?);
        if payload.len() < self.inline_limit && !replay.has_unsent() {
            let header = replay.number(header);
            let status = (link.module).send_inline(link.endpoint, header, Bytes::new(payload), 0);
            if status == abi::OK {
                link.module.active.set(true);
                replay.keep(&mut wire.pool, header, Payload::Bytes(payload), false);
            }
            return Some(status);
        }
        None
    }

    /// Offers a frame that needs no order to one link. Returns whether it was taken.
    pub fn send_unordered(
        &mut self,
        wire: &mut Wire,
        index: usize,
        header: Header,
        payload: Payload<'_>,
    ) -> bool {
        let link = &self.links.all[index];
        let outcome = if wire.settings.checked {
            wire.scratch.clear();
            payload.append_to(&mut wire.scratch);
            let sum = frame::checksum(header, &wire.scratch);
            wire.scratch.extend_from_slice(&sum);
            link.module.send_copy(
                link.endpoint,
                header,
                Payload::Bytes(&wire.scratch),
                0,
                &mut Vec::new(),
            )
        } else {
            link.module
                .send_copy(link.endpoint, header, payload, 0, &mut wire.scratch)
        };
        self.record(wire, index, outcome)
    }

    /// Books what a link did with a frame. Returns whether it took it.
    #[inline]
    pub fn record(&mut self, wire: &Wire, index: usize, outcome: Outcome) -> bool {
        let link = &mut self.links.all[index];
        link.module.active.set(true);
        let taken = matches!(outcome, Outcome::Done | Outcome::Pending);
        if link.health == Health::Untried {
            link.health = Health::Connecting;
            self.changed = true;
        }
        if let Outcome::Failed(cause) = outcome {
            self.broke(wire, index, cause);
        } else if taken && link.health != Health::Up {
            let primary = self.links.primary;
            self.links.came_up(index);
            self.follow_primary(wire, primary);
        }
        taken
    }

    /// Takes a link out of use. Whatever was on it is sent again.
    #[cold]
    pub fn broke(&mut self, wire: &Wire, index: usize, cause: Error) {
        let primary = self.links.primary;
        self.must_prompt_peer |= self.links.all[index].health != Health::Connecting;
        self.links.all[index]
            .meter
            .abandon(u32::MAX, &mut self.lost);
        self.links.broke(
            index,
            cause,
            wire.clock.now(),
            wire.settings.reconnect_timeout,
        );
        if let Some(replay) = self.replay.as_mut().filter(|_| index == primary) {
            replay.rewind();
        }
        self.follow_primary(wire, primary);
    }

    /// Sends every ordered frame again that the peer has not acknowledged.
    pub fn rewind(&mut self) {
        self.replay.iter_mut().for_each(Replay::rewind);
    }

    fn follow_primary(&mut self, wire: &Wire, former: usize) {
        self.changed = true;
        let link = self.links.all.get(self.links.primary);
        if link.is_some_and(|link| link.module.can_fail()) {
            self.replay.get_or_insert_default();
        }
        let is_direct = |link: &&Link| link.health == Health::Up && !link.module.holds_back();
        self.inline_limit = match link.filter(is_direct).filter(|_| !wire.settings.checked) {
            Some(link) => self.links.max_inline.min(link.figures.eager_limit as usize),
            None => 0,
        };
        if let Some(replay) = self
            .replay
            .as_mut()
            .filter(|_| self.links.primary != former)
        {
            replay.rewind();
        }
    }

    pub fn acknowledge(&mut self, wire: &mut Wire, next: u32) {
        if let Some(replay) = &mut self.replay {
            replay.acknowledge(&mut wire.pool, next);
        }
    }

    /// The memory that the copies of its frames take.
    pub fn replay_bytes(&self) -> usize {
        self.replay.as_ref().map_or(0, Replay::bytes)
    }

    /// Gives back the memory of a channel that `is_idle`, or has its peer asked for the
    /// acknowledgement that this needs. Returns whether a later call may have more to do.
    pub fn trim(&mut self, inbound: &mut Inbound, is_idle: bool) -> bool {
        if is_idle {
            self.lost.shrink_to_fit();
            self.links
                .all
                .iter_mut()
                .for_each(|link| link.meter.shrink());
            self.replay.iter_mut().for_each(Replay::shrink);
        } else {
            self.last_question = LastQuestion::NotDue;
        }
        let may_ask = self.replay_bytes() >= WORTH_TRIMMING
            && self.last_question == LastQuestion::NotDue
            && self.links.primary().health == Health::Up;
        if may_ask && is_idle {
            (self.last_question, inbound.ack_due) = (LastQuestion::Due, true);
        }
        may_ask
    }

    /// Whether it works, and has nothing to repeat or to ask.
    pub fn is_settled(&self) -> bool {
        !self.draining && self.lost.is_empty() && self.links.primary().usable()
    }

    /// Whether every frame is acknowledged. If not, the peer is asked until it is.
    pub fn drain(&mut self) -> bool {
        self.draining = self
            .replay
            .as_ref()
            .is_some_and(|replay| !replay.is_empty());
        !self.draining
    }

    /// Sends an acknowledgement if one is due, then the frames to be replayed. Returns whether
    /// that is all done.
    #[inline]
    pub fn resend(&mut self, wire: &mut Wire, inbound: &mut Inbound) -> bool {
        if inbound.ack_due && self.links.primary().usable() {
            inbound.ack_due = !self.send_ack(wire, self.links.primary, inbound);
        }
        while let Some((header, payload)) = self.replay.as_ref().and_then(Replay::next_unsent) {
            let (primary, link) = (self.links.primary, self.links.primary());
            if !link.usable() {
                return false;
            }
            wire.needs_flush = true;
            let outcome = link.module.send_copy(
                link.endpoint,
                header,
                Payload::Bytes(payload),
                SEND_MORE,
                &mut wire.scratch,
            );
            if matches!(outcome, Outcome::Done) {
                self.replay.iter_mut().for_each(Replay::advance);
            }
            if !self.record(wire, primary, outcome) {
                return false;
            }
        }

        !inbound.ack_due
    }

    fn send_ack(&mut self, wire: &mut Wire, index: usize, inbound: &Inbound) -> bool {
        let is_last = self.last_question == LastQuestion::Due;
        let asking = self.draining || inbound.awaits_answer() || is_last || self.must_prompt_peer;
        let header = Kind::Ack.header(0, pair(inbound.reported, inbound.seen));
        let header = frame::stamped(
            header,
            if asking { WANTS_ANSWER } else { 0 },
            inbound.expected,
        );
        let is_taken = self.send_unordered(wire, index, header, Payload::Bytes(&[]));
        self.must_prompt_peer &= !is_taken;
        if is_taken && is_last {
            self.last_question = LastQuestion::Asked;
        }
        is_taken
    }

    /// Tries the links that are connecting and repeats unanswered questions. Returns when to look
    /// again; `Duration::MAX` if only an event can change anything.
    pub fn tick(
        &mut self,
        wire: &mut Wire,
        inbound: &mut Inbound,
        now: Duration,
    ) -> Option<Duration> {
        let mut next = self.links.tick(now);
        let mut also = |time: Duration| next = Some(next.map_or(time, |other| other.min(time)));
        for index in 0..self.links.all.len() {
            let link = &self.links.all[index];
            let needed = index == self.links.primary
                && link.health == Health::Untried
                && self.links.all.iter().any(|link| !link.usable());
            if link.health == Health::Connecting || needed {
                // After a failure or a success the timers differ, so look again at once.
                self.send_ack(wire, index, inbound);
                also(if self.links.all[index].health == Health::Connecting {
                    Duration::MAX
                } else {
                    now
                });
            }
        }
        inbound.ack_due |= self.must_prompt_peer && self.links.primary().health == Health::Up;
        if self.draining || inbound.awaits_answer() {
            if now >= self.repeat_at {
                inbound.ack_due = true;
                self.repeat_at = now + REPEAT;
                // An answer that is damaged again counts against the link, like data.
                inbound.fruitless_reports += u32::from(std::mem::take(&mut inbound.damaged_lately));
            }
            also(self.repeat_at);
        }
        if self.links.rescue_stragglers(now, &mut self.lost) {
            also(now + Duration::from_millis(1));
        }
        next
    }
}
