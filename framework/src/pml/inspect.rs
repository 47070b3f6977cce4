//! The protocol's state, as a snapshot shows it.

use super::frame::halves;
use super::requests::Phase;
use super::transfer::{Incoming, Outgoing};
use super::{Envelope, Ob1, Pattern, RANK_BITS, RequestId};
use crate::watchdog::label_of;
use std::collections::BTreeMap;
use trunkline_bootstrap::snapshot::{Account, Direction, NearMiss, Transfer};

/// How many near misses a snapshot has at most.
const NEAR_MISSES: usize = 3;

/// A send or receive that has not ended, before its names are looked up.
#[derive(Clone, Copy)]
pub(crate) struct Pending {
    pub direction: Direction,
    /// This process's context, with the lane; `None` if that is not known any more.
    pub(super) context: Option<u32>,
    pub(super) peer: Option<u32>,
    pub(super) tag: Option<i32>,
    pub(super) bytes: Option<usize>,
    pub(super) matched: bool,
}

impl Pending {
    pub(super) fn send(envelope: Envelope, bytes: usize) -> Self {
        Self {
            direction: Direction::Send,
            context: Some(envelope.home),
            peer: Some(envelope.peer),
            tag: Some(envelope.tag),
            bytes: Some(bytes),
            matched: false,
        }
    }

    fn of_outgoing(outgoing: &Outgoing) -> Self {
        Self {
            matched: outgoing.chunks.is_some(),
            ..Self::send(outgoing.envelope, outgoing.buffer.len())
        }
    }

    fn of_incoming(incoming: &Incoming) -> Self {
        Self {
            direction: Direction::Receive,
            context: None,
            peer: Some(incoming.peer),
            tag: Some(incoming.status.tag),
            bytes: Some(incoming.start.total),
            matched: true,
        }
    }

    fn is_internal(&self) -> bool {
        let is_hidden = |context| label_of(context).is_none_or(|label| label.is_internal());
        (self.context).is_some_and(|context| context % 2 == 1 || is_hidden(context / 2))
    }

    /// A window always has such a receive posted.
    fn is_routine(&self) -> bool {
        self.peer.is_none() && self.is_internal()
    }

    /// Whether `message` differs from what this accepts in its source, tag and communicator.
    fn differences(&self, message: &Self) -> [bool; 3] {
        [
            self.peer.is_some() && self.peer != message.peer,
            self.tag.is_some() && self.tag != message.tag,
            self.context != message.context,
        ]
    }
}

impl Ob1 {
    /// A receive that waits for `pattern`.
    pub fn awaiting(&self, pattern: Pattern) -> Pending {
        let sender = self.core.matcher.senders(pattern).first();
        Pending {
            direction: Direction::Receive,
            context: Some(pattern.context),
            peer: pattern.source().and(sender).map(|peer| peer.0),
            tag: Some(halves(pattern.key).1 as i32).filter(|&tag| tag >= 0),
            bytes: None,
            matched: false,
        }
    }

    /// The blocking receive that has no request.
    pub fn direct_receive(&self) -> Option<Pending> {
        Some(self.awaiting(self.core.direct.pattern()?))
    }

    /// What a request is doing, unless it has ended or is a direct copy.
    pub fn request(&self, id: RequestId) -> Option<Pending> {
        let core = &self.core;
        match core.requests.phase(id) {
            Phase::Posted(pattern) => Some(self.awaiting(pattern)),
            Phase::Sending(send) => core.sends.get(send as usize).map(Pending::of_outgoing),
            Phase::Moving if self.cm.is_some() => self.cm.as_ref()?.operation(id),
            Phase::Moving => (core.receives.iter())
                .find(|(_, incoming)| incoming.request == id)
                .map(|(_, incoming)| Pending::of_incoming(incoming)),
            Phase::Free | Phase::Done => None,
        }
    }

