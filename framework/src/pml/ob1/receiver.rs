//! The receiving side of ob1: it matches receives with messages, and gathers their data.
//!
//! A whole message is copied as it is matched. For one that starts with an RTS, the receiver takes
//! the eager part from FRAG frames, has the BML read the rest by RDMA or else asks for it with a
//! CTS, and ends with a FIN if the sender waits for one.

use super::blocking::BlockingReceive;
use super::matching::Matcher;
use super::rts::Rts;
use super::trials::{Comparison, Way};
use super::unexpected::{Unexpected, UnexpectedStore};
use crate::bml::{Delivery, Endpoint, Rdma, RdmaOwner};
use crate::buffer_pool::BufferPool;
use crate::frame::{Kind, pair};
use crate::loader::Payload;
use crate::pml::base::{
    Base, Fault, Owner, Pattern, Pending, Phase, RequestId, Requests, Status, may_have_faults,
};

use rustc_hash::FxHashMap;
use slab::Slab;
use std::time::Duration;
use std::{mem, slice};
use trunkline_copier::copy_short;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::Header;
use trunkline_plugin_sdk::abi::Bytes;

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

/// A matched receive whose data is still coming.
struct Incoming {
    request: RequestId,
    peer: u32,
    rts: Rts,
    /// The sender keeps its buffer until it hears a FIN, even after sending every chunk.
    owes_fin: bool,
    /// How many bytes of the eager part have come.
    eager_received: usize,
    /// What became of the rest; `None` while the BML is moving it.
    rest: Option<Delivery>,
    /// When the rest began to move and how, if its [`Comparison`] wants to know.
    timing: Option<(Duration, Way)>,
    status: Status,
}

/// Where a peer's FRAG frames go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FragTarget {
    Unexpected(u32),
    Receive(u32),
}

#[derive(Default)]
pub(crate) struct Receiver {
    pub blocking: BlockingReceive,
    matcher: Matcher,
    unexpected: UnexpectedStore,
    incoming: Slab<Incoming>,
    frag_targets: FxHashMap<u32, FragTarget>,
    /// By peer, and by the power of two of the size.
    comparisons: FxHashMap<(u32, u32), Comparison>,
    has_matched: bool,
}

/// Calls from the program.
impl Receiver {
    /// Starts the [`BlockingReceive`], if that is possible.
    ///
    /// # Safety
    /// The buffer must stay in place and writable until it is ended.
    #[inline(always)]
    pub unsafe fn begin_blocking(
        &mut self,
        base: &Base,
        pattern: Pattern,
        buffer: &Buffer,
    ) -> bool {
        // SAFETY: the caller's promise is the same.
        self.matcher.is_quiet(pattern.context)
            && base.fault_of(pattern).is_none()
            && unsafe { self.blocking.begin(pattern, buffer) }
    }

    /// Takes the oldest unexpected message that a pattern accepts out of the queue.
    #[inline(always)]
    pub fn take_unexpected(&mut self, pattern: Pattern) -> Option<u32> {
        self.matcher.take_message(pattern)
    }

