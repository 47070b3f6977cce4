//! The sending side of bulk transfers: it cuts a buffer into chunks and stripes them over the links.
//!
//! The PML calls `start` when a CTS has come. Chunks that a broken link has lost are sent again
//! until the PML hears from the receiver and calls `end`. `Event::Sent` then says that no module
//! reads the buffer any more. Where nothing can be lost, that follows the last chunk by itself.

use super::bulk_receive::BulkTarget;
use super::deferred::{Deferred, Event, loan_token};
use super::reliable::{Channel, Wire};
use super::stripe::Flight;
use crate::frame::{self, IN_PLACE, Kind, WANTS_ANSWER, chunk_word};
use crate::loader::{Outcome, Payload};
use slab::Slab;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;
use trunkline_datatype::Buffer;

/// More loans would only make control frames wait behind them.
const MAX_LOANS: u32 = 2;
/// On a single link, a receipt per this many bytes bounds what a failure repeats.
const RECEIPT_INTERVAL: usize = 8 << 20;

struct BulkSend {
    /// The PML's number for it.
    send: u32,
    buffer: Buffer,
    target: BulkTarget,
    unsent: Range<usize>,
    /// Parts that were lost on the way. They take turns, so that none starves if losses go on.
    again: VecDeque<Range<usize>>,
    is_queued: bool,
    /// It only waits for its loans.
    has_ended: bool,
    /// Chunks that modules are sending without a copy.
    loans: u32,
}

impl BulkSend {
    /// The range whose start goes next; empty if everything has gone.
    fn next(&mut self) -> &mut Range<usize> {
        if self.again.front().is_some_and(Range::is_empty) {
            self.again.pop_front();
        }
        let again = self.again.front_mut().filter(|_| self.unsent.is_empty());
        again.unwrap_or(&mut self.unsent)
    }
}

/// The bulk sends to one peer.
#[derive(Default)]
pub(super) struct BulkSends {
    all: Slab<BulkSend>,
    /// Those with chunks to go.
    queue: VecDeque<u32>,
    loans: u32,
}

/// What sending a chunk needs.
pub(super) struct SendContext<'a> {
    pub peer: u32,
    pub channel: &'a mut Channel,
    pub wire: &'a mut Wire,
    pub deferred: &'a mut Deferred,
    /// How many damage reports have come from the peer.
    pub reports_seen: u32,
    /// Set when chunks are striped, since a slow link must then be noticed.
    pub needs_timer: &'a mut bool,
}

impl BulkSends {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// # Safety
    /// `range` must be within the buffer, which must stay readable until `Event::Sent`.
    pub unsafe fn start(
        &mut self,
        send: u32,
        buffer: Buffer,
        range: Range<usize>,
        target: BulkTarget,
    ) -> u32 {
        let id = self.all.insert(BulkSend {
            send,
            buffer,
            target,
            unsent: range,
            again: VecDeque::new(),
            is_queued: true,
            has_ended: false,
            loans: 0,
        }) as u32;
        self.queue.push_back(id);
        id
    }

    /// Sends no more of a bulk send.
    pub fn end(&mut self, id: u32, deferred: &mut Deferred) {
        let Some(bulk) = self.all.get_mut(id as usize) else {
            return;
        };
        bulk.has_ended = true;
        if std::mem::take(&mut bulk.is_queued) {
            self.queue.retain(|&queued| queued != id);
        }
        if bulk.loans == 0 {
            deferred.report(Event::Sent(self.all.remove(id as usize).send));
        }
    }

    pub fn end_all(&mut self, deferred: &mut Deferred) {
        self.queue.clear();
        let ids: Vec<_> = self.all.iter().map(|(id, _)| id as u32).collect();
        ids.into_iter().for_each(|id| self.end(id, deferred));
    }

    pub fn end_loan(&mut self, id: u32, deferred: &mut Deferred) {
        if let Some(bulk) = self.all.get_mut(id as usize) {
            bulk.loans -= 1;
            self.loans -= 1;
            if bulk.has_ended {
                self.end(id, deferred);
            }
        }
    }

    /// Puts a chunk that did not arrive back in line, if its send still needs it.
    pub fn requeue(&mut self, flight: Flight) {
        let bulk = self.all.get_mut(flight.send as usize);
        if let Some(bulk) = bulk.filter(|it| it.target.stamp == flight.stamp && !it.has_ended) {
            bulk.again.push_back(flight.range);
            if !std::mem::replace(&mut bulk.is_queued, true) {
                self.queue.push_front(flight.send);
            }
        }
    }

    #[inline]
    pub fn has_chunks(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Sends chunks until the links take no more. Returns whether all have gone.
    pub fn push(&mut self, mut context: SendContext<'_>) -> bool {
        while let Some(&id) = self.queue.front() {
            let part = self.all[id as usize].next().clone();
            if part.is_empty() {
                self.all[id as usize].is_queued = false;
                self.queue.pop_front();
                if !context.channel.keeps() {
                    self.end(id, context.deferred);
                }
            } else if let Some(len) = self.push_chunk(&mut context, id, part) {
                self.all[id as usize].next().start += len;
            } else {
                return false;
            }
        }
        true
    }

    /// Offers the start of `part` to a link, and returns how much it took.
    fn push_chunk(
        &mut self,
        context: &mut SendContext<'_>,
        id: u32,
        part: Range<usize>,
    ) -> Option<usize> {
        let (bulk, channel, wire) = (
            &mut self.all[id as usize],
            &mut *context.channel,
            &mut *context.wire,
        );
        let (keeps, striped) = (channel.keeps(), channel.stripes());
        let now = if keeps {
            wire.clock.now()
        } else {
            Duration::ZERO
        };
        let mut len = part.len().min(channel.max_payload(wire));
        let index = if striped {
            *context.needs_timer = true;
            channel.links.connect_chosen();
            channel.links.link_for_chunk(len, part.len(), now)?
        } else {
            Some(channel.links.primary).filter(|_| channel.links.primary().usable())?
        };
        // A striped chunk may be overtaken by a copy, so no module may hold on to either buffer.
        let confirmed_alone = striped || wire.settings.checked;
        let link = &channel.links.all[index];
        let lent = !confirmed_alone && link.module.lends() && bulk.buffer.as_contiguous().is_some();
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
        let BulkTarget { slot, stamp } = bulk.target;
        let header = Kind::Chunk.header(slot, chunk_word(index, range.start));
        let header = frame::stamped(header, flags, stamp);
        // SAFETY: the buffer is readable until the send is reported, and so while it is listed here.
        let taken = match unsafe { Payload::of(&bulk.buffer, range.start, len) } {
            _ if lent && self.loans >= MAX_LOANS => false,
            Payload::Bytes(bytes) if lent => {
                let token = loan_token(context.peer, id);
                // SAFETY: the send is not reported while it has loans.
                let outcome = unsafe { link.module.lend(link.endpoint, header, bytes, token) };
                if matches!(outcome, Outcome::Pending) {
                    bulk.loans += 1;
                    self.loans += 1;
                    context
                        .deferred
                        .pending
                        .push_back((link.module.index, token));
                }
                channel.record(wire, index, outcome)
            }
            payload => channel.send_unordered(wire, index, header, payload),
        };
        if taken && keeps {
            channel.links.all[index].meter.launch(Flight {
                send: id,
                stamp,
                range,
                sent_at: now,
                reports_seen: context.reports_seen,
                confirmed_alone,
                wants_receipt: flags & WANTS_ANSWER != 0,
                copied: false,
            });
        }
        taken.then_some(len)
    }
}
