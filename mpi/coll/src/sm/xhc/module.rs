//! The state of an `xhc` module, and its barrier.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use trunkline_framework::{Placement, PmlComm, Resource};

use super::super::protocol::{Sm, Step, raise};
use super::super::region::{Locality, POSTS};
use super::hierarchy::{Group, Hierarchy};
use crate::Result;
use crate::component::Answer;

/// The `xhc` module: a region, and two trees of its ranks.
pub(crate) struct Xhc {
    pub(super) sm: Sm,
    pub(super) by_locality: Hierarchy,
    /// For reductions whose result depends on their order.
    pub(super) by_rank: Hierarchy,
    barriers: Cell<u64>,
    /// The last step that all ranks know all others to have finished. It is the same on every rank.
    settled: Cell<u64>,
    /// The step and the root of the latest reduction that had a root.
    pub(super) last_reduce: Cell<(u64, usize)>,
    /// Which of the two buffers that belong to no rank was used last.
    common: Cell<u8>,
}

// SAFETY: as for `Sm`, only the collective whose turn it is uses the module.
unsafe impl Sync for Xhc {}

fn own_locality() -> Locality {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    [Resource::Package, Resource::NumaNode, Resource::Cache(3)]
        .map(|it| hasher.hash_one(it.instance()))
}

impl Xhc {
    /// Sets up a module on all ranks, or on none. With a `placement` those are the ranks of this host.
    /// Up to `fan_in` of them form one flat group.
    pub async fn create(
        (pml, tag): (&Arc<PmlComm>, i32),
        placement: Option<&Arc<Placement>>,
        fan_in: usize,
    ) -> Answer<Self> {
        let size = placement.map_or(pml.size() as usize, |it| it.positions(it.own().0).len());
        let locality = if size > fan_in {
            own_locality()
        } else {
            Locality::default()
        };
        let sm = Sm::create((pml, tag), placement, Some(locality)).await?;
        let localities: Vec<_> = (0..size).map(|rank| sm.region.locality(rank)).collect();
        let module = Self {
            by_locality: Hierarchy::by_locality(&localities, sm.rank, fan_in),
            by_rank: Hierarchy::by_rank(size, sm.rank, fan_in),
            sm,
            barriers: Cell::new(0),
            settled: Cell::new(0),
            last_reduce: Cell::new((0, 0)),
            common: Cell::new(0),
        };
        if size > fan_in {
            module.touch_what_it_reads();
            module.sm.messages(tag).barrier().await?;
        }
        Ok(module)
    }

    fn touch_what_it_reads(&self) {
        let tree = &self.by_locality;
        let led = tree.role(self.sm.rank, Some(tree.leader(0..1, None))).led;
        for member in led.iter().flat_map(Group::others) {
            self.sm.region.touch(tree.leader(member, None));
        }
    }

    /// Waits until the ranks of this one's group in the last of so many `levels` of `tree` have called
    /// it, as all ranks must. Arrivals climb the tree, the members of that group wait for each other,
    /// and the news comes down again.
    pub(super) async fn synchronise(&self, tree: &Hierarchy, levels: usize) -> Result {
        let (sm, count) = (&self.sm, self.barriers.get() + 1);
        let role = tree.role_within(levels, sm.rank, None);
        self.barriers.set(count);
        let arrived = |member| {
            let rank = tree.leader(member, None);
            (rank, &sm.region.signals(rank).arrived.0)
        };
        sm.wait_for_all(role.led.iter().flat_map(Group::others).map(arrived), count)
            .await?;
        raise(&sm.region.signals(sm.rank).arrived.0, count);
        let joined = role.joined.expect("there is no root");
        if role.is_at_top {
            sm.wait_for_all(joined.others().map(arrived), count).await?;
        } else {
            let parent = tree.leader(joined.positions(), None);
            (sm.wait_until(parent, &sm.region.signals(parent).released.0, count)).await?;
        }
        if !role.led.is_empty() {
            raise(&sm.region.signals(sm.rank).released.0, count);
        }
        // What follows may be a long copy.
        sm.wake_sleepers();
        Ok(())
    }

    /// Notes that every rank knows every other to have finished the step `number`.
    pub(super) fn settle(&self, number: u64) {
        self.settled.set(number);
        (self.sm.all_finished).set(number.max(self.sm.all_finished.get()));
    }

    /// A barrier between two steps.
    pub(super) async fn barrier(&self) -> Result {
        self.synchronise(&self.by_locality, self.by_locality.levels.len())
            .await?;
        self.settle(self.sm.last_step.get());
        Ok(())
    }

    /// A barrier within `step`, after which all that ranks have written in it may be read.
    pub(super) async fn barrier_within(&self, step: Step) -> Result {
        self.synchronise(&self.by_locality, self.by_locality.levels.len())
            .await?;
        self.settle(step.number - 1);
        Ok(())
    }

    /// Whether a barrier is due. Without one now and then, each writer would have to ask every rank
    /// whether its old posts are free.
    pub(super) fn is_far_ahead(&self) -> bool {
        self.sm.last_step.get() - self.settled.get() >= POSTS as u64 * 3 / 4
    }

    /// A buffer that all ranks may write until the next barrier, which must follow, and read after it.
    /// The barrier of its last use lies between this one and the use before, so nobody still reads it.
    pub(super) fn common_buffer(&self) -> *mut u8 {
        self.common.set(self.common.get() ^ 1);
        self.sm.region.bounce_buffer(self.common.get())
    }
}