    /// Posts a receive that no unexpected message serves.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        base: &mut Base,
        pattern: Pattern,
        buffer: &Buffer,
        owner: Owner,
    ) -> RequestId {
        let request = (base.requests).start_for(owner, Phase::Posted(pattern), buffer);
        self.matcher.post_receive(pattern, request);
        if may_have_faults() {
            self.review(base, request, pattern);
        }
        request
    }

    /// Fails, suspends or resumes a posted receive, as the faults of its context demand.
    #[cold]
    #[inline(never)]
    fn review(&mut self, base: &mut Base, request: RequestId, pattern: Pattern) {
        let Some(fault) = base.fault_of(pattern) else {
            return base.requests.resume(request, pattern);
        };
        let is_death = matches!(fault, Fault::Peer(peer)
            if fault != Fault::REVOKED && base.procs.is_declared_dead(peer.0));
        if !(is_death && pattern.source().is_none() && base.requests.suspend(request, pattern)) {
            self.withdraw(&mut base.requests, request, Status::of(fault));
        }
    }

    /// Receives an unexpected message that has left the queue.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    pub unsafe fn receive_unexpected(
        &mut self,
        base: &mut Base,
        id: u32,
        buffer: &Buffer,
    ) -> RequestId {
        let Unexpected {
            peer,
            key,
            data,
            rts,
            ..
        } = self.unexpected.remove(id);
        let requests = &mut base.requests;
        self.has_matched = true;
        let request = match rts {
            // SAFETY: the caller vouches for the buffer.
            None => requests.finished(unsafe { store(buffer, key, &data) }),
            Some(rts) => {
                let endpoint = &mut base.bml.endpoint(peer);
                let request = requests.start(Phase::Moving, buffer);
                let receive = self.begin_incoming(endpoint, requests, request, key, rts);
                if self.frag_targets.get(&peer) == Some(&FragTarget::Unexpected(id)) {
                    self.frag_targets.insert(peer, FragTarget::Receive(receive));
                }
                self.take_eager_bytes(endpoint, requests, receive, &data);
                request
            }
        };
        self.unexpected.pool.put(data);
        request
    }

    #[inline(always)]
    pub fn has_messages(&self, context: u32) -> bool {
        self.matcher.has_messages(context)
    }

    /// Describes the oldest message that a pattern accepts, and takes it out of the queue if `claim`.
    pub fn probe(&mut self, pattern: Pattern, claim: bool) -> Option<(u32, Status)> {
        let id = match claim {
            true => self.matcher.take_message(pattern)?,
            false => self.matcher.peek_message(pattern)?,
        };
        let message = self.unexpected.get(id);
        message.claimed = claim;
        Some((
            id,
            Status::received(message.key, message.total(), usize::MAX),
        ))
    }

    /// Ends a posted receive without a message.
    pub fn withdraw(&mut self, requests: &mut Requests, request: RequestId, status: Status) {
        if let Some(pattern) = requests.pattern(request) {
            self.matcher.withdraw_receive(pattern, request);
            requests.complete(request, status);
        }
    }

    pub fn is_context_in_use(&self, id: u32) -> bool {
        self.matcher.has_receives(id)
    }

    /// Prepares a context id, one of `count`, for a new owner, who must not get stray messages.
    pub fn open_context(&mut self, id: u32, count: u32) {
        self.matcher.grow(count);
        for context in [2 * id, 2 * id + 1] {
            while let Some(stray) = self.matcher.take_message(Pattern::new(context, -1, -1)) {
                self.discard(stray);
            }
        }
    }

    pub fn close_context(&mut self, id: u32) {
        self.matcher.shrink(id);
    }
}

/// Frames from peers, and events of the BML.
impl Receiver {
    /// Matches a whole message. Returns whether the blocking receive took it.
    #[inline(always)]
    pub fn take_eager(
        &mut self,
        requests: &mut Requests,
        peer: u32,
        header: Header,
        payload: &[u8],
    ) -> bool {
        if let Some(buffer) = self.blocking.claim(Pattern::of(header)) {
            // SAFETY: the waiting caller keeps the buffer writable.
            self.blocking.status = unsafe { store(buffer, header.high, payload) };
            self.has_matched = true;
            return true;
        }
        self.match_eager(requests, peer, header, payload);
        false
    }

    #[inline(never)]
    fn match_eager(&mut self, requests: &mut Requests, peer: u32, header: Header, payload: &[u8]) {
        let Pattern { context, key } = Pattern::of(header);
        if !self.matcher.knows(context) {
            return;
        }
        if let Some(request) = self.matcher.take_receive(context, key) {
            // SAFETY: the receiver keeps the buffer writable until its request ends.
            let status = unsafe { store(requests.buffer(request), key, payload) };
            requests.complete(request, status);
            self.has_matched = true;
        } else {
            let mut data = self.unexpected.pool.take(payload.len());
            Payload::Bytes(payload).append_to(&mut data);
            self.keep(peer, header, data, None);
        }
    }

    #[inline(always)]
    fn keep(&mut self, peer: u32, header: Header, data: Vec<u8>, rts: Option<Rts>) -> u32 {
        let Pattern { context, key } = Pattern::of(header);
        let id = self.unexpected.insert(Unexpected {
            peer,
            context,
            key,
            data,
            rts,
            claimed: false,
        });
        self.matcher.keep_message(context, key, id);
        id
    }

