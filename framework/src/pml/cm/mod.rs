//! The PML cm, for fabrics that match messages themselves.
//!
//! It hands every send, receive and probe to one tagged module, an MTL, with the request as the
//! token. The module knows a source by its rank in the job. Of the BML, cm uses only each peer's
//! endpoint in that module, whose address may have to be fetched first.

mod labels;

use super::base::{Base, Envelope, Pattern, Pending, Phase, RequestId, Status};
use crate::bml::Event;
use crate::frame::pair;
use crate::group::Members;
use crate::loader::{Module, Outcome};
use labels::Labels;
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::fmt::Display;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::abi::{Bytes, Found, Label, Receive, TaggedLimits};
use trunkline_plugin_sdk::{Endpoint, Error};

pub(crate) struct Cm {
    module: &'static Module,
    labels: Labels,
    /// Boxed, since the module writes into them.
    operations: FxHashMap<RequestId, Box<Operation>>,
    #[expect(clippy::vec_box, reason = "the allocations are what is kept")]
    spare: Vec<Box<Operation>>,
    /// Calls that wait for their peer's address, and those that must not overtake them.
    deferred: VecDeque<(RequestId, Call)>,
    /// The module's handle of each claimed message, and its source and tag.
    claims: Slab<(u64, Pattern)>,
    /// Why the latest operation with each peer failed. Later ones may well succeed.
    causes: FxHashMap<u32, String>,
}

// SAFETY: the pointers lead to its own operations, and to buffers that are lent until requests end.
unsafe impl Send for Cm {}

#[derive(Default)]
struct Operation {
    /// The destination, or the source that a receive names.
    peer: Option<u32>,
    /// What a receive accepts; none for a send.
    pattern: Option<Pattern>,
    /// Who may send to a receive that names no source.
    members: Option<Members>,
    /// What snapshots show; none for a message that was claimed.
    shown: Option<Pending>,
    /// The packed data of a derived type.
    staged: Vec<u8>,
    found: Found,
}

/// What the module is asked to do.
#[derive(Clone, Copy)]
enum Call {
    Send {
        peer: u32,
        label: Label,
        payload: Bytes,
        synchronous: bool,
    },
    Receive(Option<u32>, Receive),
}

/// The source and the tag of a message that `pattern` accepts, as the program knows them.
fn key_of(found: &Found, pattern: Pattern, members: Option<&Members>) -> u64 {
    let sender = || members?.list().position(found.label.source as u32);
    let source = pattern.source().or_else(|| Some(sender()? as u32));
    let tag = Some(pattern.tag()).filter(|&tag| tag >= 0);
    pair(
        source.unwrap_or(u32::MAX),
        tag.unwrap_or(found.label.tag) as u32,
    )
}

/// A peer's endpoint in the module, or why it has none. `None` until its address has been fetched.
#[inline]
fn endpoint_of(base: &mut Base, peer: u32) -> Option<Result<Endpoint, String>> {
    let pipe = base.bml.pipe(peer);
    if let Some(links) = pipe.links() {
        return Some(Ok(links.primary().endpoint));
    }
    let refusal = pipe.ranking().map(|_| pipe.no_route());
    let failure = base.procs.failure(peer).map(str::to_owned);
    failure.or(refusal).map(Err)
}

/// Has a peer's address fetched once the lock is released, if it is missing.
fn resolve(base: &mut Base, peer: u32) {
    if peer < base.procs.job_size() && endpoint_of(base, peer).is_none() {
        base.bml.report(Event::NeedsModex(peer));
    }
}

impl Cm {
    pub fn new(base: &mut Base, limits: TaggedLimits) -> Self {
        let labels = Labels::new(limits);
        base.contexts.limit_to(labels.contexts);
        Self {
            module: base.bml.modules()[0],
            labels,
            operations: FxHashMap::default(),
            spare: Vec::new(),
            deferred: VecDeque::new(),
            claims: Slab::new(),
            causes: FxHashMap::default(),
        }
    }

    pub fn max_tag(&self) -> i32 {
        self.labels.max_tag
    }

    /// # Safety
    /// The buffer must stay readable until the request ends.
    #[inline(never)]
    pub unsafe fn send(
        &mut self,
        base: &mut Base,
        envelope: Envelope,
        buffer: &Buffer,
        synchronous: bool,
    ) -> RequestId {
        let (peer, len) = (envelope.peer, buffer.len());
        // SAFETY: the caller vouches for the buffer.
        let staged = buffer
            .as_contiguous()
            .map_or_else(|| unsafe { buffer.to_vec() }, |_| Vec::new());
        let data = (buffer.as_contiguous()).map_or(staged.as_ptr(), <*mut u8>::cast_const);
        let call = Call::Send {
            peer,
            label: (self.labels).label(envelope.context, base.procs.rank() as i32, envelope.tag),
            payload: Bytes { data, len },
            synchronous,
        };
        let request = base.requests.start_bare(Phase::Moving);
        let outcome = self.call_in_turn(base, request, call);
        if matches!(outcome, Outcome::Done) {
            base.requests.release(request);
            return 0;
        }
        let operation = self.boxed(Operation {
            peer: Some(peer),
            shown: Some(Pending::send(envelope, len)),
            staged,
            ..Operation::default()
        });
        self.book(base, request, operation, outcome)
    }

