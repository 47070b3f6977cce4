//! The `sm` component, which runs collectives among the ranks of one host through shared memory.
//!
//! `region` maps the memory, `protocol` says how ranks post data there and wait for each other,
//! and `copy`, `blocks`, `reduce` and `scan` build the collectives from those steps.
//!
//! Those algorithms are flat: a rank posts once per step and reads the others' posts. With a core
//! each, a step costs one trip of a cache line; with fewer cores than ranks, each rank has to run
//! only once per step. For many ranks, the component `xhc` takes the same steps along a tree.

mod blocks;
mod bounce;
mod copy;
mod protocol;
mod reduce;
mod region;
mod scan;
mod xhc;

pub(crate) use protocol::Sm;
pub(crate) use xhc::Xhc;

use crate::component::{Answer, Component, Query};
use crate::turns::Turn;
use crate::{Blocks, Collective, Result};

impl Component for Sm {
    const NAME: &str = "sm";
    const PRIORITY: i64 = 40;

    async fn query(query: &Query<'_>) -> Answer<Self> {
        query
            .sharing_memory(Self::create((query.local, query.tag), None, None))
            .await
    }

    #[inline(always)]
    fn run(
        &self,
        tag: i32,
        collective: &Collective,
        _: &mut Option<Turn<'_>>,
    ) -> impl Future<Output = Option<Result>> {
        self.serve(tag, collective)
    }
}

impl Sm {
    #[inline]
    async fn serve(&self, tag: i32, collective: &Collective) -> Option<Result> {
        use Collective::*;
        let outcome = match collective {
            Barrier => self.barrier().await,
            Bcast(data, root) => self.bcast(data, root.or(self.rank)).await,
            Allgather(own, all @ Blocks::Uniform { .. }) => {
                self.allgather(own.as_ref(), all, all.len_of(0)).await
            }
            Alltoall(sent, received @ Blocks::Uniform { .. }) => {
                let len = Some(received.len_of(0)).filter(|&len| self.suits_alltoall(len))?;
                self.alltoall(sent.as_ref(), received, len).await
            }
            Reduce(all, root) if self.suits_reduction(&all.reduction()) => {
                self.reduce(&all.reduction(), Some(root.or(self.rank)))
                    .await
            }
            Allreduce(all) if self.suits_reduction(&all.reduction()) => {
                self.reduce(&all.reduction(), None).await
            }
            // Another job may run the first release, which has the rest go by messages.
            _ if !self.is_one_job => return None,
            Allgather(own, all) => {
                let longest = (0..self.size).map(|rank| all.len_of(rank)).max()?;
                self.allgather(own.as_ref(), all, longest).await
            }
            Gather(own, all, root) => {
                let (comm, root) = (self.messages(tag), root.or(self.rank));
                self.gather(&comm, own.as_ref(), all, root).await
            }
            Scatter(all, own, root) => {
                let (comm, root) = (self.messages(tag), root.or(self.rank));
                self.scatter(&comm, all, own.as_ref(), root).await
            }
            Alltoall(Some(sent), received)
                if self.size <= self.tuning.max_requests || self.region.is_tree() =>
            {
                (self.alltoall_listed(&self.messages(tag), sent, received)).await
            }
            Allreduce(all) if self.suits_padded(&all.reduction()) => {
                self.allreduce_padded(&all.reduction()).await
            }
            ReduceScatterBlock(all, _) | ReduceScatter(all, _)
                if self.suits_reduce_scatter(&all.reduction()) =>
            {
                let share = collective.share(self.rank);
                self.reduce_scatter(&all.reduction(), share).await
            }
            Scan(all) | Exscan(all) if self.suits_scan(&all.reduction()) => {
                let is_inclusive = matches!(collective, Scan(_));
                self.scan(&all.reduction(), is_inclusive).await
            }
            _ => return None,
        };
        self.wake_sleepers();
        Some(outcome)
    }
}
