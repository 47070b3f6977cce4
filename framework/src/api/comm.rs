//! The addressing of a communicator, and point-to-point calls on it.

use super::{Message, Request};

use crate::dpm::ProcRefs;
use crate::lock::is_shared;
use crate::pml::{Envelope, Ob1, Pattern};
use crate::progress::{catch_up, wait_on_protocol, with_engine};
use crate::watchdog::{Topic, WaitReason};
use crate::{Error, Fault, Peer, Status, job};
use std::sync::Arc;
use trunkline_datatype::Buffer;

/// Any source, or any tag.
pub const ANY: i32 = -1;

/// Messages of different lanes never match each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subcontext {
    /// The program's own messages.
    User = 0,
    /// Those of collectives.
    Collective = 1,
}

/// When a send is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer is free.
    Standard,
    /// Once, besides, its receive has been posted.
    Synchronous,
}

/// A matching space of this process.
///
/// Each process picks its own id, so making a communicator needs no agreement, only an exchange.
#[derive(Debug)]
pub struct Context(u32);

impl Context {
    const WORLD: u32 = 0;
    const ALONE: u32 = 1;
    const WELL_KNOWN: u32 = 2;

    /// Takes an id that is not in use.
    pub fn allocate() -> Result<Self, Error> {
        with_engine(|engine| engine.pml.allocate_context()).map(Self)
    }

    /// What peers address it by.
    pub fn id(&self) -> u32 {
        self.0
    }
}

impl Drop for Context {
    /// Receives that are pending on it still complete.
    fn drop(&mut self) {
        with_engine(|engine| engine.pml.free_context(self.0));
    }
}

/// The processes that a communicator sends to and receives from.
#[derive(Debug)]
pub struct PmlComm {
    context: Context,
    rank: u32,
    peers: Arc<[Peer]>,
    /// Each peer's context; empty if all have the same id as this process.
    contexts: Box<[u32]>,
    _guests: ProcRefs,
}

impl PmlComm {
    /// `contexts[i]` is the id that `peers[i]` allocated. Receivers see `rank` as the source.
    pub fn new(context: Context, rank: u32, peers: Arc<[Peer]>, contexts: &[u32]) -> Self {
        with_engine(|engine| engine.pml.bind_context(context.0, &peers));
        let uniform = contexts.iter().all(|&theirs| theirs == context.0);
        Self {
            context,
            rank,
            _guests: ProcRefs::on(&peers),
            peers,
            contexts: if uniform { [].into() } else { contexts.into() },
        }
    }

    /// Every rank of the job.
    pub fn world() -> Self {
        let (rank, size) = job().map_or((0, 1), |job| (job.rank, job.size));
        Self::new(
            Context(Context::WORLD),
            rank,
            (0..size).map(Peer).collect(),
            &[],
        )
    }

    /// This process alone.
    pub fn alone() -> Self {
        Self::new(
            Context(Context::ALONE),
            0,
            [Peer(job().map_or(0, |job| job.rank))].into(),
            &[],
        )
    }

    /// A team that needs no exchange. All such teams share a context, so tags must tell them apart.
    pub fn well_known(rank: u32, peers: Arc<[Peer]>) -> Self {
        Self {
            context: Context(Context::WELL_KNOWN),
            rank,
            peers,
            contexts: [].into(),
            _guests: ProcRefs::default(),
        }
    }

    /// What receivers see as the source.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many peers there are.
    #[inline]
    pub fn size(&self) -> u32 {
        self.peers.len() as u32
    }

    /// The process behind each rank.
    #[inline]
    pub fn peers(&self) -> &Arc<[Peer]> {
        &self.peers
    }

    /// The id of this process's context.
    #[inline]
    pub fn context_id(&self) -> u32 {
        self.context.0
    }

    /// Sends, and returns once `data` is free.
    ///
    /// # Safety
    /// `data` must be readable.
    #[inline(always)]
    pub unsafe fn send(
        &self,
        lane: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
    ) -> Result<(), Fault> {
        // SAFETY: the buffer outlives the wait.
        match unsafe { self.start_send(lane, to, tag, data, mode, true) }.into_raw() {
            0 => Ok(()),
            pending => Request(pending).wait().fault.map_or(Ok(()), Err),
        }
    }

    /// Starts a send. A small one is usually [`Request::DONE`] at once.
    ///
    /// # Safety
    /// `data` must stay readable until the request ends.
    #[inline(always)]
    pub unsafe fn isend(
        &self,
        lane: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
    ) -> Request {
        // SAFETY: the caller's promise is the same.
        unsafe { self.start_send(lane, to, tag, data, mode, false) }
    }