    /// Receives what `pattern` accepts from one of `members`.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    #[inline(never)]
    pub unsafe fn receive(
        &mut self,
        base: &mut Base,
        pattern: Pattern,
        members: &Members,
        buffer: &Buffer,
    ) -> RequestId {
        let (peer, label) = self.label_of(pattern, members);
        let operation = Operation {
            peer,
            pattern: Some(pattern),
            members: peer.is_none().then(|| members.clone()),
            shown: Some(Pending::receive(pattern, &base.contexts)),
            ..Operation::default()
        };
        self.start_receive(base, operation, label, 0, buffer)
    }

    /// Receives the `message` that a probe has claimed.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    #[inline(never)]
    pub unsafe fn receive_claimed(
        &mut self,
        base: &mut Base,
        message: u32,
        buffer: &Buffer,
    ) -> RequestId {
        let (claim, pattern) = self.claims.remove(message as usize);
        let operation = Operation {
            pattern: Some(pattern),
            ..Operation::default()
        };
        self.start_receive(base, operation, Label::default(), claim, buffer)
    }

    fn start_receive(
        &mut self,
        base: &mut Base,
        operation: Operation,
        label: Label,
        claim: u64,
        buffer: &Buffer,
    ) -> RequestId {
        let mut operation = self.boxed(operation);
        operation.staged = vec![0; buffer.as_contiguous().map_or(buffer.len(), |_| 0)];
        let request = base.requests.start(Phase::Moving, buffer);
        let receive = Receive {
            label,
            claim,
            buffer: (buffer.as_contiguous()).unwrap_or(operation.staged.as_mut_ptr()),
            len: buffer.len(),
            found: &raw mut operation.found,
            token: request.into(),
        };
        let outcome = self.call_in_turn(base, request, Call::Receive(operation.peer, receive));
        self.book(base, request, operation, outcome)
    }

    /// The peer that `pattern` names, and the label that accepts the same.
    fn label_of(&self, pattern: Pattern, members: &Members) -> (Option<u32>, Label) {
        let peer = pattern.source().map(|rank| members.get(rank).0);
        let source = peer.map_or(-1, |peer| peer as i32);
        let label = self.labels.label(pattern.context, source, pattern.tag());
        (peer, label)
    }

    pub fn probe(
        &mut self,
        base: &mut Base,
        pattern: Pattern,
        members: &Members,
        claim: bool,
    ) -> Option<(Option<u32>, Status)> {
        let (peer, label) = self.label_of(pattern, members);
        if let Some(peer) = peer {
            resolve(base, peer);
            if let Err(cause) = endpoint_of(base, peer)? {
                return Some((None, self.failure(peer, cause)));
            }
        }
        // A receive that is not posted yet has the first right to any message.
        if !self.deferred.is_empty() {
            return None;
        }
        match self.module.probe_tagged(label, claim) {
            Ok(found) => found.map(|found| {
                let key = key_of(&found, pattern, Some(members));
                let exact = Pattern { key, ..pattern };
                let message = claim.then(|| self.claims.insert((found.claim, exact)) as u32);
                (message, Status::received(key, found.len, usize::MAX))
            }),
            Err(cause) => Some((None, self.failure(base.procs.rank(), cause))),
        }
    }

    /// Only receives can be withdrawn, and only those that no probe has matched.
    pub fn cancel(&mut self, base: &mut Base, request: RequestId) {
        let operation = self.operations.get(&request);
        if !operation.is_some_and(|it| it.pattern.is_some() && it.shown.is_some()) {
            return;
        }
        match self.deferred.iter().position(|&(it, _)| it == request) {
            Some(index) => {
                self.deferred.remove(index);
                self.operations.remove(&request);
                base.requests.complete(request, Status::CANCELLED);
                self.resume(base);
            }
            None => self.module.cancel_tagged(request.into()),
        }
    }

    /// Makes a call, or defers it.
    #[inline]
    fn call_in_turn(&mut self, base: &mut Base, request: RequestId, call: Call) -> Outcome {
        if self.deferred.is_empty()
            && let Some(outcome) = self.call(base, request, call)
        {
            return outcome;
        }
        if let Call::Send { peer, .. } | Call::Receive(Some(peer), _) = call {
            resolve(base, peer);
        }
        self.deferred.push_back((request, call));
        Outcome::Pending
    }

