//! The PML of a runtime: it passes each call, and each event of the BML, to ob1 or to cm.

use super::base::{
    Base, Contexts, Envelope, Fault, Faults, Owner, Pattern, Pending, Phase, RequestId, Requests,
    Status, may_have_faults,
};
use super::cm::Cm;
use super::ob1::Ob1;
use crate::bml::{Bml, Event, Rdma};
use crate::error::Error;
use crate::frame::Kind;
use crate::group::Members;
use crate::proc::{Peer, ProcTable};
use std::time::Duration;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::abi::{Bytes, TaggedLimits};

/// Which PML to run.
#[derive(Clone, Copy)]
pub(crate) enum Choice {
    /// With the bytes of unexpected messages above which senders wait.
    Ob1(usize),
    /// On the BML's only module, which has these limits.
    Cm(TaggedLimits),
}

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost every message a load"
)]
pub(super) enum Component {
    Ob1(Ob1),
    Cm(Cm),
    /// Before `init`, after `stop`, and once cm has lost its module. Every operation fails.
    Stopped,
}

/// What the PML leaves to the runtime, because it may block or takes other locks.
#[derive(Default)]
pub(crate) struct AfterUnlock {
    /// The peers whose modex entry must be fetched.
    pub unresolved: Vec<u32>,
    /// The peers whose route has changed.
    pub rerouted: Vec<u32>,
    /// The peers about which the launcher must be asked before they are given up.
    pub suspected: Vec<u32>,
    /// A peer has been given up or a context revoked, which every task must hear.
    pub has_failure: bool,
    /// The watchdog wants a look at the launcher.
    pub checks_launcher: bool,
}

pub(crate) struct Pml {
    pub base: Base,
    pub(super) component: Component,
    pub after_unlock: Option<AfterUnlock>,
    /// Set with `after_unlock`, with notices, and while a thread sleeps, so that the hot path tests
    /// one flag for all three.
    pub needs_care_at_unlock: bool,
    /// The `Disconnect` frames that have come, each with its sender and its high word. The next
    /// thorough round acts on them.
    pub disconnects: Vec<(u32, u64)>,
    /// The module whose upcalls are arriving.
    pub(super) polled: u8,
}

impl Pml {
    /// A PML that has not started, on a BML without modules.
    pub fn new(bml: Bml) -> Self {
        let (mut procs, contexts, requests) =
            (ProcTable::default(), Contexts::new(), Requests::new());
        procs.fail_all("MPI is not initialised".to_owned());
        Self {
            base: Base {
                procs,
                contexts,
                faults: Faults::default(),
                requests,
                bml,
            },
            component: Component::Stopped,
            after_unlock: None,
            needs_care_at_unlock: false,
            disconnects: Vec::new(),
            polled: 0,
        }
    }

    pub fn start(&mut self, procs: ProcTable, bml: Bml, choice: Choice) {
        (self.base.procs, self.base.bml) = (procs, bml);
        self.base.faults = Faults::default();
        self.component = match choice {
            Choice::Ob1(budget) => Component::Ob1(Ob1::new(&self.base, budget)),
            Choice::Cm(limits) => Component::Cm(Cm::new(&mut self.base, limits)),
        };
    }

    /// Fails every request, now and from now on. No module may touch their buffers any more.
    pub fn stop(&mut self, cause: String) {
        let base = &mut self.base;
        base.bml.clear();
        base.procs.fail_all(cause);
        base.requests.fail_all(Status::failed(base.procs.rank()));
        self.component = Component::Stopped;
        self.after_unlock().has_failure = true;
    }

    /// Where to note work for after the lock is released.
    pub fn after_unlock(&mut self) -> &mut AfterUnlock {
        self.needs_care_at_unlock = true;
        self.after_unlock.get_or_insert_default()
    }

    /// ob1 and what it stands on, if that is the PML.
    #[inline(always)]
    pub fn ob1(&mut self) -> Option<(&mut Ob1, &mut Base)> {
        match &mut self.component {
            Component::Ob1(ob1) => Some((ob1, &mut self.base)),
            _ => None,
        }
    }

