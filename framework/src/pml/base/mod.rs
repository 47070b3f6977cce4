//! What both PMLs stand on: the tables of processes, contexts and requests, and the BML.

mod contexts;
mod envelope;
mod faults;
mod pending;
mod requests;
mod status;
mod wait_reason;

pub(crate) use contexts::Contexts;
pub(crate) use envelope::{Envelope, Pattern};
pub(crate) use faults::Faults;
pub use faults::may_have_faults;
pub(crate) use pending::Pending;
pub(crate) use requests::{Owner, Phase, RequestId, Requests};
pub use status::{Fault, Status};
pub(crate) use wait_reason::Awaited;
pub use wait_reason::WaitReason;

use crate::bml::Bml;
use crate::proc::ProcTable;

/// It outlives a PML, since a program may drop contexts and requests after MPI has ended.
pub(crate) struct Base {
    pub procs: ProcTable,
    pub contexts: Contexts,
    pub faults: Faults,
    pub requests: Requests,
    pub bml: Bml,
}

impl Base {
    /// Why a receive must not wait for what `pattern` accepts. It is cheap while nothing has failed.
    #[inline(always)]
    pub fn fault_of(&self, pattern: Pattern) -> Option<Fault> {
        may_have_faults().then(|| self.look_up_fault(pattern))?
    }

    #[cold]
    #[inline(never)]
    fn look_up_fault(&self, pattern: Pattern) -> Option<Fault> {
        self.faults.of_pattern(pattern)
    }

    /// Whether a peer that has failed has died, and is not merely out of reach. Without a launcher that
    /// tells, that is assumed of other jobs' processes.
    pub fn is_dead(&self, peer: u32) -> bool {
        match self.bml.settings().survives_deaths {
            true => self.procs.is_declared_dead(peer),
            false => peer >= self.procs.job_size(),
        }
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