    /// Makes a call, unless its peer's address is missing.
    #[inline]
    fn call(&self, base: &mut Base, request: RequestId, call: Call) -> Option<Outcome> {
        let endpoint = match call {
            Call::Send { peer, .. } | Call::Receive(Some(peer), _) => endpoint_of(base, peer)?,
            Call::Receive(None, _) => Ok(0),
        };
        // SAFETY: a call's memory is lent by whoever started the request, or kept with its operation.
        Some(unsafe {
            match (endpoint, call) {
                (Err(cause), _) => Outcome::Failed(Error::declined(cause)),
                (Ok(_), Call::Receive(_, receive)) => self.module.receive_tagged(&receive),
                (
                    Ok(endpoint),
                    Call::Send {
                        label,
                        payload,
                        synchronous,
                        ..
                    },
                ) => self
                    .module
                    .send_tagged(endpoint, label, payload, synchronous, request.into()),
            }
        })
    }

    /// Makes the deferred calls whose turn has come.
    pub fn resume(&mut self, base: &mut Base) {
        while let Some(&(request, call)) = self.deferred.front()
            && let Some(outcome) = self.call(base, request, call)
        {
            self.deferred.pop_front();
            if let Some(operation) = self.operations.remove(&request) {
                self.book(base, request, operation, outcome);
            }
        }
        // A probe may be waiting too.
        base.bml.mark_changed();
    }

    fn boxed(&mut self, operation: Operation) -> Box<Operation> {
        let mut room = self.spare.pop().unwrap_or_default();
        *room = operation;
        room
    }

    fn book(
        &mut self,
        base: &mut Base,
        request: RequestId,
        operation: Box<Operation>,
        outcome: Outcome,
    ) -> RequestId {
        match outcome {
            Outcome::Failed(cause) => {
                let status = self.failure(operation.peer.unwrap_or(base.procs.rank()), cause);
                base.requests.complete(request, status);
            }
            Outcome::Done if operation.pattern.is_none() => {
                base.requests.complete(request, Status::EMPTY)
            }
            _ => drop(self.operations.insert(request, operation)),
        }
        base.bml.mark_changed();
        request
    }

    /// Takes the module's word, in an upcall, that an operation has ended.
    pub fn complete(&mut self, base: &mut Base, request: RequestId, succeeded: bool) {
        let Some(mut operation) = self.operations.remove(&request) else {
            return;
        };
        let (found, staged) = (operation.found, std::mem::take(&mut operation.staged));
        let status = match operation.pattern {
            _ if !succeeded => {
                let cause = "the fabric failed a message; mtl_base_verbose 100 shows why";
                self.failure(operation.peer.unwrap_or(base.procs.rank()), cause)
            }
            None => Status::EMPTY,
            Some(_) if found.cancelled => Status::CANCELLED,
            Some(pattern) => {
                // The module may owe the sender an acknowledgement.
                resolve(base, found.label.source as u32);
                let key = key_of(&found, pattern, operation.members.take().as_ref());
                let buffer = base.requests.buffer(request);
                let status = Status::received(key, found.len, buffer.len());
                if !staged.is_empty() {
                    // SAFETY: the buffer is writable until the request ends.
                    unsafe { buffer.unpack(0, &staged[..status.bytes]) };
                }
                status
            }
        };
        base.requests.complete(request, status);
        self.spare.push(operation);
    }

    /// Whether a receive still waits in the context with this id.
    pub fn is_context_in_use(&self, id: u32) -> bool {
        let mut patterns = self.operations.values().filter_map(|it| it.pattern);
        patterns.any(|pattern| pattern.context / 2 == id)
    }

    #[cold]
    fn failure(&mut self, peer: u32, cause: impl Display) -> Status {
        (self.causes).insert(peer, format!("PML cm, rank {peer}: {cause}"));
        Status::failed(peer)
    }

    pub fn latest_failure(&self, peer: u32) -> Option<&str> {
        self.causes.get(&peer).map(String::as_str)
    }

    /// Stops using the module, which has failed, and says so.
    #[cold]
    pub fn retire(&mut self, rank: u32, cause: impl Display) -> String {
        self.module.retire(&cause);
        // The module was never told to let go of these.
        std::mem::forget(std::mem::take(&mut self.operations));
        let label = self.module.label();
        format!("rank {rank} has lost {label}, the only transport of the PML cm: {cause}")
    }

    pub fn pending(&self) -> impl Iterator<Item = (RequestId, Pending)> {
        (self.operations.iter()).filter_map(|(&request, it)| Some((request, it.shown?)))
    }
}
