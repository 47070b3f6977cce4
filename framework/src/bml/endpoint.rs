//! One peer, as the PML sees it: a reliable [`Pipe`] for ordered frames, and large transfers beside it.
//!
//! The methods that start and end transfers call no module, so upcalls may use them. They list the
//! peer as ready, and `pump` then offers the links whatever waits.

use super::bulk_receive::{BulkReceives, BulkTarget};
use super::bulk_send::BulkSends;
use super::deferred::{Delivery, Event, Work};
use super::pipe::{Pipe, PipeState, Shared};
use super::rdma::{PieceRequest, Rdma};
use super::rdma_queue::RdmaQueue;
use crate::frame::{self, Kind, WANTS_ANSWER};
use crate::loader::Module;
use std::ops::Range;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::{Error, Header, Scope};

#[derive(Default)]
struct Transfers {
    sends: BulkSends,
    receives: BulkReceives,
    rdma: RdmaQueue,
}

/// Most peers never have a large transfer, so the state for those is made at the first.
#[derive(Default)]
struct LazyTransfers(Option<Box<Transfers>>);

impl LazyTransfers {
    #[inline]
    fn get(&mut self) -> &mut Transfers {
        self.0.get_or_insert_default()
    }

    #[inline]
    fn are(&self, test: impl FnOnce(&Transfers) -> bool) -> bool {
        self.0.as_deref().is_some_and(test)
    }
}

#[derive(Default)]
pub(super) struct EndpointState {
    pub pipe: PipeState,
    transfers: LazyTransfers,
}

pub(crate) struct Endpoint<'a> {
    pub pipe: Pipe<'a>,
    transfers: &'a mut LazyTransfers,
}

impl<'a> Endpoint<'a> {
    #[inline]
    pub(super) fn new(peer: u32, state: &'a mut EndpointState, shared: &'a mut Shared) -> Self {
        Self {
            pipe: Pipe::new(peer, &mut state.pipe, shared),
            transfers: &mut state.transfers,
        }
    }

    /// Sends whatever waits, until a link refuses a frame or the credit runs out. `push_backlog`
    /// sends the PML's messages, and returns false if one of its frames was refused.
    pub fn pump(&mut self, push_backlog: impl FnOnce(&mut Pipe<'_>) -> bool) {
        let (pipe, mut transfers) = (&mut self.pipe, self.transfers.0.as_deref_mut());
        pipe.connect();
        let Some(context) = pipe.send_context() else {
            return;
        };
        let mut has_started = true;
        if let Some(Transfers { sends, rdma, .. }) = &mut transfers {
            while let Some(flight) = context.channel.lost.pop() {
                sends.requeue(flight);
            }
            has_started = rdma.is_empty() || rdma.push(pipe);
        }
        let sends = transfers
            .map(|it| &mut it.sends)
            .filter(|it| it.has_chunks());
        let has_sent = pipe.push_queued()
            && push_backlog(pipe)
                & sends.is_none_or(|sends| pipe.send_context().is_none_or(|it| sends.push(it)));
        if !(has_started && has_sent) {
            pipe.set_ready();
        }
        pipe.review();
    }

    /// Takes in a frame, and acts on it if it is the BML's own. Returns false for a repeated one,
    /// and once the peer has failed.
    #[inline]
    pub fn accept(&mut self, header: Header, payload: &[u8]) -> bool {
        let is_new = self.pipe.accept(header, payload);
        if is_new && Kind::of(header) == Kind::Chunk {
            self.transfers.get().receives.copy(header, payload);
            self.book_chunk(header, payload.len());
        }
        is_new
    }

    /// Whether a frame has left something to do that should not wait for further frames.
    pub fn has_urgent_work(&self) -> bool {
        self.pipe.has_urgent_work() || self.transfers.are(|it| it.rdma.has_unstarted())
    }

    /// Starts to send `range` of a buffer, and returns the number that `end_send` takes.
    ///
    /// # Safety
    /// The range must be within the buffer, and stay readable until `Event::Sent(send)`.
    pub unsafe fn send_bulk(
        &mut self,
        send: u32,
        buffer: Buffer,
        range: Range<usize>,
        target: BulkTarget,
    ) -> u32 {
        self.pipe.set_ready();
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.transfers
                .get()
                .sends
                .start(send, buffer, range, target)
        }
    }

    /// Hears that the receiver needs no more of a send. `Event::Sent(send)` follows.
    pub fn end_send(&mut self, send: u32, bulk: Option<u32>) {
        let Some((bulk, context)) = bulk.zip(self.pipe.send_context()) else {
            return self.pipe.shared.deferred.report(Event::Sent(send));
        };
        (context.channel.links.all.iter_mut()).for_each(|link| link.meter.forget(bulk));
        self.transfers.get().sends.end(bulk, context.deferred);
    }

    /// Prepares to receive `range` of a buffer, unless the peer has failed.
    ///
    /// # Safety
    /// The range must be within the buffer, and stay writable until `Event::Received(receive, _)`.
    pub unsafe fn receive_bulk(
        &mut self,
        receive: u32,
        buffer: Buffer,
        range: Range<usize>,
    ) -> Option<BulkTarget> {
        let receives = &mut self.transfers.get().receives;
        // SAFETY: the caller's promise is the same.
        let expect = || unsafe { receives.expect(receive, buffer, range) };
        (!self.pipe.has_failed()).then(expect)
    }

