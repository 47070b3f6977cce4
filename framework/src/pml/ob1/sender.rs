//! The sending side of ob1: it queues sends per peer, and chooses each one's protocol.
//!
//! A message that fits one frame goes as `Eager`. Any other starts with an RTS, and its eager part
//! follows in FRAG frames. If there is more, the receiver reads it by RDMA or answers with a CTS,
//! upon which the BML sends it in bulk. A FIN ends a send that waits for its receiver.

use super::rts::Rts;
use super::wants::WantsHeard;
use crate::bml::{BulkTarget, Endpoint, LONGEST_HELD, PieceRequest, Pipe, RdmaSources};
use crate::frame::{self, Kind, halves};
use crate::loader::Payload;
use crate::peer_map::PeerMap;
use crate::pml::base::{
    Base, Envelope, Fault, Pattern, Pending, Phase, RequestId, Requests, Status, may_have_faults,
};
use slab::Slab;
use std::collections::VecDeque;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::Header;
use trunkline_plugin_sdk::abi::Bytes;

/// An RTS gives the eager length in 32 bits.
const MAX_EAGER: usize = 1 << 30;

/// A send that is queued, or waits for its receiver.
struct Outgoing {
    request: RequestId,
    envelope: Envelope,
    buffer: Buffer,
    synchronous: bool,
    /// Its sender does nothing else until it ends.
    blocking: bool,
    /// Its RTS, once that has been decided.
    rts: Option<Rts>,
    is_announced: bool,
    /// How many bytes of the eager part have gone.
    eager_sent: usize,
    /// It is in its peer's backlog.
    is_queued: bool,
    /// The receiver has yet to say that it is done with the buffer.
    is_awaited: bool,
    /// The BML's number for the rest of it, from the CTS until `Event::Sent`.
    bulk: Option<u32>,
    /// Its number among the sources, if the receiver may read it.
    source: Option<u32>,
    status: Status,
}

#[derive(Default)]
struct SendQueue {
    /// The sends with ordered frames to go, oldest first.
    backlog: VecDeque<u32>,
    /// What the peer wants of us while it withholds our credit.
    wants: Option<Box<WantsHeard>>,
}

#[derive(Default)]
pub(crate) struct Sender {
    sends: Slab<Outgoing>,
    queues: PeerMap<SendQueue>,
    sources: RdmaSources,
}

impl Sender {
    /// Starts a send. Returns request 0 if it is complete already.
    ///
    /// # Safety
    /// The buffer must stay readable until the request ends.
    #[inline]
    pub unsafe fn send(
        &mut self,
        base: &mut Base,
        envelope: Envelope,
        buffer: &Buffer,
        synchronous: bool,
        blocking: bool,
    ) -> RequestId {
        let (mut endpoint, requests) = (base.bml.endpoint(envelope.peer), &mut base.requests);
        // SAFETY: the caller vouches for the buffer.
        let whole = unsafe { Payload::of(buffer, 0, buffer.len()) };
        if !synchronous
            && endpoint
                .pipe
                .try_send_eager(envelope.header(Kind::Eager), whole, blocking)
        {
            return 0;
        }
        if endpoint.pipe.has_failed() {
            return requests.finished(Status::failed(envelope.peer));
        }
        if may_have_faults()
            && let Some(fault) = base.faults.revocation(envelope.home / 2)
        {
            return requests.finished(Status::of(fault));
        }
        let send = self.sends.vacant_key() as u32;
        let request = requests.start_bare(Phase::Sending(send));
        self.sends.insert(Outgoing {
            request,
            envelope,
            buffer: buffer.clone(),
            synchronous,
            blocking,
            rts: None,
            is_announced: false,
            eager_sent: 0,
            is_queued: true,
            is_awaited: false,
            bulk: None,
            source: None,
            status: Status::EMPTY,
        });
        self.queues.get(envelope.peer).backlog.push_back(send);
        endpoint.pipe.set_backlogged(true);
        endpoint.pump(|pipe| self.push_backlog(pipe, requests));
        request
    }

    /// Returns false if a link refused a frame. A lack of credit ends with a frame from the peer.
    pub fn push_backlog(&mut self, pipe: &mut Pipe<'_>, requests: &mut Requests) -> bool {
        let Some(SendQueue { backlog, wants }) = self.queues.existing(pipe.peer) else {
            return true;
        };
        while let Some(&send) = backlog.front() {
            if !self.sends[send as usize].is_announced && !pipe.has_credit() {
                let envelope = |place| self.sends[backlog[place] as usize].envelope;
                if !(wants.as_mut()).is_some_and(|it| it.answer(pipe, backlog.len(), envelope)) {
                    return true;
                }
            }
            if !self.sends[send as usize].push(pipe, &mut self.sources, send, backlog.len() > 1) {
                return false;
            }
            backlog.pop_front();
            self.sends[send as usize].is_queued = false;
            if settle(&mut self.sends, &mut self.sources, send, requests) {
                pipe.mark_changed();
            }
        }
        pipe.set_backlogged(false);
        true
    }