    pub fn take_rts(
        &mut self,
        endpoint: &mut Endpoint<'_>,
        requests: &mut Requests,
        header: Header,
        payload: &[u8],
    ) {
        let (message, peer) = (Pattern::of(header), endpoint.pipe.peer);
        self.frag_targets.remove(&peer);
        let Some(rts) =
            Rts::decode(header, payload).filter(|_| self.matcher.knows(message.context))
        else {
            return;
        };
        let eager = rts.eager;
        let request = match self.blocking.claim(message) {
            Some(buffer) => {
                self.blocking.request = requests.start(Phase::Moving, buffer);
                Some(self.blocking.request)
            }
            None => self.matcher.take_receive(message.context, message.key),
        };
        let target = if let Some(request) = request {
            self.has_matched = true;
            let receive = self.begin_incoming(endpoint, requests, request, message.key, rts);
            self.settle(endpoint, requests, receive);
            FragTarget::Receive(receive)
        } else {
            let data = self.unexpected.pool.take(eager);
            FragTarget::Unexpected(self.keep(peer, header, data, Some(rts)))
        };
        if eager > 0 {
            self.frag_targets.insert(peer, target);
        }
    }

    /// Takes the next bytes of the peer's latest message. Returns whether that ended a receive.
    pub fn take_frag(
        &mut self,
        endpoint: &mut Endpoint<'_>,
        requests: &mut Requests,
        payload: &[u8],
    ) -> bool {
        match self.frag_targets.get(&endpoint.pipe.peer) {
            Some(&FragTarget::Receive(receive)) => {
                return self.take_eager_bytes(endpoint, requests, receive, payload);
            }
            Some(&FragTarget::Unexpected(id)) => {
                let Unexpected { data, rts, .. } = self.unexpected.get(id);
                let left = rts.as_ref().map_or(0, |rts| rts.eager - data.len());
                Payload::Bytes(&payload[..payload.len().min(left)]).append_to(data);
                if payload.len() >= left {
                    self.frag_targets.remove(&endpoint.pipe.peer);
                }
            }
            None => {}
        }
        false
    }

    /// Drops a message whose sender withdraws it, unless it has been matched.
    pub fn take_cancel(&mut self, endpoint: &mut Endpoint<'_>, send: u32) {
        if let Some(id) = self.unexpected.announced(endpoint.pipe.peer, send) {
            (self.matcher).withdraw_message(self.unexpected.get(id).context, id);
            self.discard(id);
            endpoint.pipe.post(Kind::Cancelled.header(0, send.into()));
        }
    }

    fn discard(&mut self, id: u32) {
        let peer = self.unexpected.remove(id).peer;
        self.end_frags(peer, FragTarget::Unexpected(id));
    }

    fn end_frags(&mut self, peer: u32, target: FragTarget) {
        if self.frag_targets.get(&peer) == Some(&target) {
            self.frag_targets.remove(&peer);
        }
    }

    /// Whether the data of a matched message is still coming.
    pub fn has_incoming(&self) -> bool {
        !self.incoming.is_empty()
    }

