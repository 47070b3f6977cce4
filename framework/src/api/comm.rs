//! A communicator as the PML sees it, a context and a group, and the point-to-point calls on it.

use super::proc_refs::ProcRefs;
use super::process::job;
use super::request::{Message, Request};
use crate::error::Error;
use crate::group::{Members, Placement, RankList};
use crate::lock::is_shared;
use crate::pml::{
    Awaited, Contexts, Envelope, Fault, Owner, Pattern, Pml, Status, WaitReason, may_have_faults,
};
use crate::proc::Peer;
use crate::progress::{await_pml, poll_if_overdue, spin, test, wait_on_pml};
use crate::runtime::{Runtime, with_worker};
use crate::worker::Worker;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use trunkline_datatype::Buffer;

/// Any source, or any tag.
pub const ANY: i32 = -1;

/// Messages of different subcontexts never match each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subcontext {
    /// The program's own messages.
    User = 0,
    /// Those of collectives. A fabric with short tags keeps only the two highest and the lowest bits
    /// of their tags, except in the well-known context.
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
/// Each process picks its own id. A communicator whose members all have the same needs no table.
#[derive(Debug)]
pub struct Context(u32);

impl Context {
    const WORLD: u32 = 0;
    const ALONE: u32 = 1;
    const WELL_KNOWN: u32 = Contexts::WELL_KNOWN;

    /// Takes an id that is not in use.
    pub fn allocate() -> Result<Self, Error> {
        with_worker(|worker| worker.pml.allocate_context(None)).map(Self)
    }

    /// Takes the lowest id from `least` up that can be used.
    pub fn allocate_from(least: u32) -> Result<Self, Error> {
        with_worker(|worker| worker.pml.allocate_context(Some(least))).map(Self)
    }

    /// The id from which none has ever been in use.
    pub fn first_unused() -> u32 {
        with_worker(|worker| worker.pml.base.contexts.count())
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
    size: u32,
    /// The size and one more, or both 0 once it is revoked. The check of a rank then finds that too.
    limits: [AtomicU32; 2],
    /// The contexts whose revocation also ends this one's operations.
    parents: [Option<u32>; 2],
    members: Members,
    /// The members of a small communicator, which a send finds sooner here. Otherwise it is empty.
    table: Arc<[Peer]>,
    /// Each peer's context; empty if all have the same id as this process.
    contexts: Box<[u32]>,
    _remote_procs: ProcRefs,
}

impl PmlComm {
    /// The most members for which it keeps a table.
    const SMALL: usize = 256;

    /// Like [`of`](Self::of), from a table.
    pub fn new(context: Context, rank: u32, peers: Arc<[Peer]>, contexts: &[u32]) -> Self {
        Self::of(context, rank, peers.into(), contexts)
    }

    /// `contexts[i]` is the id that member `i` allocated; without any, all have the same. Receivers
    /// see `rank` as the source.
    pub fn of(context: Context, rank: u32, members: Members, contexts: &[u32]) -> Self {
        with_worker(|worker| worker.pml.bind_context(context.0, &members));
        let mut comm = Self::unbound(context, rank, members);
        if contexts.iter().any(|&theirs| theirs != comm.context.0) {
            comm.contexts = contexts.into();
        }
        if comm.joins_jobs() {
            comm._remote_procs = ProcRefs::to(comm.peers());
        }
        comm
    }

    fn unbound(context: Context, rank: u32, members: Members) -> Self {
        let size = members.list().len();
        let table = (size <= Self::SMALL).then(|| members.table().clone());
        Self {
            context,
            rank,
            size: size as u32,
            limits: [size as u32, size as u32 + 1].map(AtomicU32::new),
            parents: [None; 2],
            table: table.unwrap_or_default(),
            members,
            contexts: [].into(),
            _remote_procs: ProcRefs::default(),
        }
    }

    /// Every rank of the job.
    pub fn world() -> Self {
        let (rank, size) = job().map_or((0, 1), |job| (job.rank, job.size));
        let everybody = RankList::from(0..size).into();
        Self::of(Context(Context::WORLD), rank, everybody, &[])
    }

    /// This process alone.
    pub fn alone() -> Self {
        let own = Peer(job().map_or(0, |job| job.rank));
        Self::new(Context(Context::ALONE), 0, [own].into(), &[])
    }

