//! Receives and probes, and the frames that match them.

use super::arrival::Arrival;
use super::chores::Chore;
use super::frame::{self, Kind, SEQUENCED, Start, pair};
use super::partner::{Assembly, Control, Partner};
use super::rdma::Registrations;
use super::requests::Phase;
use super::transfer::{Incoming, Missing};
use super::{Core, Ob1, Pattern, RequestId, Status};
use std::slice;
use trunkline_copier::copy_short;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::Header;

/// Copies a whole message into a buffer, as far as it fits.
///
/// # Safety
/// The buffer must be writable.
#[inline(always)]
unsafe fn store(buffer: &Buffer, key: u64, message: &[u8]) -> Status {
    let status = Status::received(key, message.len(), buffer.len());
    let data = &message[..status.bytes];
    // SAFETY: the caller vouches for the buffer, and `data` fits.
    unsafe {
        match buffer.as_contiguous() {
            Some(base) if (8..=16).contains(&data.len()) => {
                copy_short(slice::from_raw_parts_mut(base, data.len()), data)
            }
            _ => buffer.unpack(0, data),
        }
    }
    status
}

impl Ob1 {
    /// Starts a receive.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    #[inline]
    pub unsafe fn receive(&mut self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        if self.cm.is_some() {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.cm_receive(pattern, buffer) };
        }
        if let Some(arrival) = self.core.matcher.take_message(pattern) {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.receive_arrival(arrival, buffer) };
        }
        let core = &mut self.core;
        if !core.failures.is_empty()
            && let Some(peer) = core.failed_among(core.matcher.senders(pattern))
        {
            return core.requests.finished(Status::failed(peer));
        }
        let request = core.requests.start(Phase::Posted(pattern), buffer);
        core.matcher.post_receive(pattern, request);
        request
    }

    /// Receives a message that has left the queue.
    ///
    /// # Safety
    /// As for [`Self::receive`].
    pub unsafe fn receive_arrival(&mut self, id: u32, buffer: &Buffer) -> RequestId {
        let core = &mut self.core;
        let Arrival {
            peer,
            key,
            data,
            start,
            ..
        } = core.arrivals.remove(id);
        core.budget.moved = true;
        let request = match start {
            // SAFETY: the caller vouches for the buffer.
            None => core.requests.finished(unsafe { store(buffer, key, &data) }),
            Some((start, sequenced)) => {
                let partner = self.partners.get(peer);
                let request = core.requests.start(Phase::Moving, buffer);
                let receive = core.begin_incoming(partner, request, key, start, sequenced);
                if partner.assembly == Assembly::Arrival(id) {
                    partner.assembly = Assembly::Receive(receive);
                }
                core.take_eager_bytes(partner, receive, &data);
                request
            }
        };
        core.arrivals.recycle(data);
        self.stir();
        self.work();
        request
    }

    /// Describes the oldest message that a pattern accepts, and takes it out of the queue if `claim`.
    /// If its sender has failed instead, the status says so and names no message.
    pub fn probe(&mut self, pattern: Pattern, claim: bool) -> Option<(Option<u32>, Status)> {
        if self.cm.is_some() {
            return self.cm_probe(pattern, claim);
        }
        let core = &mut self.core;
        let found = if claim {
            core.matcher.take_message(pattern)
        } else {
            core.matcher.peek_message(pattern)
        };
        let Some(id) = found else {
            if !core.budget.starved.is_empty() {
                core.wants.note_probe(pattern);
            }
            return core
                .failed_among(core.matcher.senders(pattern))
                .map(|peer| (None, Status::failed(peer)));
        };
        let arrival = &mut core.arrivals.all[id as usize];
        arrival.claimed = claim;
        Some((
            Some(id),
            Status::received(arrival.key, arrival.total(), usize::MAX),
        ))
    }

    pub(super) fn discard_arrival(&mut self, id: u32) {
        let partner = self.partners.get(self.core.arrivals.all[id as usize].peer);
        self.core.discard_arrival(partner, id);
    }
}