    /// Starts to move a matched message. The caller then passes the bytes that have come.
    fn begin_incoming(
        &mut self,
        endpoint: &mut Endpoint<'_>,
        requests: &mut Requests,
        request: RequestId,
        key: u64,
        rts: Rts,
    ) -> u32 {
        requests.set_moving(request);
        let (buffer, receive) = (requests.buffer(request), self.incoming.vacant_key() as u32);
        let status = Status::received(key, rts.total, buffer.len());
        let is_all_eager = status.bytes <= rts.eager;
        let mut incoming = Incoming {
            request,
            peer: endpoint.pipe.peer,
            owes_fin: rts.may_resend || is_all_eager,
            eager_received: 0,
            rest: is_all_eager.then_some(Delivery::Chunks),
            timing: None,
            status,
            rts,
        };
        let rts = &incoming.rts;
        let mut readable =
            (buffer.as_contiguous()).filter(|_| !rts.keys.is_empty() && status.fault.is_none());
        if readable.is_some() && !is_all_eager && endpoint.pipe.compares_rdma() {
            let comparison = self.comparisons.entry((incoming.peer, rts.total.ilog2()));
            let way = comparison.or_default().choose();
            incoming.timing = Some((endpoint.pipe.now(), way));
            readable.take_if(|_| way == Way::Chunks);
        }
        match readable {
            _ if is_all_eager => {}
            // SAFETY: the message fits the buffer, and the request does not end before the event.
            Some(data) => unsafe {
                endpoint.start_rdma(Rdma {
                    owner: RdmaOwner::Receive {
                        receive,
                        send: rts.send.unwrap_or_default(),
                        checksum: rts.checksum,
                    },
                    local: Bytes {
                        data: data.wrapping_add(rts.eager),
                        len: rts.total - rts.eager,
                    },
                    remote: rts.address.wrapping_add(rts.eager as u64),
                    keys: rts.keys.clone(),
                });
            },
            None => incoming.send_cts(endpoint, buffer, receive),
        }
        self.incoming.insert(incoming) as u32
    }

    /// Returns whether that ended the receive.
    fn take_eager_bytes(
        &mut self,
        endpoint: &mut Endpoint<'_>,
        requests: &mut Requests,
        receive: u32,
        bytes: &[u8],
    ) -> bool {
        let incoming = &mut self.incoming[receive as usize];
        let offset = incoming.eager_received;
        incoming.eager_received = (offset + bytes.len()).min(incoming.rts.eager);
        let fitting = (incoming.eager_received.min(incoming.status.bytes)).saturating_sub(offset);
        if fitting > 0 {
            // SAFETY: the range is within the buffer, which is writable until the request ends.
            unsafe { (requests.buffer(incoming.request)).unpack(offset, &bytes[..fitting]) };
        }
        if incoming.eager_received == incoming.rts.eager {
            self.end_frags(endpoint.pipe.peer, FragTarget::Receive(receive));
        }
        self.settle(endpoint, requests, receive)
    }

    /// Takes `Event::Received`. A read that has failed is repeated in chunks.
    pub fn take_rest(&mut self, base: &mut Base, receive: u32, how: Delivery) {
        let incoming = &mut self.incoming[receive as usize];
        let (endpoint, requests) = (&mut base.bml.endpoint(incoming.peer), &mut base.requests);
        if how == Delivery::RdmaFailed {
            incoming.send_cts(endpoint, requests.buffer(incoming.request), receive);
        } else {
            incoming.rest = Some(how);
            if let Some((start, way)) = incoming.timing {
                let bytes = incoming.rts.total;
                let comparison = self.comparisons.entry((incoming.peer, bytes.ilog2()));
                let (time, ranks) = (
                    start..endpoint.pipe.now(),
                    endpoint.pipe.ranks_per_processor(),
                );
                comparison.or_default().record(way, bytes, time, ranks);
            }
            incoming.owes_fin |= how == Delivery::Rdma;
        }
        self.settle(endpoint, requests, receive);
    }

    /// Ends a receive if all its data has come, or never will. Returns whether it did.
    fn settle(
        &mut self,
        endpoint: &mut Endpoint<'_>,
        requests: &mut Requests,
        receive: u32,
    ) -> bool {
        let incoming = &self.incoming[receive as usize];
        let Some(rest) = incoming.rest else {
            return false;
        };
        let is_whole =
            rest != Delivery::PeerFailed && incoming.eager_received == incoming.rts.eager;
        if !is_whole && !endpoint.pipe.has_failed() {
            return false;
        }
        let Incoming {
            request,
            rts,
            owes_fin,
            mut status,
            ..
        } = self.incoming.remove(receive as usize);
        if !is_whole {
            status.fault = Status::failed(endpoint.pipe.peer).fault;
        } else if let Some(send) = rts.send.filter(|_| owes_fin) {
            endpoint.pipe.post(Kind::Fin.header(0, send.into()));
        }
        requests.complete(request, status);
        true
    }

