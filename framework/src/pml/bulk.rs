//! The chunks of a large message, which need no order and may take any link.

use super::Core;
use super::chores::{Chore, Ticket};
use super::frame::{self, IN_PLACE, Kind, WANTS_ANSWER, chunk_parts, chunk_word, halves};
use super::partner::{Control, Partner};
use super::transfer::{Chunks, Incoming};
use crate::bml::Flight;
use crate::loader::{Outcome, Payload};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;
use trunkline_plugin_sdk::Header;

/// More loans would only make control frames wait behind them.
const MAX_LOANS: u32 = 2;
/// On a single link, a receipt per this many bytes bounds what a failure repeats.
const RECEIPT_INTERVAL: usize = 8 << 20;

impl Core {
    /// Takes a receiver's request for the rest of a message.
    pub(super) fn clear(&mut self, partner: &mut Partner, header: Header, payload: &[u8]) {
        let (send, stamp) = halves(header.high);
        let outgoing = self
            .sends
            .get_mut(send as usize)
            .filter(|it| it.envelope.peer == partner.index);
        let (Some(outgoing), Ok(end)) = (outgoing, payload.try_into().map(u64::from_le_bytes))
        else {
            return;
        };
        let Some(start) = &outgoing.start else { return };
        let unsent = start.eager..(end as usize).min(start.total);
        outgoing.chunks = Some(Chunks {
            receive: frame::slot(header),
            stamp,
            unsent,
            again: VecDeque::new(),
            queued: true,
        });
        partner.cleared.push_back(send);
        self.list_sending(partner);
    }

    /// Puts chunks that did not arrive back in line, if their send still needs them.
    #[inline]
    pub(super) fn requeue_lost(&mut self, partner: &mut Partner) {
        let Some(channel) = &mut partner.channel else {
            return;
        };
        while let Some(flight) = channel.lost.pop() {
            let outgoing = self
                .sends
                .get_mut(flight.send as usize)
                .filter(|it| it.envelope.peer == partner.index);
            let chunks = outgoing.and_then(|outgoing| outgoing.chunks.as_mut());
            if let Some(chunks) = chunks.filter(|chunks| chunks.stamp == flight.stamp) {
                chunks.again.push_back(flight.range);
                if !std::mem::replace(&mut chunks.queued, true) {
                    partner.cleared.push_front(flight.send);
                }
            }
        }
    }

    /// Sends the chunks of cleared messages. Returns whether all have gone.
    pub(super) fn push_chunks(&mut self, partner: &mut Partner) -> bool {
        while let Some(&send) = partner.cleared.front() {
            let outgoing = &mut self.sends[send as usize];
            let Some(chunks) = &mut outgoing.chunks else {
                return true;
            };
            let part = chunks.next().clone();
            if part.is_empty() {
                chunks.queued = false;
                partner.cleared.pop_front();
                // Where nothing can be lost, sent is as good as received.
                outgoing.awaited = partner
                    .channel
                    .as_ref()
                    .is_some_and(|channel| channel.keeps());
                self.settle_send(send);
                continue;
            }
            let Some(len) = self.push_chunk(partner, send, part) else {
                return false;
            };
            let Some(chunks) = &mut self.sends[send as usize].chunks else {
                return true;
            };
            chunks.next().start += len;
        }
        true
    }

    /// Offers the start of `part` to a link, and returns how much it took.
    fn push_chunk(
        &mut self,
        partner: &mut Partner,
        send: u32,
        part: Range<usize>,
    ) -> Option<usize> {
        let (outgoing, channel) = (&mut self.sends[send as usize], partner.channel.as_mut()?);
        let chunks = outgoing.chunks.as_ref()?;
        let keeps = channel.keeps();
        let striped = keeps && channel.path.chosen().count() > 1;
        let now = if keeps {
            self.wire.surroundings.now()
        } else {
            Duration::ZERO
        };
        let mut len = part.len().min(channel.max_payload(&self.wire));
        let index = if striped {
            channel.path.connect_chosen();
            channel.path.link_for_chunk(len, part.len(), now)?
        } else {
            channel
                .path
                .chosen()
                .find(|&(index, _)| index == channel.path.primary)?
                .0
        };
        // A striped chunk may be overtaken by a copy, so no module may hold on to either buffer.
        let confirmed_alone = striped || self.wire.checked;
        let link = &channel.path.links[index];
        let lent =
            !confirmed_alone && link.module.lends() && outgoing.buffer.as_contiguous().is_some();
        if lent {
            len = part.len().min((link.figures.max_send as usize).max(len));
        }
        let range = part.start..part.start + len;
        let milestone = keeps
            && range.start / RECEIPT_INTERVAL != range.end / RECEIPT_INTERVAL
            && range.end < part.end;
        let flags = match (confirmed_alone, milestone) {
            (true, _) => WANTS_ANSWER,
            (false, true) => WANTS_ANSWER | IN_PLACE,
            (false, false) => IN_PLACE,
        };
        let header = Kind::Chunk.header(chunks.receive, chunk_word(index, range.start));
        let header = frame::stamped(header, flags, chunks.stamp);
        // SAFETY: the sender keeps the buffer readable until its request ends.
        let taken = match unsafe { Payload::of(&outgoing.buffer, range.start, len) } {
            _ if lent && partner.loans >= MAX_LOANS => false,
            Payload::Bytes(bytes) if lent => {
                let token = Ticket::Loan(send).token();
                // SAFETY: the request does not end while it has loans.
                let outcome = unsafe { link.module.lend(link.endpoint, header, bytes, token) };
                if matches!(outcome, Outcome::Pending) {
                    outgoing.loans += 1;
                    partner.loans += 1;
                    self.pending.push_back((link.module.index, token));
                }
                channel.record(&self.wire, index, outcome)
            }
            payload => channel.send_loose(&mut self.wire, index, header, payload),
        };
        if taken && keeps {
            let flight = Flight {
                send,
                stamp: chunks.stamp,
                range,
                sent_at: now,
                reports_seen: partner.inbound.seen,
                confirmed_alone,
                wants_receipt: flags & WANTS_ANSWER != 0,
                copied: false,
            };
            channel.path.links[index].meter.launch(flight);
        }
        partner.timed |= striped;
        taken.then_some(len)
    }