    /// Receives. `from` and `tag` may be [`ANY`].
    ///
    /// # Safety
    /// `data` must be writable.
    #[inline(always)]
    pub unsafe fn recv(&self, lane: Subcontext, from: i32, tag: i32, data: &Buffer) -> Status {
        let pattern = self.pattern(lane, from, tag);
        // SAFETY: the buffer outlives the wait, on either path.
        let request = unsafe {
            // Another thread could take the place between the two steps that end a direct receive.
            if with_engine(|engine| !is_shared() && engine.pml.receive_directly(pattern, data)) {
                wait_on_protocol(Topic::DirectReceive, Ob1::is_direct_over);
                match with_engine(|engine| engine.pml.end_direct()) {
                    0 => return with_engine(|engine| engine.pml.direct_status()),
                    request => Request(request),
                }
            } else {
                self.irecv(lane, from, tag, data)
            }
        };
        request.wait()
    }

    /// Starts a receive. `from` and `tag` may be [`ANY`].
    ///
    /// # Safety
    /// `data` must stay writable until the request ends.
    #[inline]
    pub unsafe fn irecv(&self, lane: Subcontext, from: i32, tag: i32, data: &Buffer) -> Request {
        let pattern = self.pattern(lane, from, tag);
        // SAFETY: the caller's promise is the same.
        Request(with_engine(|engine| unsafe {
            engine.pml.receive(pattern, data)
        }))
    }

    /// Describes the message that a receive would get, if it is here. Makes no progress.
    pub fn peek(&self, lane: Subcontext, from: i32, tag: i32) -> Option<Status> {
        with_engine(|engine| engine.pml.probe(self.pattern(lane, from, tag), false))
            .map(|(_, status)| status)
    }

    /// Like [`peek`](Self::peek), but no other receive can get the message.
    pub fn claim(&self, lane: Subcontext, from: i32, tag: i32) -> Option<(Message, Status)> {
        let (message, status) =
            with_engine(|engine| engine.pml.probe(self.pattern(lane, from, tag), true))?;
        Some((message.map_or(Message::NONE, Message), status))
    }

    /// The subject of a wait for [`peek`](Self::peek) or [`claim`](Self::claim) to find something.
    pub fn probing(&self, lane: Subcontext, from: i32, tag: i32) -> WaitReason {
        WaitReason(Topic::Probe(self.pattern(lane, from, tag)))
    }

    /// The failure of some member, if there is one. Cheap while there is none.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        with_engine(|engine| engine.pml.failed_among(&self.peers))
            .map(|peer| Fault::Peer(Peer(peer)))
    }

    #[inline(always)]
    fn pattern(&self, lane: Subcontext, from: i32, tag: i32) -> Pattern {
        Pattern::new(2 * self.context.0 + lane as u32, from, tag)
    }

    /// # Safety
    /// `data` must stay readable until the request ends.
    #[inline(always)]
    unsafe fn start_send(
        &self,
        lane: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
        blocking: bool,
    ) -> Request {
        let envelope = self.envelope(lane, to, tag);
        let (is_sent, is_due) = with_engine(
            #[inline(always)]
            |engine| {
                // A sleeping thread has armed neither for a frame to itself nor for a blocked one.
                engine.pml.stir();
                // SAFETY: the caller's promise is the same.
                let is_sent =
                    mode == Mode::Standard && unsafe { engine.pml.send_express(envelope, data) };
                (is_sent, blocking && engine.count_call())
            },
        );
        let request = match is_sent {
            true => Request::DONE,
            // SAFETY: the caller's promise is the same.
            false => unsafe { self.start_any_send(lane, to, tag, data, mode, blocking) },
        };
        Peer(envelope.peer).count_sent(data.len());
        if is_due {
            catch_up();
        }
        request
    }

    /// Takes the arguments afresh, so that the express path keeps nothing in memory for it.
    ///
    /// # Safety
    /// `data` must stay readable until the request ends.
    #[inline(never)]
    unsafe fn start_any_send(
        &self,
        lane: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
        blocking: bool,
    ) -> Request {
        let (envelope, synchronous) = (self.envelope(lane, to, tag), mode == Mode::Synchronous);
        Request(with_engine(|engine| {
            engine.pml.stir();
            // SAFETY: the caller's promise is the same.
            unsafe { engine.pml.send(envelope, data, synchronous, blocking) }
        }))
    }

    #[inline(always)]
    fn envelope(&self, lane: Subcontext, to: u32, tag: i32) -> Envelope {
        Envelope {
            peer: self.peers[to as usize].0,
            context: 2 * self.contexts.get(to as usize).unwrap_or(&self.context.0) + lane as u32,
            home: 2 * self.context.0 + lane as u32,
            source: self.rank,
            tag,
        }
    }
}