    /// Fails every receive that depends on a peer. Those that the BML is moving end with its event.
    pub fn fail(&mut self, base: &mut Base, peer: u32) {
        self.frag_targets.remove(&peer);
        let matched = self.incoming.iter().filter(|(_, it)| it.peer == peer);
        for receive in matched
            .map(|(receive, _)| receive as u32)
            .collect::<Vec<_>>()
        {
            self.settle(&mut base.bml.endpoint(peer), &mut base.requests, receive);
        }
        self.review_all(base);
    }

    /// Acts on a change in the faults of some context.
    pub fn review_all(&mut self, base: &mut Base) {
        if let Some(fault) = self.blocking.pattern().and_then(|it| base.fault_of(it)) {
            self.blocking.fail(fault);
        }
        for (request, pattern) in Vec::from_iter(base.requests.posted()) {
            self.review(base, request, pattern);
        }
    }

    /// Drops the unexpected messages of a revoked context. A sender that waits withdraws its own.
    pub fn drop_revoked(&mut self, id: u32) {
        self.drop_unexpected(|it| it.context / 2 == id && !it.claimed && it.handle().is_none());
    }

    /// Drops the unexpected messages of a peer whose number is to be used again.
    pub fn forget(&mut self, peer: u32) {
        self.comparisons.retain(|&(sender, _), _| sender != peer);
        self.drop_unexpected(|it| it.peer == peer);
    }

    fn drop_unexpected(&mut self, is_meant: impl Fn(&Unexpected) -> bool) {
        let unread = self.unexpected.iter().filter(|(_, it)| is_meant(it));
        for (id, context) in unread.map(|(id, it)| (id, it.context)).collect::<Vec<_>>() {
            self.matcher.withdraw_message(context, id);
            self.discard(id);
        }
    }
}

/// Giving memory back.
impl Receiver {
    pub(super) fn pool(&mut self) -> &mut BufferPool {
        &mut self.unexpected.pool
    }

    pub(super) fn shrink(&mut self) {
        self.unexpected.shrink();
        self.incoming.shrink_to_fit();
        self.matcher.shrink_all();
    }
}

/// What flow control and the watchdog look at.
impl Receiver {
    pub(super) fn unexpected(&self) -> &UnexpectedStore {
        &self.unexpected
    }

    #[cfg(any(test, fuzzing))]
    pub fn unexpected_bytes(&self) -> usize {
        self.unexpected.bytes()
    }

    pub(super) fn has_message_for(&mut self, pattern: Pattern) -> bool {
        self.matcher.peek_message(pattern).is_some()
    }

    /// Whether a message has been matched since the last call.
    pub(super) fn take_has_matched(&mut self) -> bool {
        mem::take(&mut self.has_matched)
    }

    /// The matched receives whose data is still coming.
    pub fn pending(&self) -> impl Iterator<Item = (RequestId, Pending)> {
        let describe = |it: &Incoming| Pending::message(None, it.peer, it.status.tag, it.rts.total);
        (self.incoming.iter()).map(move |(_, it)| (it.request, describe(it)))
    }

    /// The unexpected messages that a matched probe has or has not `claimed`.
    pub fn messages(&self, claimed: bool) -> impl Iterator<Item = Pending> {
        let all = self
            .unexpected
            .iter()
            .filter(move |(_, it)| it.claimed == claimed);
        all.map(|(_, it)| Pending::message(Some(it.context), it.peer, it.key as i32, it.total()))
    }
}

impl Incoming {
    /// Asks for the rest of the message, as far as it fits, in chunks.
    fn send_cts(&mut self, endpoint: &mut Endpoint<'_>, buffer: &Buffer, receive: u32) {
        let rest = self.rts.eager..self.status.bytes;
        // SAFETY: the range is within the buffer, and the request does not end before the event.
        match unsafe { endpoint.receive_bulk(receive, buffer.clone(), rest) } {
            Some(target) => {
                let high = pair(self.rts.send.unwrap_or_default(), target.stamp);
                endpoint.pipe.post_with(
                    Kind::Cts.header(target.slot, high),
                    Some(self.status.bytes as u64),
                );
            }
            None => self.rest = Some(Delivery::PeerFailed),
        }
    }
}
