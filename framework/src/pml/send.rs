//! Sends: one frame where that is possible, otherwise an announcement and what follows it.

use super::budget::FRAME_COST;
use super::burst::LONGEST_HELD;
use super::chores::Chore;
use super::frame::{Kind, Start};
use super::partner::{Control, Partner};
use super::rdma::Registrations;
use super::requests::Phase;
use super::transfer::Outgoing;
use super::{Core, Envelope, Ob1, RequestId, Status};
use crate::loader::Payload;

use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::Header;
use trunkline_plugin_sdk::abi::{self, Bytes, SEND_MORE};

/// An announcement gives the unsolicited length in 32 bits.
const MAX_EAGER: usize = 1 << 30;

impl Ob1 {
    /// Sends a small contiguous message with one call into a module, if nothing is in the way.
    ///
    /// # Safety
    /// The buffer must be readable.
    #[inline(always)]
    pub unsafe fn send_express(&mut self, envelope: Envelope, buffer: &Buffer) -> bool {
        let Some(partner) = self.partners.existing(envelope.peer) else {
            return false;
        };
        let (Some(express), Some(data)) = (partner.express, buffer.as_contiguous()) else {
            return false;
        };
        let len = buffer.len();
        if len > express.limit || partner.credit <= 0 {
            return false;
        }
        let header = envelope.header(Kind::Eager);
        match express
            .module
            .send_inline(express.endpoint, header, Bytes { data, len }, 0)
        {
            abi::OK => {
                partner.credit -= (len + FRAME_COST) as isize;
                true
            }
            refused => {
                self.core.express_refused(partner, refused);
                false
            }
        }
    }

    /// Starts any send. Returns request 0 if it is complete already.
    ///
    /// # Safety
    /// The buffer must stay readable until the request ends.
    pub unsafe fn send(
        &mut self,
        envelope: Envelope,
        buffer: &Buffer,
        synchronous: bool,
        blocking: bool,
    ) -> RequestId {
        if self.cm.is_some() {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.cm_send(envelope, buffer, synchronous) };
        }
        let (partner, core) = (self.partners.get(envelope.peer), &mut self.core);
        if !core.connect(partner) {
            return core.requests.finished(Status::failed(envelope.peer));
        }
        if !synchronous
            && partner.backlog.is_empty()
            && partner.credit > 0
            && core.fits_one_frame(partner, buffer.len())
        {
            let more = buffer.len() <= LONGEST_HELD && core.continues_burst(partner, blocking);
            // SAFETY: the caller vouches for the buffer.
            let payload = unsafe { Payload::of(buffer, 0, buffer.len()) };
            if core.send_ordered(
                partner,
                envelope.header(Kind::Eager),
                payload,
                if more { SEND_MORE } else { 0 },
            ) {
                core.review(partner);
                if blocking {
                    core.end_blocking_send(partner);
                }
                return 0;
            }
        }
        let entry = core.sends.vacant_entry();
        let send = entry.key() as u32;
        let request = core.requests.start_bare(Phase::Sending(send));
        entry.insert(Outgoing {
            request,
            envelope,
            buffer: buffer.clone(),
            synchronous,
            blocking,
            start: None,
            announced: false,
            eager_sent: 0,
            queued: true,
            awaited: false,
            chunks: None,
            loans: 0,
            registrations: Registrations::default(),
            status: Status::EMPTY,
        });
        partner.backlog.push_back(send);
        core.pump(partner);
        request
    }

    pub(super) fn cancel_send(&mut self, send: u32) {
        let outgoing = &mut self.core.sends[send as usize];
        let partner = self.partners.get(outgoing.envelope.peer);
        if !outgoing.announced {
            (outgoing.queued, outgoing.awaited, outgoing.status) =
                (false, false, Status::CANCELLED);
            partner.unqueue(send);
            self.core.settle_send(send);
        } else if outgoing.awaited && outgoing.chunks.is_none() {
            self.core
                .queue_control(partner, Control::bare(Kind::Cancel.header(0, send.into())));
        }
    }
}

