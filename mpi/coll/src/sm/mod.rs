//! The `sm` component, which runs collectives among the ranks of one host through shared memory.
//!
//! `region` maps the memory, `protocol` says how ranks post data there and wait for each other,
//! and `copy` and `reduce` build the collectives from those steps.
//!
//! The algorithms are flat: a rank posts once per step and reads the others' posts. With a core
//! each, a step costs one trip of a cache line; with fewer cores than ranks, each rank has to run
//! only once per step.

mod bounce;
mod copy;
mod protocol;
mod reduce;
mod region;

pub(crate) use protocol::Sm;

use crate::base::CollComm;
use crate::component::{Answer, Component, Query, require};
use crate::{Collective, Result};

impl Component for Sm {
    const NAME: &str = "sm";
    const PRIORITY: i64 = 40;

    async fn query(query: &Query<'_>) -> Answer<Self> {
        require(query.host.is_none(), "the ranks are on several hosts")?;
        Self::create(query.local, &CollComm::new(query.local, query.tag)).await
    }

    #[inline]
    async fn run(&self, _: i32, collective: &Collective) -> Option<Result> {
        use Collective::*;
        let outcome = match collective {
            Barrier => self.barrier().await,
            Bcast(data, root) => self.bcast(data, root.or(self.rank)).await,
            Allgather(own, all) => self.allgather(own.as_ref(), all, all.uniform_len()?).await,
            Alltoall(sent, received) => {
                let len = received
                    .uniform_len()
                    .filter(|&len| self.suits_alltoall(len))?;
                self.alltoall(sent.as_ref(), received, len).await
            }
            Reduce(all, root) if self.suits_reduction(&all.reduction()) => {
                self.reduce(&all.reduction(), Some(root.or(self.rank)))
                    .await
            }
            Allreduce(all) if self.suits_reduction(&all.reduction()) => {
                self.reduce(&all.reduction(), None).await
            }
            _ => return None,
        };
        self.wake_sleepers();
        Some(outcome)
    }
}
