//! What a rank knows of the deaths of other processes.

use crate::pml::Fault;
use crate::proc::Peer;
use crate::runtime::{Runtime, with_worker};
use crate::worker::Worker;
use std::sync::atomic::Ordering::Relaxed;
use trunkline_bootstrap::{Liveness, Verdict};

/// Whether the job goes on when a rank dies.
#[inline]
pub fn survives_deaths() -> bool {
    Runtime::current().survives_deaths.load(Relaxed)
}

/// Whether the PML can [revoke](crate::PmlComm::revoke) communicators.
pub fn can_revoke() -> bool {
    with_worker(|worker| worker.pml.ob1().is_some())
}

/// Ends the operations that were pending when the communicator with this
/// [identity](crate::PmlComm::set_identity) was dropped.
pub fn revoke_freed(identity: u64) {
    with_worker(|Worker { pml, .. }| {
        if let Some(id) = pml.base.contexts.find(identity) {
            pml.revoke(id, Fault::REVOKED);
        }
    });
}

/// The peers that have been given up, in that order, each with whether it [is dead](Peer::is_dead).
pub fn failed_peers() -> Vec<(Peer, bool)> {
    with_worker(|Worker { pml, .. }| {
        let failed = pml.base.procs.failed();
        failed.map(|it| (Peer(it), pml.base.is_dead(it))).collect()
    })
}

/// Ends this process alone, which a job that [`survives_deaths`] takes for one.
pub fn die(code: i32) -> ! {
    let runtime = Runtime::current();
    runtime.deliver_notices();
    match runtime.launcher.lock() {
        Ok(launcher) => launcher.die(code),
        Err(cause) => runtime.abort(code, &cause.to_string()),
    }
}

impl Peer {
    /// Whether it has failed by dying, and is not merely out of reach.
    pub fn is_dead(self) -> bool {
        self.fault().is_some() && with_worker(|worker| worker.pml.base.is_dead(self.0))
    }

    /// Gives it up on the word of another process that it is dead.
    pub fn declare_dead(self) {
        let verdict = Verdict::on(self.id(), Liveness::Dead);
        with_worker(|worker| worker.take_verdict(&verdict));
    }
}
