//! The PML cm, for fabrics that match messages themselves.
//!
//! It hands every send, receive and probe to one tagged module, an MTL, with the request as the
//! token. Of the BML it uses only each peer's address in that module.

use super::base::{Base, Envelope, Pattern, Pending, Phase, RequestId, Status};
use crate::frame::pair;
use crate::loader::{Module, Outcome};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::fmt::Display;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::abi::{Bytes, Found, Label, Receive};

pub(crate) struct Cm {
    module: &'static Module,
    /// Boxed, since the module writes into them.
    operations: FxHashMap<RequestId, Box<Operation>>,
    /// The module's handles of claimed messages.
    claims: Slab<u64>,
    /// Why the latest operation with each peer failed. Later ones may well succeed.
    causes: FxHashMap<u32, String>,
}

struct Operation {
    /// The destination of a send; none for a receive.
    to: Option<u32>,
    /// What snapshots show; none for a message that was claimed.
    shown: Option<Pending>,
    /// The packed data of a derived type.
    staged: Vec<u8>,
    found: Found,
}

fn label_of(pattern: Pattern) -> Label {
    Label {
        context: pattern.context,
        source: (pattern.key >> 32) as i32,
        tag: pattern.tag(),
    }
}

fn status_of(found: &Found, room: usize) -> Status {
    let key = pair(found.label.source as u32, found.label.tag as u32);
    Status::received(key, found.len, room)
}

impl Cm {
    pub fn new(module: &'static Module) -> Self {
        Self {
            module,
            operations: FxHashMap::default(),
            claims: Slab::new(),
            causes: FxHashMap::default(),
        }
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
        let Some(endpoint) = base.bml.pipe(peer).links().map(|it| it.primary().endpoint) else {
            let status = self.failure(
                peer,
                base.procs
                    .failure(peer)
                    .unwrap_or("it is no rank of this job"),
            );
            return base.requests.finished(status);
        };
        // SAFETY: the caller vouches for the buffer.
        let staged = buffer
            .as_contiguous()
            .map_or_else(|| unsafe { buffer.to_vec() }, |_| Vec::new());
        let data = (buffer.as_contiguous()).map_or(staged.as_ptr(), <*mut u8>::cast_const);
        let label = Label {
            context: envelope.context,
            source: envelope.source as i32,
            tag: envelope.tag,
        };
        let (request, payload) = (base.requests.start_bare(Phase::Moving), Bytes { data, len });
        // SAFETY: the payload is the caller's, or is kept with the operation.
        let outcome = unsafe {
            (self.module).send_tagged(endpoint, label, payload, synchronous, request.into())
        };
        if matches!(outcome, Outcome::Done) {
            base.requests.release(request);
            return 0;
        }
        let operation = Operation {
            to: Some(peer),
            shown: Some(Pending::send(envelope, len)),
            staged,
            found: Found::default(),
        };
        self.book(base, request, Box::new(operation), outcome)
    }

    /// Receives what `pattern` accepts, or without one the `message` that a probe has claimed.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    #[inline(never)]
    pub unsafe fn receive(
        &mut self,
        base: &mut Base,
        pattern: Option<Pattern>,
        message: u32,
        buffer: &Buffer,
    ) -> RequestId {
        let mut operation = Box::new(Operation {
            to: None,
            shown: pattern.map(|pattern| Pending::receive(pattern, &base.contexts)),
            staged: vec![0; buffer.as_contiguous().map_or(buffer.len(), |_| 0)],
            found: Found::default(),
        });
        let request = base.requests.start(Phase::Moving, buffer);
        let receive = Receive {
            label: pattern.map(label_of).unwrap_or_default(),
            claim: pattern.map_or_else(|| self.claims.remove(message as usize), |_| 0),
            buffer: (buffer.as_contiguous()).unwrap_or(operation.staged.as_mut_ptr()),
            len: buffer.len(),
            found: &raw mut operation.found,
            token: request.into(),
        };
        // SAFETY: the memory is the caller's, or is kept with the operation.
        let outcome = unsafe { self.module.receive_tagged(&receive) };
        self.book(base, request, operation, outcome)
    }

    pub fn probe(
        &mut self,
        base: &Base,
        pattern: Pattern,
        claim: bool,
    ) -> Option<(Option<u32>, Status)> {
        match self.module.probe_tagged(label_of(pattern), claim) {
            Ok(found) => found.map(|found| {
                let message = claim.then(|| self.claims.insert(found.claim) as u32);
                (message, status_of(&found, usize::MAX))
            }),
            Err(cause) => Some((None, self.failure(base.procs.rank(), cause))),
        }
    }

    /// Only receives can be withdrawn.
    pub fn cancel(&mut self, request: RequestId) {
        if (self.operations.get(&request)).is_some_and(|operation| operation.to.is_none()) {
            self.module.cancel_tagged(request.into());
        }
    }

    fn book(
        &mut self,
        base: &mut Base,
        request: RequestId,
        operation: Box<Operation>,
        outcome: Outcome,
    ) -> RequestId {
        if let Outcome::Failed(cause) = outcome {
            let status = self.failure(operation.to.unwrap_or(base.procs.rank()), cause);
            base.requests.complete(request, status);
        } else {
            self.operations.insert(request, operation);
        }
        base.bml.mark_changed();
        request
    }

    /// Takes the module's word, in an upcall, that an operation has ended.
    pub fn complete(&mut self, base: &mut Base, request: RequestId, succeeded: bool) {
        let Some(operation) = self.operations.remove(&request) else {
            return;
        };
        let status = if !succeeded {
            let cause = "the fabric failed a message; mtl_base_verbose 100 shows why";
            self.failure(operation.to.unwrap_or(base.procs.rank()), cause)
        } else if operation.to.is_some() {
            Status::EMPTY
        } else if operation.found.cancelled {
            Status::CANCELLED
        } else {
            let buffer = base.requests.buffer(request);
            let status = status_of(&operation.found, buffer.len());
            if !operation.staged.is_empty() {
                // SAFETY: the buffer is writable until the request ends.
                unsafe { buffer.unpack(0, &operation.staged[..status.bytes]) };
            }
            status
        };
        base.requests.complete(request, status);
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
        self.module.retire();
        // The module was never told to let go of these.
        std::mem::forget(std::mem::take(&mut self.operations));
        let label = self.module.label();
        format!("rank {rank} has lost {label}, the only transport of the PML cm: {cause}")
    }

    pub fn pending(&self) -> impl Iterator<Item = (RequestId, Pending)> {
        (self.operations.iter()).filter_map(|(&request, it)| Some((request, it.shown?)))
    }
}
