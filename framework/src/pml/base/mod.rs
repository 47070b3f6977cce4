//! What both PMLs stand on: the tables of processes, contexts and requests, and the BML.

mod contexts;
mod envelope;
mod pending;
mod requests;
mod status;
mod wait_reason;

pub(crate) use contexts::Contexts;
pub(crate) use envelope::{Envelope, Pattern};
pub(crate) use pending::Pending;
pub(crate) use requests::{Phase, RequestId, Requests};
pub use status::{Fault, Status};
pub(crate) use wait_reason::Awaited;
pub use wait_reason::WaitReason;

use crate::bml::Bml;
use crate::proc::ProcTable;

/// It outlives a PML, since a program may drop contexts and requests after MPI has ended.
pub(crate) struct Base {
    pub procs: ProcTable,
    pub contexts: Contexts,
    pub requests: Requests,
    pub bml: Bml,
}

impl Base {
    /// A failed process that could have sent what `pattern` accepts. It is cheap while none has.
    #[inline]
    pub fn failed_sender(&self, pattern: Pattern) -> Option<u32> {
        let is_sender = |peer| self.contexts.may_send(peer, pattern);
        (self.procs.has_failures()).then(|| self.procs.failed_among(is_sender))?
    }

    /// Ranks the modules for a peer, unless that is done. Returns false if its modex entry is missing.
    pub fn add_proc(&mut self, peer: u32) -> bool {
        let Some(proc) = self.procs.get(peer) else {
            return self.bml.pipe(peer).ranking().is_some();
        };
        self.bml.add_proc(peer, proc, &self.procs.name_of(peer));
        self.procs.drop_modex(peer);
        true
    }
}