    /// Takes the receiver's confirmation of a chunk.
    pub(super) fn take_receipt(&mut self, partner: &mut Partner, header: Header, payload: &[u8]) {
        let (index, offset) = chunk_parts(header.high);
        let (Some(channel), Ok(stamp)) = (
            &mut partner.channel,
            payload.try_into().map(u64::from_le_bytes),
        ) else {
            return;
        };
        if let Some(link) = channel.path.links.get_mut(index) {
            link.meter.confirm(
                stamp as u32,
                offset,
                self.wire.surroundings.now(),
                &mut channel.lost,
            );
            self.list_sending(partner);
        }
    }

    /// Gives up on the unconfirmed chunks that were sent before a damage report.
    pub(super) fn take_resend(&mut self, partner: &mut Partner, report: u32) {
        if let Some(channel) = &mut partner.channel {
            for link in &mut channel.path.links {
                link.meter.abandon(report, &mut channel.lost);
            }
            self.list_sending(partner);
        }
    }

    /// The receive that wants a chunk, and the chunk's range. Copies that come late find none.
    fn chunk_target(
        &mut self,
        peer: u32,
        header: Header,
        len: usize,
    ) -> Option<(&mut Incoming, Range<usize>)> {
        let incoming = self.receives.get_mut(frame::slot(header) as usize)?;
        let (_, offset) = chunk_parts(header.high);
        let range = offset..offset.checked_add(len)?;
        let wanted = incoming.stamp == frame::sequence(header)
            && incoming.peer == peer
            && !incoming.missing.is_empty()
            && range.end <= incoming.missing.tail.end;
        wanted.then_some((incoming, range))
    }

    /// Copies a chunk into its receive.
    pub(super) fn take_chunk(&mut self, partner: &mut Partner, header: Header, payload: &[u8]) {
        if let Some((incoming, range)) = self.chunk_target(partner.index, header, payload.len()) {
            // SAFETY: the range is within the buffer, which is writable until the request ends.
            unsafe { incoming.buffer.unpack(range.start, payload) };
        }
        self.chunk_arrived(partner, header, payload.len());
    }

    /// Where a module may write a chunk itself.
    pub(super) fn place_chunk(
        &mut self,
        partner: &mut Partner,
        header: Header,
        len: usize,
    ) -> Option<*mut u8> {
        if Kind::of(header) != Some(Kind::Chunk) || header.low & IN_PLACE == 0 || self.wire.checked
        {
            return None;
        }
        let (incoming, range) = self.chunk_target(partner.index, header, len)?;
        let place = incoming.buffer.as_contiguous()?.wrapping_add(range.start);
        partner.placements.push((self.polled, frame::slot(header)));
        Some(place)
    }

    /// Books a chunk that is in its place.
    pub(super) fn chunk_arrived(&mut self, partner: &mut Partner, header: Header, len: usize) {
        if header.low & WANTS_ANSWER != 0 {
            let word = Some(frame::sequence(header).into());
            self.queue_control(
                partner,
                Control {
                    header: Kind::Receipt.header(0, header.high),
                    word,
                },
            );
        }
        if let Some((incoming, range)) = self.chunk_target(partner.index, header, len) {
            incoming.missing.fill(range);
            partner.inbound.fruitless_reports = 0;
            if incoming.missing.is_empty() {
                self.add_chore(Chore::SettleReceive(frame::slot(header)));
            }
        }
    }
}
