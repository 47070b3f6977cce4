//! The PML cm, for fabrics that match messages themselves.
//!
//! It shares ob1's requests, contexts and routes, and hands every message to one tagged module.
//! ob1's shortcuts for small sends and blocking receives never open, so they need no check for it.

use super::frame::{halves, pair};
use super::requests::Phase;
use super::{Envelope, Ob1, Pattern, Pending, RequestId, SINK, Status};
use crate::Error;
use crate::loader::{Module, Outcome};
use rustc_hash::FxHashMap;
use slab::Slab;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::Token;
use trunkline_plugin_sdk::abi::{self, Bytes, Found, Label, Receive, SinkTable};

pub(super) struct Cm {
    module: &'static Module,
    /// Boxed, since the module writes into them.
    pending: FxHashMap<RequestId, Box<Operation>>,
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

impl Cm {
    pub fn operation(&self, request: RequestId) -> Option<Pending> {
        self.pending.get(&request)?.shown
    }

    pub fn latest_failure(&self, peer: u32) -> Option<String> {
        self.causes.get(&peer).cloned()
    }

    pub fn operations(&self) -> impl Iterator<Item = Pending> {
        self.pending
            .values()
            .filter_map(|operation| operation.shown)
    }
}

fn label_of(pattern: Pattern) -> Label {
    let (source, tag) = halves(pattern.key);
    Label {
        context: pattern.context,
        source: source as i32,
        tag: tag as i32,
    }
}

fn status_of(found: &Found, room: usize) -> Status {
    Status::received(
        pair(found.label.source as u32, found.label.tag as u32),
        found.len,
        room,
    )
}

impl Ob1 {
    /// Hands all messages to the only module, and adds the job's `size` ranks to it.
    pub fn use_cm(&mut self, size: u32) -> Result<(), Error> {
        let module = self.core.transports.modules[0];
        self.cm = Some(Box::new(Cm {
            module,
            pending: FxHashMap::default(),
            claims: Slab::new(),
            causes: FxHashMap::default(),
        }));
        self.core.direct.forbid();
        (0..size).try_for_each(|peer| self.path(peer).map(drop))
    }

    pub(super) fn cm_sink() -> SinkTable {
        unsafe extern "C" fn complete(context: *mut (), token: Token, status: abi::Status) {
            // SAFETY: `poll_module` passes the PML, which it leaves alone meanwhile.
            let pml = unsafe { &mut *context.cast::<Ob1>() };
            pml.cm_complete(token as RequestId, status == abi::OK);
        }
        SinkTable { complete, ..SINK }
    }

    fn cm(&mut self) -> &mut Cm {
        self.cm.as_mut().expect("the PML is cm")
    }

    /// # Safety
    /// The buffer must stay readable until the request ends.
    #[inline(never)]
    pub(super) unsafe fn cm_send(
        &mut self,
        envelope: Envelope,
        buffer: &Buffer,
        synchronous: bool,
    ) -> RequestId {
        let Envelope {
            peer,
            context,
            source,
            tag,
            ..
        } = envelope;
        let endpoint = match self.path(peer) {
            Ok(path) => path.primary().endpoint,
            Err(cause) => {
                let status = self.cm_failure(peer, cause);
                return self.core.requests.finished(status);
            }
        };
        let staged = match buffer.as_contiguous() {
            Some(_) => Vec::new(),
            // SAFETY: the caller vouches for the buffer.
            None => unsafe { buffer.to_vec() },
        };
        let data = buffer
            .as_contiguous()
            .map_or(staged.as_ptr(), <*mut u8>::cast_const);
        let label = Label {
            context,
            source: source as i32,
            tag,
        };
        let request = self.core.requests.start_bare(Phase::Moving);
        let payload = Bytes {
            data,
            len: buffer.len(),
        };
        // SAFETY: the payload is the caller's, or is kept with the operation.
        match unsafe {
            self.cm()
                .module
                .send_tagged(endpoint, label, payload, synchronous, request.into())
        } {
            Outcome::Done => {
                self.core.requests.release(request);
                return 0;
            }
            outcome => {
                let operation = Operation {
                    to: Some(peer),
                    shown: Some(Pending::send(envelope, buffer.len())),
                    staged,
                    found: Found::default(),
                };
                self.cm_started(request, Box::new(operation), outcome);
            }
        }
        request
    }

    /// # Safety
    /// The buffer must stay writable until the request ends.
    #[inline(never)]
    pub(super) unsafe fn cm_receive(&mut self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        // SAFETY: the caller's promise is the same.
        unsafe { self.cm_post(Some(pattern), 0, buffer) }
    }