impl Core {
    /// Matches a whole message. Returns whether the direct receive took it.
    #[inline(always)]
    pub(super) fn take_eager(&mut self, peer: u32, header: Header, payload: &[u8]) -> bool {
        if let Some(buffer) = self.direct.claim(header) {
            // SAFETY: the waiting caller keeps the buffer in place and writable.
            self.direct.status = unsafe { store(&*buffer, header.high, payload) };
            self.budget.moved = true;
            return true;
        }
        self.match_eager(peer, header, payload);
        false
    }

    #[inline(never)]
    fn match_eager(&mut self, peer: u32, header: Header, payload: &[u8]) {
        let (context, key) = (frame::slot(header), header.high);
        if !self.matcher.knows(context) {
            return;
        }
        if let Some(request) = self.matcher.take_receive(context, key) {
            // SAFETY: the receiver keeps the buffer writable until its request ends.
            let status = unsafe { store(&self.requests.slot(request).buffer, key, payload) };
            self.requests.complete(request, status);
            self.budget.moved = true;
        } else {
            let mut data = self.arrivals.buffer(payload.len());
            data.extend_from_slice(payload);
            let id = self.arrivals.insert(Arrival {
                peer,
                context,
                key,
                data,
                start: None,
                claimed: false,
            });
            self.matcher.keep_message(context, key, id);
        }
    }

    /// Matches an announcement.
    pub(super) fn take_start(&mut self, partner: &mut Partner, header: Header, payload: &[u8]) {
        let (context, key, sequenced) = (
            frame::slot(header),
            header.high,
            header.low & SEQUENCED != 0,
        );
        partner.assembly = Assembly::Nowhere;
        let Some(start) = Start::decode(payload).filter(|_| self.matcher.knows(context)) else {
            return;
        };
        let has_eager = start.eager > 0;
        let request = match self.direct.claim(header) {
            Some(buffer) => {
                // SAFETY: the waiting caller keeps the buffer in place.
                self.direct.request = self.requests.start(Phase::Moving, unsafe { &*buffer });
                Some(self.direct.request)
            }
            None => self.matcher.take_receive(context, key),
        };
        let assembly = if let Some(request) = request {
            self.budget.moved = true;
            let receive = self.begin_incoming(partner, request, key, start, sequenced);
            self.take_eager_bytes(partner, receive, &[]);
            Assembly::Receive(receive)
        } else {
            let (peer, data) = (partner.index, self.arrivals.buffer(start.eager));
            let start = Some((start, sequenced));
            let id = self.arrivals.insert(Arrival {
                peer,
                context,
                key,
                data,
                start,
                claimed: false,
            });
            self.matcher.keep_message(context, key, id);
            Assembly::Arrival(id)
        };
        if has_eager {
            partner.assembly = assembly;
        }
    }

    /// Takes the next unsolicited bytes of the peer's latest message.
    pub(super) fn take_more(&mut self, partner: &mut Partner, payload: &[u8]) {
        match partner.assembly {
            Assembly::Nowhere => {}
            Assembly::Receive(receive) => self.take_eager_bytes(partner, receive, payload),
            Assembly::Arrival(id) => {
                let Arrival { data, start, .. } = &mut self.arrivals.all[id as usize];
                let left = start
                    .as_ref()
                    .map_or(0, |(start, _)| start.eager - data.len());
                data.extend_from_slice(&payload[..payload.len().min(left)]);
                if payload.len() >= left {
                    partner.assembly = Assembly::Nowhere;
                }
            }
        }
    }

    /// Drops a message whose sender withdraws it, unless it has been matched.
    pub(super) fn take_cancel(&mut self, partner: &mut Partner, send: u32) {
        if let Some(id) = self.arrivals.announced(partner.index, send) {
            let context = self.arrivals.all[id as usize].context;
            self.matcher.withdraw_message(context, id);
            self.discard_arrival(partner, id);
            self.queue_control(
                partner,
                Control::bare(Kind::Cancelled.header(0, send.into())),
            );
        }
    }