    /// Every send and receive that has not ended.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        let core = &self.core;
        let posted = core.requests.posted();
        (posted.map(|(_, pattern)| self.awaiting(pattern)))
            .chain(self.direct_receive())
            .chain(core.sends.iter().map(|(_, it)| Pending::of_outgoing(it)))
            .chain(core.receives.iter().map(|(_, it)| Pending::of_incoming(it)))
            .chain(self.cm.iter().flat_map(|cm| cm.operations()))
            .filter(|pending| !pending.is_routine())
    }

    /// The unmatched messages of the program's that differ least from what `awaited` accepts.
    pub fn near_misses(&mut self, awaited: &[Pending]) -> Vec<NearMiss> {
        let is_receive =
            |it: &&Pending| it.direction != Direction::Send && !it.matched && !it.is_internal();
        let receives: Vec<_> = awaited.iter().filter(is_receive).collect();
        let distance = |differs: &[bool; 3]| differs.iter().filter(|&&differs| differs).count();
        let mut nearest: Vec<(Pending, [bool; 3])> = Vec::new();
        for (_, arrival) in self.core.arrivals.all.iter().filter(|(_, it)| !it.claimed) {
            let message = Pending {
                direction: Direction::Receive,
                context: Some(arrival.context),
                peer: Some(arrival.peer),
                tag: Some(halves(arrival.key).1 as i32),
                bytes: Some(arrival.total()),
                matched: false,
            };
            let differs = receives.iter().map(|it| it.differences(&message));
            let Some(differs) = differs.min_by_key(distance) else {
                break;
            };
            let place = nearest.partition_point(|(_, it)| distance(it) <= distance(&differs));
            if place < NEAR_MISSES && (1..3).contains(&distance(&differs)) && !message.is_internal()
            {
                nearest.insert(place, (message, differs));
                nearest.truncate(NEAR_MISSES);
            }
        }
        let describe = |(message, differs)| NearMiss {
            message: self.describe(message),
            differs,
        };
        nearest.into_iter().map(describe).collect()
    }

    /// Looks up the names in `pending`.
    pub fn describe(&mut self, pending: Pending) -> Transfer {
        let transport = pending
            .peer
            .and_then(|peer| Some(self.path(peer).ok()?.primary().module.label()));
        let label = pending.context.and_then(|context| label_of(context / 2));
        Transfer {
            transport: transport.unwrap_or_default(),
            direction: pending.direction,
            peer: pending.peer.map(|peer| self.id_of(peer)),
            tag: pending.tag,
            communicator: label.map(|label| label.communicator()),
            internal: pending.is_internal(),
            bytes: pending.bytes,
            matched: pending.matched,
        }
    }

    /// Every ordered frame costs its sender credit, and its receiver books as much. So none is on
    /// its way if the accounts of all processes add up to nothing.
    pub fn accounts(&mut self) -> Vec<Account> {
        let guests = self.core.guests.ids().map(|id| (id >> RANK_BITS, 0));
        let mut accounts: BTreeMap<_, i64> = guests.collect();
        let balances = self.partners.all().map(|it| (it.index, it.balance()));
        for (peer, balance) in balances.collect::<Vec<_>>() {
            // A process that is ending keeps the partners of guests that it has dismissed.
            if peer >= self.partners.job_size() && !self.is_guest(peer) {
                continue;
            }
            let account = accounts.entry(self.id_of(peer) >> RANK_BITS).or_default();
            *account = account.wrapping_add(balance);
        }
        let account = |(job, balance)| Account { job, balance };
        accounts.into_iter().map(account).collect()
    }

    /// Whether a request could end without another ordered frame. Under cm only the fabric knows.
    pub fn is_moving(&mut self) -> bool {
        let core = &self.core;
        let is_sending = |(_, it): (_, &Outgoing)| it.queued || it.chunks.is_some() || it.loans > 0;
        self.cm.is_some()
            || core.agenda.due
            || !(core.receives.is_empty() && core.direct_copies.is_empty())
            || !core.pending.is_empty()
            || core.sends.iter().any(is_sending)
            || core.guests.is_anyone_leaving()
            || (self.partners.all().flat_map(|partner| &partner.channel))
                .any(|channel| !channel.is_settled())
    }

    /// Changes whenever a module has an event, or a layer above takes a step.
    pub fn events(&self) -> u32 {
        self.core.agenda.events
    }
}
