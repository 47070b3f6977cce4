//! Whether a window uses one-sided operations, and when it leaves an access to messages instead.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use mca_params::Value;
use trunkline_framework::{OneSidedLink, Peer, job, one_sided_support, with_parameters};

use super::lock_table::MOST_ORIGINS;
use super::wakes::Wakes;
use crate::raw::{Comm, Info};

pub(in super::super) const SINGLE_INTRINSIC: &str = "acc_single_intrinsic";

/// One message carries over a hundred small accesses, so it beats a run of more operations than this.
pub(super) const OPERATIONS_PER_TARGET: usize = 32;
/// A lock or an update waits for its round trips, while messages to many targets travel together.
const WAITS_PER_WINDOW: usize = 8;

/// What this rank wants of a new window.
#[derive(Clone, Copy, Default)]
pub(in super::super) struct Wishes {
    /// Whether it has a transport with one-sided operations, and may use them.
    pub is_enabled: bool,
    /// Whether all ranks should exchange keys and connect at once.
    pub connects: bool,
    /// Whether single words of its segment are updated by the adapter's atomics.
    pub uses_atomics: bool,
    pub(super) never_prefers_messages: bool,
}

impl Wishes {
    pub fn new(comm: &Comm, info: &Info) -> Self {
        // The locks are not ready for the death of a holder, which joined jobs survive.
        let is_possible = comm.size() > 1 && !comm.may_lose_ranks();
        let Some(has_atomics) = is_possible.then(one_sided_support).flatten() else {
            return Self::default();
        };
        let next = comm.pml.peer((comm.pml.rank() + 1) % comm.pml.size());
        let value = |name| with_parameters(|all| all.get(name).map(|it| it.value.clone()));
        let is_mode = |mode: &str| value("osc_rdma_mode") == Some(Value::Text(mode.into()));
        if is_mode("never") || job().is_some_and(|job| job.single_host) && next.shares_memory() {
            return Self::default();
        }
        let limit = value("osc_rdma_connect_limit").and_then(|it| it.as_size());
        let is_default = value("osc_rdma_acc_single_intrinsic") == Some(Value::Bool(true));
        let hint = info.get(SINGLE_INTRINSIC);
        Self {
            is_enabled: true,
            connects: comm.size() <= MOST_ORIGINS.min(limit.unwrap_or(0) as usize),
            uses_atomics: has_atomics && hint.map_or(is_default, |hint| hint == "true"),
            never_prefers_messages: is_mode("always"),
        }
    }
}

/// What an origin's ways to all targets of a window share.
pub(in super::super) struct Policy {
    /// Whether messages take over where they cost less. Every target then has a progress thread.
    pub prefers_messages: bool,
    /// Whether it also uses links that stand by, since the target would need its adapter anyway.
    pub(super) uses_standby: bool,
    pub(super) wakes: Arc<Wakes>,
    /// Counts the calls that have completed accesses. Each begins new allowances.
    round: AtomicU32,
    waits: Allowance,
}

/// What has been spent in a round. Threads may miscount it, which changes only the speed.
#[derive(Default)]
pub(super) struct Allowance {
    round: AtomicU32,
    spent: AtomicUsize,
}

impl Policy {
    pub fn new(wishes: Wishes, all_have_threads: bool, wakes: Arc<Wakes>) -> Self {
        Self {
            prefers_messages: all_have_threads && !wishes.never_prefers_messages,
            uses_standby: wishes.uses_atomics,
            wakes,
            round: AtomicU32::new(0),
            waits: Allowance::default(),
        }
    }

    /// The links to `peer` that it may use.
    pub fn links_to(&self, peer: Peer) -> impl Iterator<Item = OneSidedLink> {
        peer.one_sided_links(self.uses_standby)
    }

    pub fn begin_round(&self) {
        (self.round).store(self.round.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Whether a call that need not wait may take a lock or make an update itself.
    pub fn allows_wait(&self) -> bool {
        !self.prefers_messages || self.spend(&self.waits, 1, WAITS_PER_WINDOW)
    }

    /// Whether a target that has this allowance may get the `operations` of a put or a get.
    pub(super) fn allows(&self, allowance: &Allowance, operations: impl Iterator) -> bool {
        let count = || operations.take(OPERATIONS_PER_TARGET + 1).count();
        !self.prefers_messages || self.spend(allowance, count(), OPERATIONS_PER_TARGET)
    }

    fn spend(&self, allowance: &Allowance, amount: usize, limit: usize) -> bool {
        let round = self.round.load(Relaxed);
        let is_current = allowance.round.load(Relaxed) == round;
        let spent = amount
            + if is_current {
                allowance.spent.load(Relaxed)
            } else {
                0
            };
        allowance.round.store(round, Relaxed);
        allowance.spent.store(spent.min(limit), Relaxed);
        spent <= limit
    }
}
