//! The `xhc` component, which runs collectives among many ranks of one host along a tree of their
//! caches, NUMA nodes and sockets. `han` uses it on each host.
//!
//! It takes the steps of `sm` in a region of the same kind. Where every rank must read long blocks
//! from every other anyway, it leaves the call to the flat algorithms.

mod copy;
mod hierarchy;
mod module;
mod reduce;

pub(crate) use module::Xhc;

use crate::blocks::everybody;
use crate::component::{Answer, Component, Query, require};
use crate::turns::Turn;
use crate::{Collective, Reduction, Result};

impl Component for Xhc {
    const NAME: &str = "xhc";
    const PRIORITY: i64 = 45;

    async fn query(query: &Query<'_>) -> Answer<Self> {
        let create = async {
            require(query.is_one_job, "the ranks belong to several jobs")?;
            let is_many = query.local.size() as usize > query.fan_in;
            require(is_many, "the ranks are few, or share processors")?;
            Self::create((query.local, query.tag), None, query.fan_in).await
        };
        query.sharing_memory(create).await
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

impl Xhc {
    /// Runs `collective`, or leaves it to messages with `None`.
    #[inline(never)]
    pub async fn serve(&self, tag: i32, collective: &Collective) -> Option<Result> {
        use Collective::*;
        if self.is_far_ahead()
            && let Err(fault) = self.barrier().await
        {
            return Some(Err(fault));
        }
        let sm = &self.sm;
        let fits = |len: usize| len.saturating_mul(sm.size) <= sm.capacity();
        // The size of uniform blocks that fit in one buffer together.
        let block_len = match collective {
            Gather(own, all, root) | Scatter(all, own, root) => {
                (sm.messages(tag)).block_len(own.as_ref(), all, root.or(sm.rank))
            }
            Alltoall(_, all) => all.uniform_len(),
            _ => None,
        };
        let (is_fitting, len) = (block_len.is_some_and(fits), block_len.unwrap_or(0));
        let outcome = match collective {
            Barrier => {
                sm.count(None, 0);
                self.barrier().await
            }
            Bcast(data, root) => self.bcast(data, root.or(sm.rank)).await,
            Gather(own, all, root) if is_fitting => {
                self.gather(own.as_ref(), all, Some(root.or(sm.rank)), len)
                    .await
            }
            Scatter(all, own, root) if is_fitting => {
                self.scatter(all, own.as_ref(), root.or(sm.rank), len).await
            }
            Allgather(own, all) if all.total_len(everybody(sm.size)) <= sm.capacity() => {
                self.gather(own.as_ref(), all, None, all.len_of(sm.rank))
                    .await
            }
            Alltoall(sent, all) if is_fitting => {
                self.alltoall(sent.as_ref().unwrap_or(all), all, len).await
            }
            Reduce(all, root) if self.suits_any(&all.reduction()) => {
                self.reduce(&all.reduction(), Some(root.or(sm.rank))).await
            }
            Allreduce(all) if self.suits_any(&all.reduction()) => {
                self.reduce(&all.reduction(), None).await
            }
            ReduceScatterBlock(all, _) | ReduceScatter(all, _)
                if self.suits_reduction(&all.reduction()) =>
            {
                let (all, share) = (all.reduction(), collective.share(sm.rank));
                match all.len() <= sm.capacity() {
                    true => self.reduce_scatter(&all, share).await,
                    false => self.reduce_divided(&all, share).await,
                }
            }
            Scan(all) | Exscan(all) if self.suits_reduction(&all.reduction()) => {
                let (all, is_inclusive) = (all.reduction(), matches!(collective, Scan(_)));
                match self.is_short(&all) {
                    true => self.scan_whole(&all, is_inclusive).await,
                    false => self.scan_divided(&all, is_inclusive).await,
                }
            }
            _ => return Box::pin(sm.serve(tag, collective)).await,
        };
        sm.wake_sleepers();
        Some(outcome)
    }

    /// Elements with padding, as `MPI_MAXLOC` takes, may be short operands too. A program's function
    /// might write the padding.
    fn suits_any(&self, all: &Reduction) -> bool {
        let is_named = all.reducer.datatype().as_predefined().is_some();
        self.suits_reduction(all) || is_named && all.reducer.is_predefined() && self.is_short(all)
    }

    async fn reduce(&self, all: &Reduction<'_>, root: Option<usize>) -> Result {
        if self.is_short(all) {
            return self.reduce_whole(all, root).await;
        }
        let is_wanted = root.is_none_or(|root| root == self.sm.rank);
        self.reduce_divided(all, 0..if is_wanted { all.count } else { 0 })
            .await
    }
}