impl Core {
    #[cold]
    fn express_refused(&mut self, partner: &mut Partner, status: abi::Status) {
        if let (Some(express), Some(channel)) = (partner.express, &mut partner.channel) {
            channel.record(
                &self.wire,
                channel.path.primary,
                express.module.outcome(status),
            );
            self.review(partner);
        }
    }

    #[inline]
    fn fits_one_frame(&self, partner: &Partner, len: usize) -> bool {
        partner.channel.as_ref().is_some_and(|channel| {
            len <= channel.max_payload(&self.wire)
                && len as u64 <= channel.path.primary().figures.eager_limit
        })
    }

    /// Offers an ordered frame and pays for it. Returns whether it was taken.
    #[inline]
    fn send_ordered(
        &mut self,
        partner: &mut Partner,
        header: Header,
        payload: Payload<'_>,
        flags: u32,
    ) -> bool {
        let taken = partner
            .channel
            .as_mut()
            .is_some_and(|channel| channel.send(&mut self.wire, header, payload, flags));
        if taken {
            partner.credit -= (payload.len() + FRAME_COST) as isize;
        }
        taken
    }

    pub(super) fn queue_control(&mut self, partner: &mut Partner, control: Control) {
        partner.control.push_back(control);
        self.list_sending(partner);
    }

    /// Sends whatever waits for a peer, until a link or the credit runs out.
    pub(super) fn pump(&mut self, partner: &mut Partner) {
        if !self.connect(partner) {
            partner.control.clear();
            return;
        }
        self.requeue_lost(partner);
        if let Some(report) = partner.inbound.take_unmarked_report() {
            partner
                .control
                .push_back(Control::bare(Kind::Resend.header(0, report.into())));
        }
        let caught_up = partner
            .channel
            .as_mut()
            .is_some_and(|channel| channel.catch_up(&mut self.wire, &mut partner.inbound));
        let finished = caught_up
            && self.push_control(partner)
            && self.push_backlog(partner) & self.push_chunks(partner);
        if !finished {
            self.list_sending(partner);
        }
        self.review(partner);
    }

    fn push_control(&mut self, partner: &mut Partner) -> bool {
        while let Some(&Control { header, word }) = partner.control.front() {
            let bytes = word.map(u64::to_le_bytes);
            let payload = Payload::Bytes(bytes.as_ref().map_or(&[], |bytes| bytes));
            let flags = if partner.control.len() > 1 {
                SEND_MORE
            } else {
                0
            };
            if !self.send_ordered(partner, header, payload, flags) {
                return false;
            }
            partner.control.pop_front();
        }
        true
    }

    /// Returns false if a link refused a frame. A lack of credit ends with a frame from the peer.
    fn push_backlog(&mut self, partner: &mut Partner) -> bool {
        while let Some(&send) = partner.backlog.front() {
            let is_held = !self.sends[send as usize].announced && partner.credit <= 0;
            if is_held && !(partner.sought.is_some() && self.answer_wants(partner)) {
                break;
            }
            if !self.push_message(partner, send) {
                return false;
            }
            partner.backlog.pop_front();
            self.sends[send as usize].queued = false;
            self.settle_send(send);
        }
        true
    }

