//! The `inter` component, which runs the collectives of an intercommunicator over messages.
//!
//! Where data is combined or spread, rank 0 of each group is its *leader* and talks to the other.

use std::ops::Range;
use std::sync::Arc;

use trunkline_datatype::Buffer;
use trunkline_framework::PmlComm;

use crate::base::CollComm;
use crate::component::{Answer, Component, Query, Refusal};
use crate::scratch::Scratch;
use crate::turns::Turn;
use crate::{Blocks, Collective, Reduction, Result, Root};

const LEADER: usize = 0;

/// The local group and the remote one.
pub(crate) struct Inter(Arc<PmlComm>, Arc<PmlComm>);

impl Component for Inter {
    const NAME: &str = "inter";
    const PRIORITY: i64 = 40;
    const SERVES_ALL: bool = true;

    async fn query(query: &Query<'_>) -> Answer<Self> {
        let remote = (query.remote).ok_or(Refusal::Declined("it is no intercommunicator"))?;
        Ok(Self(query.local.clone(), remote.clone()))
    }

    async fn run(
        &self,
        tag: i32,
        collective: &Collective,
        _: &mut Option<Turn<'_>>,
    ) -> Option<Result> {
        let groups = Groups {
            local: CollComm::new(&self.0, tag).opposite(&self.1),
            remote: CollComm::new(&self.1, tag).opposite(&self.0),
        };
        // The box keeps the futures of all other calls small.
        Some(Box::pin(groups.run(collective)).await)
    }
}

struct Groups<'a> {
    local: CollComm<'a>,
    remote: CollComm<'a>,
}

impl Groups<'_> {
    async fn run(&self, collective: &Collective) -> Result {
        use {Collective::*, Root::*};
        let Self { local, remote } = self;
        match collective {
            Barrier => {
                let nothing = Buffer::empty();
                local.barrier().await?;
                if self.leads() {
                    remote.exchange(LEADER, &nothing, LEADER, &nothing).await?;
                }
                local.bcast(&nothing, LEADER).await
            }
            Bcast(data, Here) => remote.send(LEADER, data).await,
            Bcast(data, Rank(root)) => {
                if self.leads() {
                    remote.receive(*root as usize, data).await?;
                }
                local.bcast(data, LEADER).await
            }
            Gather(_, all, Here) => remote.receive_each(all, None).await,
            Gather(Some(own), _, Rank(root)) => remote.send_block(*root as usize, own).await,
            Scatter(all, _, Here) => remote.send_each(all, None).await,
            Scatter(_, Some(own), Rank(root)) => remote.receive_block(*root as usize, own).await,
            Allgather(_, received) | Alltoall(_, received) => {
                let sent = |rank| collective.outgoing(rank);
                remote.alltoall_across(local.size, sent, received).await
            }
            Reduce(all, Here) => {
                let result = all.reduction().buffer(all.output);
                remote.receive(LEADER, &result).await
            }
            Reduce(all, Rank(root)) => {
                let mut scratch = Scratch::default();
                match self.reduce_locally(&all.reduction(), &mut scratch).await? {
                    Some(result) => remote.send(*root as usize, &result).await,
                    None => Ok(()),
                }
            }
            Allreduce(all) => {
                let all = all.reduction();
                self.swap_results(&all).await?;
                local.bcast(&all.buffer(all.output), LEADER).await
            }
            ReduceScatterBlock(all, _) | ReduceScatter(all, _) => {
                let share = |rank| collective.share(rank);
                self.reduce_scatter(&all.reduction(), share).await
            }
            // The other ranks of the root's group take no part.
            Bcast(..) | Gather(..) | Scatter(..) | Reduce(..) => Ok(()),
            Scan(_) | Exscan(_) | NeighborAllgather(..) | NeighborAlltoall(..) => {
                unreachable!("an intercommunicator has neither scans nor a topology")
            }
        }
    }

    fn leads(&self) -> bool {
        self.local.rank == LEADER
    }

    async fn reduce_scatter(
        &self,
        all: &Reduction<'_>,
        share: impl Fn(usize) -> Range<usize>,
    ) -> Result {
        let mut scratch = Scratch::default();
        let mut whole = *all;
        if self.leads() {
            whole.output = all.room(&mut scratch);
        }
        self.swap_results(&whole).await?;
        let parts = (0..self.local.size).map(|rank| whole.part(share(rank)));
        let parts = Blocks::Listed(parts.map(|part| part.buffer(part.output)).collect());
        let own = all.part(share(self.local.rank)).buffer(all.output);
        self.local.scatter(&parts, Some(&own), LEADER).await
    }

    /// Leaves the other group's result in the leader's output.
    async fn swap_results(&self, all: &Reduction<'_>) -> Result {
        let mut scratch = Scratch::default();
        let Some(result) = self.reduce_locally(all, &mut scratch).await? else {
            return Ok(());
        };
        self.remote
            .exchange(LEADER, &result, LEADER, &all.buffer(all.output))
            .await
    }

    /// Gives the leader this group's result, in `scratch`.
    async fn reduce_locally(
        &self,
        all: &Reduction<'_>,
        scratch: &mut Scratch,
    ) -> Result<Option<Buffer>> {
        let mut local = *all;
        if self.leads() {
            local.output = all.room(scratch);
        }
        self.local.reduce(&local, LEADER).await?;
        Ok(self.leads().then(|| local.buffer(local.output)))
    }
}