    fn discard_arrival(&mut self, partner: &mut Partner, id: u32) {
        self.arrivals.remove(id);
        if partner.assembly == Assembly::Arrival(id) {
            partner.assembly = Assembly::Nowhere;
        }
    }

    /// Starts to move a matched message. The caller then passes the bytes that have come.
    fn begin_incoming(
        &mut self,
        partner: &mut Partner,
        request: RequestId,
        key: u64,
        start: Start,
        sequenced: bool,
    ) -> u32 {
        let slot = self.requests.slot(request);
        slot.phase = Phase::Moving;
        let buffer = slot.buffer.clone();
        let status = Status::received(key, start.total, buffer.len());
        let rest = start.eager..status.bytes.max(start.eager);
        let readable =
            !start.keys.is_empty() && buffer.as_contiguous().is_some() && status.fault.is_none();
        let (has_rest, answerable) = (!rest.is_empty(), start.send.is_some());
        self.next_stamp = self.next_stamp.wrapping_add(1);
        let receive = self.receives.insert(Incoming {
            request,
            peer: partner.index,
            buffer,
            stamp: self.next_stamp,
            start,
            owes_done: answerable && (sequenced || !has_rest),
            eager_received: 0,
            missing: Missing::all(rest),
            reads: u32::from(has_rest && readable),
            read_failed: false,
            registrations: Registrations::default(),
            status,
        }) as u32;
        if has_rest && readable {
            self.add_chore(Chore::Fetch(receive));
        } else if has_rest {
            self.ask_for_chunks(partner, receive);
        }
        if partner.failed {
            self.add_chore(Chore::SettleReceive(receive));
        }
        receive
    }

    pub(super) fn ask_for_chunks(&mut self, partner: &mut Partner, receive: u32) {
        let Incoming {
            start,
            stamp,
            missing,
            ..
        } = &self.receives[receive as usize];
        let header = Kind::Clear.header(receive, pair(start.send.unwrap_or_default(), *stamp));
        self.queue_control(
            partner,
            Control {
                header,
                word: Some(missing.tail.end as u64),
            },
        );
    }

    fn take_eager_bytes(&mut self, partner: &mut Partner, receive: u32, bytes: &[u8]) {
        let incoming = &mut self.receives[receive as usize];
        let offset = incoming.eager_received;
        incoming.eager_received = (offset + bytes.len()).min(incoming.start.eager);
        let fitting = incoming
            .eager_received
            .min(incoming.status.bytes)
            .saturating_sub(offset);
        if fitting > 0 {
            // SAFETY: the range is within the buffer, which is writable until the request ends.
            unsafe { incoming.buffer.unpack(offset, &bytes[..fitting]) };
        }
        if incoming.eager_received == incoming.start.eager {
            if partner.assembly == Assembly::Receive(receive) {
                partner.assembly = Assembly::Nowhere;
            }
            if incoming.missing.is_empty() {
                self.add_chore(Chore::SettleReceive(receive));
            }
        }
    }

    /// Ends a receive if all its data has come, or never will.
    pub(super) fn settle_receive(&mut self, partner: &mut Partner, receive: u32) {
        let incoming = &self.receives[receive as usize];
        let whole = incoming.eager_received == incoming.start.eager && incoming.missing.is_empty();
        if incoming.reads > 0 || !(whole || partner.failed) {
            return;
        }
        // A link that was given up may be halfway through a chunk that has since come another way.
        while let Some(&(module, _)) = partner
            .placements
            .iter()
            .find(|&&(_, placed)| placed == receive)
        {
            self.fence(partner, module);
        }
        let Incoming {
            request,
            start,
            owes_done,
            status,
            ..
        } = self.receives.remove(receive as usize);
        if let Some(send) = start.send.filter(|_| owes_done && whole) {
            self.queue_control(partner, Control::bare(Kind::Done.header(0, send.into())));
        }
        let fault = if whole {
            status.fault
        } else {
            Status::failed(partner.index).fault
        };
        self.requests.complete(request, Status { fault, ..status });
    }
}