    #[cold]
    fn refuse(&mut self) -> RequestId {
        (self.base.requests).finished(Status::failed(self.base.procs.rank()))
    }

    /// Sends a small contiguous message with one call into a module, if nothing is in the way. That
    /// is never so under cm, which sends no frames.
    ///
    /// # Safety
    /// The buffer must be readable.
    #[inline(always)]
    pub unsafe fn send_inline(&mut self, envelope: Envelope, buffer: &Buffer) -> bool {
        let (header, len) = (envelope.header(Kind::Eager), buffer.len());
        let data = buffer.as_contiguous();
        data.is_some_and(|data| {
            (self.base.bml).send_inline(envelope.peer, header, Bytes { data, len })
        })
    }

    /// Starts any send. Returns request 0 if it is complete already.
    ///
    /// # Safety
    /// The buffer must stay readable until the request ends.
    #[inline]
    pub unsafe fn send(
        &mut self,
        envelope: Envelope,
        buffer: &Buffer,
        synchronous: bool,
        blocking: bool,
    ) -> RequestId {
        let base = &mut self.base;
        // SAFETY: the caller's promise is the same.
        let request = unsafe {
            match &mut self.component {
                Component::Ob1(ob1) => {
                    ob1.sender
                        .send(base, envelope, buffer, synchronous, blocking)
                }
                Component::Cm(cm) => cm.send(base, envelope, buffer, synchronous),
                Component::Stopped => self.refuse(),
            }
        };
        if self.base.bml.has_events() {
            self.work();
        }
        request
    }

