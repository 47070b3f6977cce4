//! A communicator as the PML sees it, a context and a group, and the point-to-point calls on it.

use super::proc_refs::ProcRefs;
use super::process::job;
use super::request::{Message, Request};
use crate::error::Error;
use crate::lock::is_shared;
use crate::pml::{Awaited, Envelope, Fault, Pattern, Pml, Status, WaitReason};
use crate::proc::Peer;
use crate::progress::{await_pml, poll_if_overdue, spin, test, wait_on_pml};
use crate::runtime::{Runtime, with_worker};
use std::sync::Arc;
use trunkline_datatype::Buffer;

/// Any source, or any tag.
pub const ANY: i32 = -1;

/// Messages of different subcontexts never match each other.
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
        with_worker(|worker| worker.pml.allocate_context()).map(Self)
    }

    /// What peers address it by.
    pub fn id(&self) -> u32 {
        self.0
    }
}

impl Drop for Context {
    /// Receives that are pending on it still complete.
    fn drop(&mut self) {
        with_worker(|worker| worker.pml.free_context(self.0));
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
    _remote_procs: ProcRefs,
}

impl PmlComm {
    /// `contexts[i]` is the id that `peers[i]` allocated. Receivers see `rank` as the source.
    pub fn new(context: Context, rank: u32, peers: Arc<[Peer]>, contexts: &[u32]) -> Self {
        with_worker(|worker| worker.pml.base.contexts.bind(context.0, &peers));
        let uniform = contexts.iter().all(|&theirs| theirs == context.0);
        Self {
            context,
            rank,
            _remote_procs: ProcRefs::to(&peers),
            peers,
            contexts: if uniform { [].into() } else { contexts.into() },
        }
    }

    /// Every rank of the job.
    pub fn world() -> Self {
        let (rank, size) = job().map_or((0, 1), |job| (job.rank, job.size));
        let everybody = (0..size).map(Peer).collect();
        Self::new(Context(Context::WORLD), rank, everybody, &[])
    }

    /// This process alone.
    pub fn alone() -> Self {
        let own = Peer(job().map_or(0, |job| job.rank));
        Self::new(Context(Context::ALONE), 0, [own].into(), &[])
    }