    /// Like [`well_known_among`](Self::well_known_among), from a table.
    pub fn well_known(rank: u32, peers: Arc<[Peer]>) -> Self {
        Self::well_known_among(rank, peers.into())
    }

    /// One that needs no exchange. All of these share a context, so tags must tell them apart.
    pub fn well_known_among(rank: u32, members: Members) -> Self {
        Self::unbound(Context(Context::WELL_KNOWN), rank, members)
    }

    /// The same [well-known](Self::well_known_among) one, which has a [`fault`](Self::fault) too once a
    /// communicator with one of these context ids is revoked.
    pub fn within(self, parents: [Option<u32>; 2]) -> Self {
        Self { parents, ..self }
    }

    /// What receivers see as the source.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many peers there are.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The [`size`](Self::size), or 0 once it is revoked.
    #[inline(always)]
    pub fn usable_size(&self) -> u32 {
        self.limits[0].load(Relaxed)
    }

    /// Whether `from` is a rank or [`ANY`], and it is not revoked.
    #[inline(always)]
    pub fn can_receive_from(&self, from: i32) -> bool {
        (from.wrapping_sub(ANY) as u32) < self.limits[1].load(Relaxed)
    }

    /// The process behind `rank`.
    #[inline(always)]
    pub fn peer(&self, rank: u32) -> Peer {
        match self.table.get(rank as usize) {
            Some(&peer) => peer,
            None => self.peer_among_many(rank),
        }
    }

    #[cold]
    #[inline(never)]
    fn peer_among_many(&self, rank: u32) -> Peer {
        self.members.get(rank)
    }

    /// The process behind each rank.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The [`members`](Self::members) as a table, which takes memory for each.
    #[inline]
    pub fn peers(&self) -> &Arc<[Peer]> {
        self.members.table()
    }

    /// Whether some member belongs to another job, which may run another release.
    #[inline]
    pub fn joins_jobs(&self) -> bool {
        job().is_some_and(|job| !self.members.are_within(job.size))
    }

    /// The hosts of the members, of which this process must be one, if all belong to a job whose
    /// launcher says where its ranks run. All members get the same answer, without a message.
    pub fn placement(&self) -> Option<&Arc<Placement>> {
        let mapping = Runtime::current().mapping.get()?;
        (!self.joins_jobs()).then(|| self.members.placement_by(mapping, self.rank))
    }

    /// The same where the launcher does not say, from the [host](crate::Job::host) of each member.
    pub fn placement_on(&self, hosts: &[u64]) -> &Arc<Placement> {
        let segments = hosts.iter().map(|&host| (host, 1));
        self.members.placement(segments, self.rank)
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
        // SAFETY: the caller's promise is the same.
        unsafe { self.start_receive(self.pattern(subcontext, from, tag), data, Owner::Waiting) }
    }

    /// Like [`irecv`](Self::irecv) of the program's messages. But if it is from [`ANY`] and a member dies,
    /// it stays posted, and waits end with [`Fault::PENDING`] until that is
    /// [acknowledged](Self::acknowledge). As a future it does not end then.
    ///
    /// # Safety
    /// `data` must stay writable until the request ends.
    #[inline]
    pub unsafe fn irecv_resumable(&self, from: i32, tag: i32, data: &Buffer) -> Request {
        let pattern = self.pattern(Subcontext::User, from, tag);
        // SAFETY: the caller's promise is the same.
        unsafe { self.start_receive(pattern, data, Owner::Resuming) }
    }

    /// # Safety
    /// `data` must stay writable until the request ends.
    #[inline(always)]
    unsafe fn start_receive(&self, pattern: Pattern, data: &Buffer, owner: Owner) -> Request {
        Request(with_worker(
            #[inline(always)]
            // SAFETY: the caller's promise is the same.
            |worker| unsafe { worker.pml.receive(pattern, &self.members, data, owner) },
        ))
    }

    /// Describes the message that a receive would get, if it is here. Makes no progress.
    #[inline]
    pub fn peek(&self, subcontext: Subcontext, from: i32, tag: i32) -> Option<Status> {
        let pattern = self.pattern(subcontext, from, tag);
        with_worker(|worker| worker.pml.probe(pattern, &self.members, false))
            .map(|(_, status)| status)
    }

