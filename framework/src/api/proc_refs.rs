//! Reference counts on the processes of other jobs, which keep them connected.

use crate::proc::Peer;
use crate::runtime::with_worker;

/// Keeps processes of other jobs known, until it is dropped.
#[derive(Debug, Default)]
pub struct ProcRefs(pub(crate) Vec<Peer>);

impl ProcRefs {
    /// Refers to those of `peers` that belong to other jobs.
    pub(super) fn to(peers: &[Peer]) -> Self {
        Self(with_worker(|worker| worker.remote_jobs.refer_to(peers)))
    }

    /// Connects to the processes, once they have all admitted this one.
    pub fn connect(&self) {
        with_worker(|it| it.remote_jobs.connect(&mut it.pml, &self.0));
    }
}

impl Drop for ProcRefs {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            with_worker(|it| it.remote_jobs.release(&mut it.pml, &self.0));
        }
    }
}