    /// Receives a message that a probe has claimed, under either PML.
    ///
    /// # Safety
    /// The buffer must stay writable until the request ends.
    pub unsafe fn receive_claimed(&mut self, message: u32, buffer: &Buffer) -> RequestId {
        if self.core.cut_off {
            return self.core.requests.finished(Status::failed(self.core.rank));
        }
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self
                .cm
                .as_mut()
                .map(|cm| cm.claims.remove(message as usize))
            {
                Some(claim) => self.cm_post(None, claim, buffer),
                None => self.receive_arrival(message, buffer),
            }
        }
    }

    pub(super) fn cm_probe(
        &mut self,
        pattern: Pattern,
        claim: bool,
    ) -> Option<(Option<u32>, Status)> {
        match self.cm().module.probe_tagged(label_of(pattern), claim) {
            Ok(found) => found.map(|found| {
                let message = claim.then(|| self.cm().claims.insert(found.claim) as u32);
                (message, status_of(&found, usize::MAX))
            }),
            Err(cause) => Some((None, self.cm_failure(self.core.rank, cause))),
        }
    }

    /// Only receives can be withdrawn.
    pub(super) fn cm_cancel(&mut self, request: RequestId) {
        let cm = self.cm();
        if cm
            .pending
            .get(&request)
            .is_some_and(|operation| operation.to.is_none())
        {
            cm.module.cancel_tagged(request.into());
        }
    }

    /// # Safety
    /// The buffer must stay writable until the request ends.
    unsafe fn cm_post(
        &mut self,
        pattern: Option<Pattern>,
        claim: u64,
        buffer: &Buffer,
    ) -> RequestId {
        let staged = vec![0; buffer.as_contiguous().map_or(buffer.len(), |_| 0)];
        let mut operation = Box::new(Operation {
            to: None,
            shown: pattern.map(|pattern| self.awaiting(pattern)),
            staged,
            found: Found::default(),
        });
        let request = self.core.requests.start(Phase::Moving, buffer);
        let receive = Receive {
            label: pattern.map_or_else(Label::default, label_of),
            claim,
            buffer: buffer
                .as_contiguous()
                .unwrap_or(operation.staged.as_mut_ptr()),
            len: buffer.len(),
            found: &raw mut operation.found,
            token: request.into(),
        };
        // SAFETY: the memory is the caller's, or is kept with the operation.
        let outcome = unsafe { self.cm().module.receive_tagged(&receive) };
        self.cm_started(request, operation, outcome);
        request
    }

    fn cm_started(&mut self, request: RequestId, operation: Box<Operation>, outcome: Outcome) {
        if let Outcome::Failed(cause) = outcome {
            let status = self.cm_failure(operation.to.unwrap_or(self.core.rank), cause);
            self.core.requests.complete(request, status);
        } else {
            self.cm().pending.insert(request, operation);
        }
        self.stir();
    }

    fn cm_complete(&mut self, request: RequestId, succeeded: bool) {
        let Some(operation) = self.cm().pending.remove(&request) else {
            return;
        };
        let status = if !succeeded {
            let cause = "the fabric failed a message; mtl_base_verbose 100 shows why";
            self.cm_failure(operation.to.unwrap_or(self.core.rank), cause)
        } else if operation.to.is_some() {
            Status::EMPTY
        } else if operation.found.cancelled {
            Status::CANCELLED
        } else {
            let buffer = &self.core.requests.slot(request).buffer;
            let status = status_of(&operation.found, buffer.len());
            if !operation.staged.is_empty() {
                // SAFETY: the buffer is writable until the request ends.
                unsafe { buffer.unpack(0, &operation.staged[..status.bytes]) };
            }
            status
        };
        self.core.requests.complete(request, status);
    }

    #[cold]
    fn cm_failure(&mut self, peer: u32, cause: impl std::fmt::Display) -> Status {
        let cause = format!("PML cm, rank {peer}: {cause}");
        self.cm().causes.insert(peer, cause);
        Status::failed(peer)
    }

    /// Fails everything, since the only module will never complete anything again.
    #[cold]
    pub(super) fn cm_lose(&mut self, module: &Module, cause: &trunkline_plugin_sdk::Error) {
        module.retire();
        // The module was never told to let go of these.
        std::mem::forget(std::mem::take(&mut self.cm().pending));
        self.cut_off(format!(
            "rank {} has lost {}, the only transport of the PML cm: {cause}",
            self.core.rank,
            module.label()
        ));
    }
}