    /// Starts an RDMA operation.
    ///
    /// # Safety
    /// The local memory must stay valid until the owner's event, and the peer must have registered
    /// the remote memory.
    pub unsafe fn start_rdma(&mut self, operation: Rdma) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.transfers.get().rdma.add(operation) };
        match self.pipe.has_failed() {
            true => self.pipe.shared.deferred.add(self.pipe.peer, Work::Abort),
            false => self.pipe.set_ready(),
        }
    }

    /// Takes a `Cts`, `Frag` or `Fin` with the flag `PIECE`.
    #[inline(never)]
    pub fn take_piece_frame(&mut self, header: Header, payload: &[u8]) {
        let word = payload.try_into().map(u64::from_le_bytes).ok();
        if Kind::of(header) == Kind::Frag {
            (self.transfers.get().rdma).take_key(frame::slot(header), word);
            self.pipe.set_ready();
        } else if let Some(word) = word {
            let request = PieceRequest::decode(header, word);
            (self.pipe.shared.deferred).report(Event::PieceRequested(self.pipe.peer, request));
        }
    }

    /// Where a module may write a chunk itself. Under `csum` chunks are verified first.
    pub fn place(&mut self, module: u8, header: Header, len: usize) -> Option<*mut u8> {
        let transfers = self
            .transfers
            .0
            .as_mut()
            .filter(|_| !self.pipe.is_checked());
        transfers?.receives.place(module, header, len)
    }

    /// Hears that a module has written a chunk where `place` said.
    pub fn placed(&mut self, module: u8, header: Header, len: usize) {
        self.transfers.get().receives.end_placement(module, header);
        self.book_chunk(header, len);
    }

    fn book_chunk(&mut self, header: Header, len: usize) {
        let pipe = &mut self.pipe;
        if header.low & WANTS_ANSWER != 0 {
            let stamp = frame::sequence(header).into();
            pipe.post_with(Kind::Receipt.header(0, header.high), Some(stamp));
        }
        if let Some(is_last) = self.transfers.get().receives.book(header, len) {
            pipe.note_progress();
            if is_last {
                (pipe.shared.deferred).add(pipe.peer, Work::AllReceived(frame::slot(header)));
            }
        }
    }

    /// Hears in an upcall that a module's link has broken.
    pub fn note_broken_link(&mut self, module: u8, cause: Error) {
        self.transfers.get().receives.end_placements(module);
        (self.pipe.shared.deferred).add(self.pipe.peer, Work::LinkBroke(module, cause));
    }

    /// Stops a module from writing anything more for this peer.
    pub(super) fn fence(&mut self, module: u8) {
        self.transfers.get().receives.end_placements(module);
        if let Some(link) = (self.pipe.links()).and_then(|it| it.all.get(it.index_of(module)?)) {
            link.module.fence(link.endpoint);
            (self.pipe).link_broke(module, Error::new(Scope::Rail, "it stalled in mid-message"));
        }
    }

    pub(super) fn run(&mut self, work: Work, modules: &[&'static Module]) {
        let (
            Transfers {
                sends,
                receives,
                rdma,
            },
            deferred,
        ) = (self.transfers.get(), &mut self.pipe.shared.deferred);
        match work {
            Work::LoanEnded(send) => sends.end_loan(send, deferred),
            Work::RdmaEnded(id, succeeded) => rdma.end_piece(id, succeeded, &mut self.pipe),
            Work::AllReceived(slot) => {
                // A link that was given up may be halfway through a chunk that has come another way.
                while let Some(module) = self.transfers.get().receives.writer_of(slot) {
                    self.fence(module);
                }
                if let Some(receive) = self.transfers.get().receives.remove(slot) {
                    (self.pipe.shared.deferred).report(Event::Received(receive, Delivery::Chunks));
                }
            }
            Work::LinkBroke(module, cause) => self.pipe.link_broke(module, cause),
            Work::Damage(module) => self.pipe.judge_damage(&modules[module as usize].label()),
            Work::Abort => {
                sends.end_all(deferred);
                receives.abort(deferred);
                rdma.abort(&mut self.pipe);
            }
        }
    }

    /// Gives back its memory if it has been idle since the last call. Returns whether it has.
    pub(super) fn trim(&mut self) -> bool {
        let is_idle = self.pipe.trim();
        if let Some(transfers) = self.transfers.0.as_mut().filter(|_| is_idle) {
            transfers.receives.shrink();
            if transfers.sends.is_empty() && transfers.rdma.is_empty() {
                (transfers.sends, transfers.rdma) = Default::default();
            }
        }
        is_idle
    }

    /// Whether a bulk send has yet to end.
    pub(super) fn is_sending(&self) -> bool {
        self.transfers.are(|it| !it.sends.is_empty())
    }

    /// Whether nothing is under way that could end without another ordered frame.
    pub fn is_at_rest(&self) -> bool {
        !self.is_sending()
            && !self.transfers.are(|it| !it.rdma.is_empty())
            && self.pipe.is_settled()
    }
}