    /// Sends the ordered frames of one message. Returns whether they have all gone.
    fn push_message(&mut self, partner: &mut Partner, send: u32) -> bool {
        let outgoing = &self.sends[send as usize];
        let (envelope, buffer) = (outgoing.envelope, outgoing.buffer.clone());
        // SAFETY: the sender keeps the buffer readable until its request ends.
        let part = |offset, len| unsafe { Payload::of(&buffer, offset, len) };
        if outgoing.start.is_none()
            && !outgoing.synchronous
            && self.fits_one_frame(partner, buffer.len())
        {
            let more = partner.backlog.len() > 1 && buffer.len() <= LONGEST_HELD;
            let flags = if more { SEND_MORE } else { 0 };
            return self.send_ordered(
                partner,
                envelope.header(Kind::Eager),
                part(0, buffer.len()),
                flags,
            );
        }
        let start = self.announcement(partner, send);
        if !self.sends[send as usize].announced {
            // Sent ahead alone, it has its answer by the time that the first data has left. In an
            // exchange the peer is busy sending, and the extra system call gains nothing.
            let goes_ahead = start.eager < start.total && self.sends[send as usize].blocking;
            let flags = if start.eager > 0 && !goes_ahead {
                SEND_MORE
            } else {
                0
            };
            if !self.send_ordered(
                partner,
                envelope.header(Kind::Start),
                Payload::Bytes(&start.encode()),
                flags,
            ) {
                return false;
            }
            self.sends[send as usize].announced = true;
        }
        let piece = partner
            .channel
            .as_ref()
            .map_or(0, |channel| channel.max_payload(&self.wire));
        let mut sent = self.sends[send as usize].eager_sent;
        while sent < start.eager {
            let len = piece.min(start.eager - sent);
            if !self.send_ordered(partner, Kind::More.header(0, 0), part(sent, len), 0) {
                break;
            }
            sent += len;
        }
        self.sends[send as usize].eager_sent = sent;
        sent == start.eager
    }

    /// Chooses a send's protocol, once.
    fn announcement(&mut self, partner: &Partner, send: u32) -> Start {
        let outgoing = &mut self.sends[send as usize];
        let (None, Some(channel)) = (&outgoing.start, &partner.channel) else {
            return outgoing.start.clone().unwrap_or_default();
        };
        let (total, figures) = (outgoing.buffer.len(), channel.path.primary().figures);
        let eager_limit = (figures.eager_limit as usize).min(MAX_EAGER);
        let mut start = Start {
            total,
            eager: total,
            ..Start::default()
        };
        if total > eager_limit {
            if let Some(base) = outgoing
                .buffer
                .as_contiguous()
                .filter(|_| total as u64 >= figures.rdma_threshold)
            {
                // SAFETY: the sender keeps the buffer readable until the registrations end.
                unsafe {
                    outgoing
                        .registrations
                        .offer(&channel.path, base, self.wire.checked, &mut start)
                };
            }
            // Without a direct copy, one frame of data travels while the receiver answers.
            start.eager = if start.keys.is_empty() {
                eager_limit.min(channel.max_payload(&self.wire))
            } else {
                0
            };
        }
        outgoing.awaited = outgoing.synchronous || start.eager < total;
        start.send = outgoing.awaited.then_some(send);
        outgoing.start.insert(start).clone()
    }

    /// Takes the receiver's last word on a send, in an upcall.
    pub(super) fn send_answered(&mut self, partner: &mut Partner, send: u32, cancelled: bool) {
        let Some(outgoing) = self
            .sends
            .get_mut(send as usize)
            .filter(|it| it.envelope.peer == partner.index)
        else {
            return;
        };
        outgoing.awaited = false;
        outgoing.status.cancelled = cancelled;
        if let Some(chunks) = outgoing.chunks.take() {
            if chunks.queued {
                partner.cleared.retain(|&cleared| cleared != send);
            }
            for link in partner
                .channel
                .iter_mut()
                .flat_map(|channel| &mut channel.path.links)
            {
                link.meter.forget(send);
            }
        }
        self.add_chore(Chore::SettleSend(send));
    }

    /// Ends a send if nothing refers to its buffer any more.
    pub(super) fn settle_send(&mut self, send: u32) {
        let finished =
            |outgoing: &Outgoing| !outgoing.queued && !outgoing.awaited && outgoing.loans == 0;
        if self.sends.get(send as usize).is_some_and(finished) {
            let mut outgoing = self.sends.remove(send as usize);
            outgoing.registrations.release();
            self.requests.complete(outgoing.request, outgoing.status);
            self.agenda.stirred = true;
        }
    }
}