    /// Starts a receive from one of `members`.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    #[inline(always)]
    pub unsafe fn receive(
        &mut self,
        pattern: Pattern,
        members: &Members,
        buffer: &Buffer,
        owner: Owner,
    ) -> RequestId {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match &mut self.component {
                Component::Ob1(ob1) => match ob1.receiver.take_unexpected(pattern) {
                    Some(message) => self.receive_claimed(message, buffer),
                    None => ob1.receiver.post(&mut self.base, pattern, buffer, owner),
                },
                Component::Cm(cm) => {
                    let request = cm.receive(&mut self.base, pattern, members, buffer);
                    self.work();
                    request
                }
                Component::Stopped => self.refuse(),
            }
        }
    }

    /// Starts a blocking receive that needs no request, if that is possible.
    ///
    /// # Safety
    /// The buffer must stay in place and writable until [`Self::end_blocking`].
    #[inline(always)]
    pub unsafe fn begin_blocking(&mut self, pattern: Pattern, buffer: &Buffer) -> bool {
        // SAFETY: the caller's promise is the same.
        (self.ob1()).is_some_and(|(ob1, base)| unsafe {
            ob1.receiver.begin_blocking(base, pattern, buffer)
        })
    }

    #[inline(always)]
    pub fn is_blocking_over(&mut self) -> bool {
        (self.ob1()).is_none_or(|(ob1, _)| ob1.receiver.blocking.is_over())
    }

    /// Ends a blocking receive that is over. Returns the request to wait for instead, or else 0 and
    /// sets its `status`.
    #[inline(always)]
    pub fn end_blocking(&mut self, status: &mut Status) -> RequestId {
        match self.ob1() {
            Some((ob1, _)) => ob1.receiver.blocking.end(status),
            None => self.refuse(),
        }
    }

    /// Receives a message that no other receive can get any more.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    pub unsafe fn receive_claimed(&mut self, message: u32, buffer: &Buffer) -> RequestId {
        // SAFETY: the caller's promise is the same.
        let request = unsafe {
            match &mut self.component {
                Component::Ob1(ob1) => {
                    (ob1.receiver).receive_unexpected(&mut self.base, message, buffer)
                }
                Component::Cm(cm) => cm.receive_claimed(&mut self.base, message, buffer),
                Component::Stopped => self.refuse(),
            }
        };
        self.base.bml.mark_changed();
        self.work();
        request
    }

    /// Describes the oldest message that a pattern accepts, and takes it out of the queue if `claim`.
    /// If its sender has failed instead, the status says so and names no message.
    pub fn probe(
        &mut self,
        pattern: Pattern,
        members: &Members,
        claim: bool,
    ) -> Option<(Option<u32>, Status)> {
        match &mut self.component {
            Component::Ob1(ob1) => match ob1.receiver.probe(pattern, claim) {
                Some((message, status)) => return Some((Some(message), status)),
                None => ob1.credits.note_probe(pattern),
            },
            Component::Cm(cm) => {
                if let found @ Some(_) = cm.probe(&mut self.base, pattern, members, claim) {
                    return found;
                }
                self.work();
            }
            Component::Stopped => return Some((None, Status::failed(self.base.procs.rank()))),
        }
        Some((None, Status::of(self.base.fault_of(pattern)?)))
    }

    /// Whether [`Self::probe`] finds something.
    #[inline(always)]
    pub fn has_message(&mut self, pattern: Pattern, members: &Members) -> bool {
        if let Some((ob1, _)) = self.ob1()
            && !ob1.receiver.has_messages(pattern.context)
            && !may_have_faults()
        {
            ob1.credits.note_probe(pattern);
            return false;
        }
        self.probe(pattern, members, false).is_some()
    }

    /// Withdraws a request, unless its data is moving already.
    pub fn cancel(&mut self, id: RequestId) {
        let base = &mut self.base;
        match (&mut self.component, base.requests.phase(id)) {
            (Component::Ob1(ob1), Phase::Sending(send)) => ob1.sender.cancel(base, send),
            (Component::Ob1(ob1), _) => {
                (ob1.receiver).withdraw(&mut base.requests, id, Status::CANCELLED)
            }
            (Component::Cm(cm), _) => cm.cancel(base, id),
            (Component::Stopped, _) => {}
        }
        base.bml.mark_changed();
    }

    /// A request that the BML ends with `Event::Copied`.
    pub fn start_moving(&mut self) -> RequestId {
        self.base.requests.start_bare(Phase::Moving)
    }

    /// Starts the one-sided transfer that `operation` makes from its request.
    ///
    /// # Safety
    /// The local memory must stay valid until the request ends, and the peer must have registered
    /// the remote memory.
    pub unsafe fn start_rdma(
        &mut self,
        peer: u32,
        operation: impl FnOnce(RequestId) -> Rdma,
    ) -> RequestId {
        let request = self.start_moving();
        // SAFETY: the caller's promise is the same.
        unsafe { self.base.bml.endpoint(peer).start_rdma(operation(request)) };
        self.base.bml.mark_changed();
        self.work();
        request
    }

    pub fn allocate_context(&mut self, least: Option<u32>) -> Result<u32, Error> {
        let is_unused = |id| match &self.component {
            Component::Ob1(ob1) => !ob1.receiver.is_context_in_use(id),
            Component::Cm(cm) => !cm.is_context_in_use(id),
            Component::Stopped => true,
        };
        let id = match least {
            Some(least) => self.base.contexts.allocate_from(least, is_unused)?,
            None => self.base.contexts.allocate(is_unused)?,
        };
        self.base.contexts.set_identity(id, None);
        if let Some((ob1, base)) = self.ob1() {
            ob1.receiver.open_context(id, base.contexts.count());
        }
        Ok(id)
    }

    pub fn max_tag(&self) -> i32 {
        match &self.component {
            Component::Cm(cm) => cm.max_tag(),
            _ => i32::MAX,
        }
    }

    pub fn free_context(&mut self, id: u32) {
        self.base.contexts.free(id);
        if let Some((ob1, base)) = self.ob1() {
            if may_have_faults() && base.faults.revocation(id).is_some() {
                ob1.receiver.drop_revoked(id);
            }
            ob1.receiver.close_context(id);
        }
    }

    /// Says who the source ranks of a context are.
    pub fn bind_context(&mut self, id: u32, members: &Members) {
        let base = &mut self.base;
        base.contexts.bind(id, members);
        if may_have_faults() {
            base.faults.renew(&base.contexts, id, &base.procs);
        }
    }

    /// Fails every operation on a context, now and from now on. Only ob1 can.
    pub fn revoke(&mut self, id: u32, fault: Fault) {
        self.base.faults.revoke(id, fault);
        if let Some((ob1, base)) = self.ob1() {
            ob1.sender.revoke(base, id, fault);
            ob1.receiver.review_all(base);
            ob1.receiver.drop_revoked(id);
        }
        self.base.bml.mark_changed();
        self.after_unlock().has_failure = true;
        self.work();
    }

    /// Lets a context's receives from any source go on although `peers` have failed.
    pub fn acknowledge(&mut self, id: u32, peers: &[Peer]) {
        self.base.faults.acknowledge(id, peers);
        if let Some((ob1, base)) = self.ob1() {
            ob1.receiver.review_all(base);
        }
    }

    /// Why no collective can succeed on a context.
    pub fn fault_of_context(&self, id: u32) -> Option<Fault> {
        match self.base.procs.is_cut_off() {
            true => Some(Fault::Peer(Peer(self.base.procs.rank()))),
            false => self.base.faults.of_context(id),
        }
    }

    /// Gives up the process with this `id`, which the launcher has declared dead.
    pub fn declare_dead(&mut self, id: u64) {
        let procs = &mut self.base.procs;
        if procs.declare_dead(id)
            && let Some(peer) = procs.number_of(id).filter(|&peer| peer != procs.rank())
        {
            let cause = format!("{} has died", procs.name_of(peer));
            self.give_up(peer, cause);
            self.after_unlock().has_failure = true;
        }
    }

    /// Acts on what upcalls have left, and sends what is queued.
    #[inline(always)]
    pub fn work(&mut self) {
        if self.base.bml.has_work() {
            self.work_off();
        }
    }

    /// It goes on until no event is left, so that a request never ends before its FIN has been offered.
    #[inline(never)]
    fn work_off(&mut self) {
        loop {
            while let Some(event) = self.base.bml.next_event() {
                self.take_event(event);
            }
            let Base { bml, requests, .. } = &mut self.base;
            bml.pump_ready(|pipe| match &mut self.component {
                Component::Ob1(ob1) => ob1.sender.push_backlog(pipe, requests),
                _ => true,
            });
            if !bml.has_events() {
                return;
            }
        }
    }

    fn take_event(&mut self, event: Event) {
        let base = &mut self.base;
        match (event, &mut self.component) {
            (Event::Sent(send), Component::Ob1(ob1)) => {
                ob1.sender.take_sent(send, &mut base.requests)
            }
            (Event::Received(receive, how), Component::Ob1(ob1)) => {
                ob1.receiver.take_rest(base, receive, how)
            }
            (Event::PieceRequested(peer, request), Component::Ob1(ob1)) => {
                (ob1.sender).take_piece_request(&mut base.bml.pipe(peer), request)
            }
            (Event::Sent(_) | Event::Received(..) | Event::PieceRequested(..), _) => {}
            (Event::Copied(request, true), _) => base.requests.complete(request, Status::EMPTY),
            (Event::Copied(request, _), _) => base.requests.complete(request, Status::CANCELLED),
            (Event::NeedsModex(peer), _) => {
                if !base.add_proc(peer) {
                    self.after_unlock().unresolved.push(peer);
                }
                self.resume_cm();
            }
            (Event::Suspected(peer), _) => self.after_unlock().suspected.push(peer),
            (Event::RouteChanged(peer), _) => self.after_unlock().rerouted.push(peer),
            (Event::Failed(peer, cause), component) => {
                base.procs.fail(peer, cause);
                base.faults.add(&base.contexts, peer);
                if let Component::Ob1(ob1) = component {
                    ob1.sender.fail(peer, &mut base.requests);
                    ob1.receiver.fail(base, peer);
                }
                self.resume_cm();
                self.after_unlock().has_failure = true;
            }
            (Event::ModuleLost(_, cause), Component::Cm(cm)) => {
                let cause = cm.retire(base.procs.rank(), cause);
                self.stop(cause);
            }
            (Event::ModuleLost(module, cause), _) => base.bml.retire(module, &cause),
        }
    }

    /// Lets cm go on, since a peer has been added or has failed.
    fn resume_cm(&mut self) {
        if let Component::Cm(cm) = &mut self.component {
            cm.resume(&mut self.base);
        }
    }

    /// Runs the timers. Returns when they need to run again.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        let own = self.ob1().and_then(|(ob1, base)| ob1.tick(base, now));
        let next = own.into_iter().chain(self.base.bml.tick(now)).min();
        self.work();
        next
    }

    /// Ranks the modules for a peer, unless that is done. Returns false if its modex entry is missing.
    pub fn rank_modules(&mut self, peer: u32) -> Result<bool, Error> {
        if let Some(cause) = self.base.procs.failure(peer) {
            return Err(Error::new(cause));
        }
        if self.base.bml.pipe(peer).ranking().is_some() {
            return Ok(true);
        }
        let is_known = self.base.add_proc(peer);
        self.resume_cm();
        self.work();
        Ok(is_known)
    }

    /// Fails everything that depends on a peer.
    pub fn give_up(&mut self, peer: u32, cause: String) {
        self.base.bml.pipe(peer).give_up(cause);
        self.work();
    }

    /// Removes every trace of a peer that has no transfer under way.
    pub fn forget(&mut self, peer: u32) {
        if let Some((ob1, _)) = self.ob1() {
            ob1.receiver.forget(peer);
            ob1.credits.forget(peer);
        }
        self.base.bml.remove_proc(peer);
    }

    /// Why a peer was given up, or why the latest operation with it failed.
    pub fn failure(&self, peer: u32) -> String {
        let cause = match &self.component {
            Component::Cm(cm) => cm.latest_failure(peer),
            _ => None,
        };
        let cause = cause.or_else(|| self.base.procs.failure(peer));
        cause.map_or_else(|| format!("rank {peer} has failed"), str::to_owned)
    }

    /// Every send and receive that has not ended, with its request, which is 0 for a blocking receive.
    pub fn pending(&self) -> Vec<(RequestId, Pending)> {
        match &self.component {
            Component::Ob1(Ob1 {
                sender, receiver, ..
            }) => (self.base.requests.posted())
                .chain(receiver.blocking.pattern().map(|pattern| (0, pattern)))
                .map(|(request, pattern)| (request, Pending::receive(pattern, &self.base.contexts)))
                .chain(sender.pending())
                .chain(receiver.pending())
                .collect(),
            Component::Cm(cm) => cm.pending().collect(),
            Component::Stopped => Vec::new(),
        }
    }

    /// The unexpected messages that a matched probe has or has not `claimed`. cm knows of none.
    pub fn unexpected(&self, claimed: bool) -> impl Iterator<Item = Pending> {
        let messages = match &self.component {
            Component::Ob1(ob1) => Some(ob1.receiver.messages(claimed)),
            _ => None,
        };
        messages.into_iter().flatten()
    }

    /// Whether a request could end without another ordered frame. Under cm only the fabric knows.
    pub fn is_moving(&mut self) -> bool {
        let is_busy = match &self.component {
            Component::Ob1(ob1) => {
                ob1.sender.has_backlog() || ob1.receiver.pending().next().is_some()
            }
            Component::Cm(_) => true,
            Component::Stopped => false,
        };
        is_busy || !self.disconnects.is_empty() || !self.base.bml.is_at_rest()
    }

    /// Whether a message that has met its receive is on its way, as far as this process can tell.
    pub fn is_moving_data(&self) -> bool {
        matches!(&self.component, Component::Ob1(ob1)
            if ob1.receiver.has_incoming() || ob1.sender.has_bulk())
    }
}
