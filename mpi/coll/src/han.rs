//! The `han` component, which runs collectives on two levels if the ranks are on several hosts.
//!
//! The lower level is a host. It uses a module of `sm` if it can, and otherwise messages. The upper
//! level uses messages among the *leaders*, which are the first rank of each host.

use std::collections::HashMap;
use std::sync::Arc;

use trunkline_datatype::Buffer;
use trunkline_framework::PmlComm;

use crate::Collective::{Allreduce, Barrier, Bcast, Reduce};
use crate::base::{self, CollComm, Subgroup};
use crate::component::{Answer, Component, Query, Refusal, require};
use crate::sm::Sm;
use crate::{Blocks, Collective, Operands, Result, Root};

const LEADER: Root = Root::Rank(0);

pub(crate) struct Han {
    pml: Arc<PmlComm>,
    /// The ranks of this host.
    local: Subgroup,
    leaders: Subgroup,
    leader_of: Vec<u32>,
    sm: Option<Sm>,
}

impl Component for Han {
    const NAME: &str = "han";
    const PRIORITY: i64 = 35;

    async fn query(query: &Query<'_>) -> Answer<Self> {
        let reason = "the ranks are on one host, or belong to several jobs";
        let host = query.host.ok_or(Refusal::Declined(reason))?;
        let comm = CollComm::new(query.local, query.tag);
        let mut hosts = vec![host; comm.size];
        let blocks = Blocks::bytes(hosts.as_mut_ptr().cast(), size_of::<u64>());
        comm.allgather(None, &blocks).await?;

        let mut first_ranks = HashMap::new();
        let leader_of = |(rank, host)| *first_ranks.entry(host).or_insert(rank);
        let leader_of: Vec<u32> = (0..).zip(&hosts).map(leader_of).collect();
        require(first_ranks.len() < comm.size, "each host has only one rank")?;
        let local = comm.subgroup(|rank| hosts[rank as usize] == host);
        let leaders = comm.subgroup(|rank| leader_of[rank as usize] == rank);
        let sm = match (query.is_selected)(Sm::NAME) {
            true => match Sm::create(query, &comm.among(&local)).await {
                Err(Refusal::Failed(fault)) => return Err(fault.into()),
                answer => answer.ok(),
            },
            false => None,
        };
        Ok(Self {
            pml: query.local.clone(),
            local,
            leaders,
            leader_of,
            sm,
        })
    }

    async fn run(&self, tag: i32, collective: &Collective) -> Option<Result> {
        let comm = CollComm::new(&self.pml, tag);
        // The boxes keep the futures of all other calls small.
        Some(match collective {
            Barrier => Box::pin(self.barrier(comm)).await,
            Bcast(data, root) => Box::pin(self.bcast(comm, data, root.or(comm.rank))).await,
            // The ranks of a host need not be consecutive.
            Allreduce(all) if all.reducer.is_commutative() => {
                Box::pin(self.allreduce(comm, all)).await
            }
            _ => return None,
        })
    }
}

impl Han {
    /// Runs `collective` among the ranks of this host.
    async fn lower(&self, comm: CollComm<'_>, collective: Collective) -> Result {
        if let Some(sm) = &self.sm
            && let Some(outcome) = sm.run(0, &collective).await
        {
            return outcome;
        }
        base::run(&comm.among(&self.local), &collective).await
    }

    /// The leaders, if this rank is one.
    fn upper<'a>(&'a self, comm: CollComm<'a>) -> Option<CollComm<'a>> {
        (self.local.rank == 0).then(|| comm.among(&self.leaders))
    }

    async fn barrier(&self, comm: CollComm<'_>) -> Result {
        self.lower(comm, Barrier).await?;
        if let Some(leaders) = self.upper(comm) {
            leaders.barrier().await?;
        }
        self.lower(comm, Barrier).await
    }

    async fn bcast(&self, comm: CollComm<'_>, data: &Buffer, root: usize) -> Result {
        let local_root = self.local.ranks.binary_search(&(root as u32)).unwrap_or(0);
        let within_host = Bcast(data.clone(), Root::Rank(local_root as u32));
        if local_root != 0 {
            self.lower(comm, within_host.clone()).await?;
        }
        if let Some(leaders) = self.upper(comm) {
            let is_below = |&leader: &u32| leader < self.leader_of[root];
            let root = self.leaders.ranks.partition_point(is_below);
            leaders.bcast(data, root).await?;
        }
        if local_root == 0 {
            self.lower(comm, within_host).await?;
        }
        Ok(())
    }

    async fn allreduce(&self, comm: CollComm<'_>, all: &Operands) -> Result {
        self.lower(comm, Reduce(all.clone(), LEADER)).await?;
        let all = all.reduction().in_place();
        if let Some(leaders) = self.upper(comm) {
            leaders.allreduce(&all).await?;
        }
        let result = all.buffer(all.output);
        self.lower(comm, Bcast(result, LEADER)).await
    }
}