    /// One that needs no exchange. All of these share a context, so tags must tell them apart.
    pub fn well_known(rank: u32, peers: Arc<[Peer]>) -> Self {
        Self {
            context: Context(Context::WELL_KNOWN),
            rank,
            peers,
            contexts: [].into(),
            _remote_procs: ProcRefs::default(),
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

    /// The process behind `rank`.
    #[inline]
    pub fn peer(&self, rank: u32) -> Peer {
        self.peers[rank as usize]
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
        subcontext: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
    ) -> Result<(), Fault> {
        // SAFETY: the buffer outlives the wait.
        match unsafe { self.start_send(subcontext, to, tag, data, mode, true) }.into_raw() {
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
        subcontext: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
    ) -> Request {
        // SAFETY: the caller's promise is the same.
        unsafe { self.start_send(subcontext, to, tag, data, mode, false) }
    }

    /// Receives. `from` and `tag` may be [`ANY`].
    ///
    /// # Safety
    /// `data` must be writable.
    #[inline(always)]
    pub unsafe fn recv(
        &self,
        subcontext: Subcontext,
        from: i32,
        tag: i32,
        data: &Buffer,
    ) -> Status {
        let (runtime, pattern) = (Runtime::current(), self.pattern(subcontext, from, tag));
        let begun = runtime.with_worker(
            #[inline(always)]
            |worker| {
                // SAFETY: the buffer outlives the wait, and the receive is ended below.
                if is_shared() || !unsafe { worker.pml.begin_blocking(pattern, data) } {
                    return None;
                }
                let is_due = worker.flush_and_count();
                Some((is_due, spin(runtime, worker, Pml::is_blocking_over)))
            },
        );
        let Some((is_due, is_over)) = begun else {
            // SAFETY: the buffer outlives the wait.
            return unsafe { self.irecv(subcontext, from, tag, data) }.wait();
        };
        if is_due {
            poll_if_overdue(runtime);
        }
        if !is_over {
            wait_on_pml(runtime, Awaited::BlockingReceive, &Pml::is_blocking_over);
        }
        let mut status = Status::EMPTY;
        match runtime.with_worker(|worker| worker.pml.end_blocking(&mut status)) {
            0 => status,
            request => Request(request).wait(),
        }
    }

    /// Starts a receive. `from` and `tag` may be [`ANY`].
    ///
    /// # Safety
    /// `data` must stay writable until the request ends.
    #[inline]
    pub unsafe fn irecv(
        &self,
        subcontext: Subcontext,
        from: i32,
        tag: i32,
        data: &Buffer,
    ) -> Request {
        let pattern = self.pattern(subcontext, from, tag);
        // SAFETY: the caller's promise is the same.
        Request(with_worker(|worker| unsafe {
            worker.pml.receive(pattern, data)
        }))
    }

    /// Describes the message that a receive would get, if it is here. Makes no progress.
    #[inline]
    pub fn peek(&self, subcontext: Subcontext, from: i32, tag: i32) -> Option<Status> {
        with_worker(|worker| worker.pml.probe(self.pattern(subcontext, from, tag), false))
            .map(|(_, status)| status)
    }

    /// Like [`peek`](Self::peek), but no other receive can get the message.
    #[inline]
    pub fn claim(&self, subcontext: Subcontext, from: i32, tag: i32) -> Option<(Message, Status)> {
        let (message, status) =
            with_worker(|worker| worker.pml.probe(self.pattern(subcontext, from, tag), true))?;
        Some((message.map_or(Message::NONE, Message), status))
    }

    /// Whether [`peek`](Self::peek) finds something, after a round of progress if need be.
    #[inline(always)]
    pub fn poll_message(&self, subcontext: Subcontext, from: i32, tag: i32) -> bool {
        let pattern = self.pattern(subcontext, from, tag);
        test(Runtime::current(), |pml| pml.has_message(pattern))
    }

    /// Makes progress until [`peek`](Self::peek) finds something, which another thread may then take.
    pub fn await_message(&self, subcontext: Subcontext, from: i32, tag: i32) {
        let pattern = self.pattern(subcontext, from, tag);
        let has_come = |pml: &mut Pml| pml.has_message(pattern);
        await_pml(Runtime::current(), Awaited::Probe(pattern), has_come);
    }

    /// The reason of a wait for [`peek`](Self::peek) or [`claim`](Self::claim) to find something.
    pub fn probing(&self, subcontext: Subcontext, from: i32, tag: i32) -> WaitReason {
        WaitReason(Awaited::Probe(self.pattern(subcontext, from, tag)))
    }

    /// The failure of some member, if there is one. Cheap while there is none.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        with_worker(|worker| worker.pml.base.procs.failed_among(&self.peers))
            .map(|peer| Fault::Peer(Peer(peer)))
    }

    #[inline(always)]
    fn pattern(&self, subcontext: Subcontext, from: i32, tag: i32) -> Pattern {
        Pattern::new(2 * self.context.0 + subcontext as u32, from, tag)
    }

    /// # Safety
    /// `data` must stay readable until the request ends.
    #[inline(always)]
    unsafe fn start_send(
        &self,
        subcontext: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
        blocking: bool,
    ) -> Request {
        let (runtime, envelope) = (Runtime::current(), self.envelope(subcontext, to, tag));
        let (is_sent, is_due) = runtime.with_worker(
            #[inline(always)]
            |worker| {
                // A sleeping thread has armed neither for a frame to itself nor for a blocked one.
                worker.pml.base.bml.mark_changed();
                // SAFETY: the caller's promise is the same.
                let is_sent =
                    mode == Mode::Standard && unsafe { worker.pml.send_inline(envelope, data) };
                (is_sent, blocking && worker.pacing.count_call())
            },
        );
        let request = match is_sent {
            true => Request::DONE,
            // SAFETY: the caller's promise is the same.
            false => unsafe { self.start_any_send(subcontext, to, tag, data, mode, blocking) },
        };
        Peer(envelope.peer).count_in(runtime, data.len(), false);
        if is_due {
            poll_if_overdue(runtime);
        }
        request
    }

    /// Takes the arguments afresh, so that the inline path keeps nothing in memory for it.
    ///
    /// # Safety
    /// `data` must stay readable until the request ends.
    #[inline(never)]
    unsafe fn start_any_send(
        &self,
        subcontext: Subcontext,
        to: u32,
        tag: i32,
        data: &Buffer,
        mode: Mode,
        blocking: bool,
    ) -> Request {
        let envelope = self.envelope(subcontext, to, tag);
        let synchronous = mode == Mode::Synchronous;
        Request(with_worker(|worker| {
            worker.pml.base.bml.mark_changed();
            // SAFETY: the caller's promise is the same.
            unsafe { worker.pml.send(envelope, data, synchronous, blocking) }
        }))
    }

    #[inline(always)]
    fn envelope(&self, subcontext: Subcontext, to: u32, tag: i32) -> Envelope {
        Envelope {
            peer: self.peers[to as usize].0,
            context: 2 * self.contexts.get(to as usize).unwrap_or(&self.context.0)
                + subcontext as u32,
            home: 2 * self.context.0 + subcontext as u32,
            source: self.rank,
            tag,
        }
    }
}