    /// Like [`peek`](Self::peek), but no other receive can get the message.
    #[inline]
    pub fn claim(&self, subcontext: Subcontext, from: i32, tag: i32) -> Option<(Message, Status)> {
        let pattern = self.pattern(subcontext, from, tag);
        let (message, status) =
            with_worker(|worker| worker.pml.probe(pattern, &self.members, true))?;
        Some((message.map_or(Message::NONE, Message), status))
    }

    /// Whether [`peek`](Self::peek) finds something, after a round of progress if need be.
    #[inline(always)]
    pub fn poll_message(&self, subcontext: Subcontext, from: i32, tag: i32) -> bool {
        let pattern = self.pattern(subcontext, from, tag);
        test(Runtime::current(), |pml| {
            pml.has_message(pattern, &self.members)
        })
    }

    /// Makes progress until [`peek`](Self::peek) finds something, which another thread may then take.
    pub fn await_message(&self, subcontext: Subcontext, from: i32, tag: i32) {
        let pattern = self.pattern(subcontext, from, tag);
        let has_come = |pml: &mut Pml| pml.has_message(pattern, &self.members);
        await_pml(Runtime::current(), Awaited::Probe(pattern), has_come);
    }

    /// The reason of a wait for [`peek`](Self::peek) or [`claim`](Self::claim) to find something.
    pub fn probing(&self, subcontext: Subcontext, from: i32, tag: i32) -> WaitReason {
        WaitReason(Awaited::Probe(self.pattern(subcontext, from, tag)))
    }

    /// Its revocation, or else the failure of some member. Cheap while there is none.
    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        with_worker(
            |Worker { pml, .. }| match pml.base.procs.is_cut_off() || may_have_faults() {
                true => self.look_up_fault(pml),
                false => None,
            },
        )
    }

    #[cold]
    #[inline(never)]
    fn look_up_fault(&self, pml: &Pml) -> Option<Fault> {
        if self.context.0 != Context::WELL_KNOWN {
            return pml.fault_of_context(self.context.0);
        }
        let mut parents = self.parents.into_iter().flatten();
        if let Some(fault) = parents.find_map(|it| pml.base.faults.revocation(it)) {
            return Some(fault);
        }
        let is_member = |peer| self.members.list().position(peer).is_some();
        (pml.base.procs.failed_among(is_member)).map(|peer| Fault::Peer(Peer(peer)))
    }

    /// Waits for `request`. Once this communicator or its `opposite` has a [`fault`](Self::fault), the
    /// request is cancelled, since its peer may have given up.
    #[inline]
    pub fn finish<'a>(
        &'a self,
        mut request: Request,
        opposite: Option<&'a Self>,
    ) -> impl Future<Output = Result<(), Fault>> + use<'a> {
        let mut failure = None;
        poll_fn(move |context| {
            loop {
                if let Poll::Ready(status) = Pin::new(&mut request).poll(context) {
                    return Poll::Ready(status.fault.or(failure).map_or(Ok(()), Err));
                }
                if failure.is_some() {
                    return Poll::Pending;
                }
                failure = self.fault().or_else(|| opposite?.fault());
                if failure.is_none() {
                    return Poll::Pending;
                }
                request.cancel();
            }
        })
    }

    /// Ends its pending operations in this process with `fault`, usually [`Fault::REVOKED`]. Later ones
    /// must check [`usable_size`](Self::usable_size) or [`can_receive_from`](Self::can_receive_from) first.
    pub fn revoke(&self, fault: Fault) {
        if self.limits[1].swap(0, Relaxed) != 0 {
            self.limits[0].store(0, Relaxed);
            with_worker(|worker| worker.pml.revoke(self.context.0, fault));
        }
    }

    /// Gives it the name by which [`revoke_freed`](crate::revoke_freed) finds its operations.
    pub fn set_identity(&self, identity: u64) {
        with_worker(|it| (it.pml.base.contexts).set_identity(self.context.0, Some(identity)));
    }

    /// Whether it has been [revoked](Self::revoke).
    pub fn is_revoked(&self) -> bool {
        self.limits[1].load(Relaxed) == 0
    }

    /// Lets receives from any source go on although `peers` have failed.
    pub fn acknowledge(&self, peers: &[Peer]) {
        with_worker(|worker| worker.pml.acknowledge(self.context.0, peers));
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
            peer: self.peer(to).0,
            context: 2 * self.contexts.get(to as usize).unwrap_or(&self.context.0)
                + subcontext as u32,
            home: 2 * self.context.0 + subcontext as u32,
            source: self.rank,
            tag,
        }
    }
}