    /// Withdraws a send, or asks its receiver to, unless its data is moving already.
    pub fn cancel(&mut self, base: &mut Base, send: u32) {
        let outgoing = &mut self.sends[send as usize];
        let mut pipe = base.bml.pipe(outgoing.envelope.peer);
        if !outgoing.is_announced {
            (outgoing.is_queued, outgoing.is_awaited) = (false, false);
            outgoing.status.cancelled = true;
            let queue = self.queues.get(pipe.peer);
            queue.remove(send);
            pipe.set_backlogged(!queue.backlog.is_empty());
            settle(&mut self.sends, &mut self.sources, send, &mut base.requests);
        } else if outgoing.is_awaited && outgoing.bulk.is_none() {
            pipe.post(Kind::Cancel.header(0, send.into()));
        }
    }

    /// Fails the sends of a context that has been revoked, and withdraws them where that is possible.
    pub fn revoke(&mut self, base: &mut Base, id: u32, fault: Fault) {
        let sends = self
            .sends
            .iter()
            .filter(|(_, it)| it.envelope.home / 2 == id);
        for send in Vec::from_iter(sends.map(|(send, _)| send)) {
            self.sends[send].status.fault.get_or_insert(fault);
            self.cancel(base, send as u32);
        }
    }

    /// The send that a frame from `pipe` names, if it is one to that peer.
    fn named_by(&mut self, pipe: &Pipe<'_>, send: u32) -> Option<&mut Outgoing> {
        let outgoing = self.sends.get_mut(send as usize)?;
        (outgoing.envelope.peer == pipe.peer && outgoing.is_awaited).then_some(outgoing)
    }

    /// Takes the receiver's request for the rest of a message.
    pub fn take_cts(&mut self, endpoint: &mut Endpoint<'_>, header: Header, payload: &[u8]) {
        let (send, stamp) = halves(header.high);
        if let Some(Outgoing {
            rts: Some(rts),
            bulk: bulk @ None,
            buffer,
            ..
        }) = self.named_by(&endpoint.pipe, send)
            && let Ok(end) = payload.try_into().map(u64::from_le_bytes)
        {
            let rest = rts.eager..(end as usize).min(rts.total);
            let target = BulkTarget {
                slot: frame::slot(header),
                stamp,
            };
            // SAFETY: the range is within the buffer, and the request does not end before the event.
            *bulk = Some(unsafe { endpoint.send_bulk(send, buffer.clone(), rest, target) });
        }
    }

    /// Takes `Event::PieceRequested`.
    pub fn take_piece_request(&mut self, pipe: &mut Pipe<'_>, request: PieceRequest) {
        let source = self.named_by(pipe, request.send).and_then(|it| it.source);
        self.sources.serve(pipe, source, request);
    }

    /// Takes the receiver's last word on a send, which is a FIN unless it has been `cancelled`.
    pub fn take_fin(&mut self, endpoint: &mut Endpoint<'_>, send: u32, cancelled: bool) {
        if let Some(outgoing) = self.named_by(&endpoint.pipe, send) {
            (outgoing.is_awaited, outgoing.status.cancelled) = (false, cancelled);
            endpoint.end_send(send, outgoing.bulk);
        }
    }

    /// Whether one of the first few sends has had its CTS.
    pub fn has_bulk(&self) -> bool {
        let mut first = (0..64).filter_map(|send| self.sends.get(send));
        !self.sends.is_empty() && first.any(|outgoing| outgoing.bulk.is_some())
    }

    /// Takes `Event::Sent`.
    pub fn take_sent(&mut self, send: u32, requests: &mut Requests) {
        if let Some(outgoing) = self.sends.get_mut(send as usize) {
            (outgoing.is_awaited, outgoing.bulk) = (false, None);
            settle(&mut self.sends, &mut self.sources, send, requests);
        }
    }

    pub fn take_want(&mut self, pipe: &mut Pipe<'_>, pattern: Pattern) {
        let queue = self.queues.get(pipe.peer);
        queue.wants.get_or_insert_default().add(pattern);
        if !queue.backlog.is_empty() {
            pipe.set_ready();
        }
    }

    /// A grant of credit makes both sides forget what was wanted.
    pub fn forget_wants(&mut self, peer: u32) {
        self.queues.existing(peer).map(|queue| queue.wants.take());
    }

    /// Fails every send to a peer. Those with a bulk transfer end with its event.
    pub fn fail(&mut self, peer: u32, requests: &mut Requests) {
        self.queues.remove(peer);
        let mut failed = Vec::new();
        for (send, outgoing) in self
            .sends
            .iter_mut()
            .filter(|(_, it)| it.envelope.peer == peer)
        {
            (outgoing.is_queued, outgoing.is_awaited) = (false, false);
            outgoing.status = Status::failed(peer);
            failed.push(send as u32);
        }
        (failed.into_iter())
            .for_each(|send| _ = settle(&mut self.sends, &mut self.sources, send, requests));
    }

