//! What has befallen each context: which of its members have failed, and whether it is revoked.
//!
//! Calls on a context that has no entry here cost nothing more after a failure elsewhere.

use super::contexts::Contexts;
use super::envelope::Pattern;
use super::status::Fault;
use crate::proc::{Peer, ProcTable};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Set under a worker's lock, and never cleared.
static ANY_IN_PROCESS: AtomicBool = AtomicBool::new(false);

/// False until some peer has failed or some communicator has been revoked. It takes no lock, and so
/// spares hot paths the question whether their communicator is affected.
#[inline(always)]
pub fn may_have_faults() -> bool {
    ANY_IN_PROCESS.load(Relaxed)
}

#[derive(Default)]
struct Damage {
    /// The members that have failed, by rank, each with whether the program has acknowledged that.
    failed: BTreeMap<u32, (Peer, bool)>,
    /// Present once it is revoked: what every operation then ends with.
    revocation: Option<Fault>,
}

#[derive(Default)]
pub(crate) struct Faults {
    by_context: BTreeMap<u32, Damage>,
}

impl Faults {
    fn damage(&mut self, id: u32) -> &mut Damage {
        ANY_IN_PROCESS.store(true, Relaxed);
        self.by_context.entry(id).or_default()
    }

    fn add_if_member(&mut self, contexts: &Contexts, id: u32, peer: u32) {
        if let Some(rank) = contexts.rank_of(id, peer) {
            (self.damage(id).failed.entry(rank)).or_insert((Peer(peer), false));
        }
    }

    /// Notes that `peer` has failed.
    pub fn add(&mut self, contexts: &Contexts, peer: u32) {
        ANY_IN_PROCESS.store(true, Relaxed);
        (0..contexts.count()).for_each(|id| self.add_if_member(contexts, id, peer));
    }

    /// Starts afresh for a context that has new members.
    pub fn renew(&mut self, contexts: &Contexts, id: u32, procs: &ProcTable) {
        self.by_context.remove(&id);
        (procs.failed()).for_each(|peer| self.add_if_member(contexts, id, peer));
    }

    pub fn revoke(&mut self, id: u32, fault: Fault) {
        self.damage(id).revocation = Some(fault);
    }

    pub fn revocation(&self, id: u32) -> Option<Fault> {
        self.by_context.get(&id)?.revocation
    }

    /// Lets receives from any source ignore the failure of `peers`.
    pub fn acknowledge(&mut self, id: u32, peers: &[Peer]) {
        let failed =
            (self.by_context.get_mut(&id).into_iter()).flat_map(|it| it.failed.values_mut());
        failed.for_each(|(peer, is_acknowledged)| *is_acknowledged |= peers.contains(peer));
    }

    /// Why no collective can succeed on a context.
    pub fn of_context(&self, id: u32) -> Option<Fault> {
        let damage = self.by_context.get(&id)?;
        let first = damage.failed.values().next();
        (damage.revocation).or(first.map(|&(peer, _)| Fault::Peer(peer)))
    }

    /// Why a receive must not wait for what `pattern` accepts.
    pub fn of_pattern(&self, pattern: Pattern) -> Option<Fault> {
        let damage = self.by_context.get(&(pattern.context / 2))?;
        let sender = match pattern.source() {
            _ if damage.revocation.is_some() => return damage.revocation,
            Some(rank) => damage.failed.get(&rank),
            None => damage
                .failed
                .values()
                .find(|(_, is_acknowledged)| !is_acknowledged),
        };
        sender.map(|&(peer, _)| Fault::Peer(peer))
    }
}