    /// Gives back the memory of an idle peer's queue.
    pub(super) fn shrink_queue(&mut self, peer: u32) {
        let is_unused = |queue: &SendQueue| queue.backlog.is_empty() && queue.wants.is_none();
        if self.queues.peek(peer).is_some_and(is_unused) {
            self.queues.remove(peer);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.sends.shrink_to_fit();
        self.sources.shrink();
    }

    /// Whether some send has frames to go.
    pub fn has_backlog(&self) -> bool {
        self.sends.iter().any(|(_, outgoing)| outgoing.is_queued)
    }

    pub fn pending(&self) -> impl Iterator<Item = (RequestId, Pending)> {
        self.sends.iter().map(|(_, it)| {
            let send = Pending::send(it.envelope, it.buffer.len());
            (
                it.request,
                Pending {
                    matched: it.bulk.is_some(),
                    ..send
                },
            )
        })
    }
}

/// Ends a send if nothing refers to its buffer any more. Returns whether it did.
fn settle(
    sends: &mut Slab<Outgoing>,
    sources: &mut RdmaSources,
    send: u32,
    requests: &mut Requests,
) -> bool {
    let outgoing = &sends[send as usize];
    let is_over = !outgoing.is_queued && !outgoing.is_awaited && outgoing.bulk.is_none();
    if is_over {
        let outgoing = sends.remove(send as usize);
        if let Some(source) = outgoing.source {
            sources.close(source);
        }
        requests.complete(outgoing.request, outgoing.status);
    }
    is_over
}

impl SendQueue {
    /// Programs cancel from either end, so the search is at both.
    fn remove(&mut self, send: u32) {
        let places = 0..self.backlog.len();
        let mut places = places.clone().zip(places.rev()).flat_map(<[_; 2]>::from);
        if let Some(place) = places.find(|&place| self.backlog[place] == send) {
            self.backlog.remove(place);
            self.wants.iter_mut().for_each(|it| it.note_removal(place));
        }
    }
}

impl Outgoing {
    /// Sends its ordered frames. Returns whether they have all gone.
    fn push(
        &mut self,
        pipe: &mut Pipe<'_>,
        sources: &mut RdmaSources,
        send: u32,
        has_successor: bool,
    ) -> bool {
        let total = self.buffer.len();
        if self.rts.is_none() && !self.synchronous && pipe.is_eager(total) {
            let more = has_successor && total <= LONGEST_HELD;
            return pipe.send(self.envelope.header(Kind::Eager), self.part(0, total), more);
        }
        let rts = match self.rts.take() {
            Some(rts) => rts,
            None => self.choose_protocol(pipe, sources, send),
        };
        let header = frame::stamped(self.envelope.header(Kind::Rts), rts.flags(), 0);
        let eager = rts.eager;
        // Sent ahead alone, it has its answer by the time that the first data has left. In an
        // exchange the peer is busy sending, and the extra system call gains nothing.
        let more = eager > 0 && !(eager < total && self.blocking);
        self.is_announced =
            self.is_announced || pipe.send(header, Payload::Bytes(&rts.encode()), more);
        self.rts = Some(rts);
        let piece = pipe.max_payload();
        while self.is_announced && self.eager_sent < eager {
            let len = piece.min(eager - self.eager_sent);
            if !pipe.send(
                Kind::Frag.header(0, 0),
                self.part(self.eager_sent, len),
                false,
            ) {
                return false;
            }
            self.eager_sent += len;
        }
        self.is_announced
    }

    fn part(&self, offset: usize, len: usize) -> Payload<'_> {
        // SAFETY: the sender keeps the buffer readable until its request ends.
        unsafe { Payload::of(&self.buffer, offset, len) }
    }

    fn choose_protocol(
        &mut self,
        pipe: &mut Pipe<'_>,
        sources: &mut RdmaSources,
        send: u32,
    ) -> Rts {
        let total = self.buffer.len();
        let mut rts = Rts {
            total,
            eager: total,
            ..Rts::default()
        };
        if let Some(links) = pipe.links()
            && let figures = links.primary().figures
            && let eager_limit = (figures.eager_limit as usize).min(MAX_EAGER)
            && total > eager_limit
        {
            let data = self.buffer.as_contiguous();
            if let Some(data) = data.filter(|_| total as u64 >= figures.rdma_threshold) {
                let memory = Bytes { data, len: total };
                // SAFETY: the sender keeps the buffer until its request ends, which closes the source.
                if let Some((source, keys)) = unsafe { sources.open(pipe, memory) } {
                    (self.source, rts.address, rts.keys) = (Some(source), data as u64, keys);
                }
                if pipe.is_checked() && !rts.keys.is_empty() {
                    // SAFETY: the sender keeps the buffer readable.
                    rts.checksum = crc32c::crc32c(unsafe { memory.as_slice() });
                }
            }
            // Without RDMA, one frame of data travels while the receiver answers.
            rts.eager = if rts.keys.is_empty() {
                eager_limit.min(pipe.max_payload())
            } else {
                0
            };
        }
        self.is_awaited = self.synchronous || rts.eager < total;
        rts.send = self.is_awaited.then_some(send);
        rts
    }
}
