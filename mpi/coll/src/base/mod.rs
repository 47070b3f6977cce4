//! The `base` component, which runs every collective of an intracommunicator over messages.
//!
//! [`run`] maps each collective to a method of [`CollComm`], and that method picks among its
//! algorithms by size. The other components call the same methods for their own messages.

mod alltoall;
mod binomial;
mod broadcast;
mod comm;
mod gather;
mod neighbors;
mod packed;
mod reduce;
mod scan;

pub(crate) use comm::{CollComm, RequestSet, TAGS_PER_CALL};
pub(crate) use packed::Packed;

use std::sync::Arc;

use trunkline_framework::PmlComm;

use crate::component::{Answer, Component, Query, require};
use crate::turns::Turn;
use crate::{Collective, Result};

pub(crate) struct Base(Arc<PmlComm>);

impl Component for Base {
    const NAME: &str = "base";
    const PRIORITY: i64 = 30;
    const SERVES_ALL: bool = true;

    async fn query(query: &Query<'_>) -> Answer<Self> {
        require(query.remote.is_none(), "it is an intercommunicator")?;
        Ok(Self(query.local.clone()))
    }

    #[inline]
    async fn run(
        &self,
        tag: i32,
        collective: &Collective,
        _: &mut Option<Turn<'_>>,
    ) -> Option<Result> {
        Some(run(&CollComm::new(&self.0, tag), collective).await)
    }
}

/// Runs `collective` among the ranks of `comm`.
#[inline]
pub(crate) async fn run(comm: &CollComm<'_>, collective: &Collective) -> Result {
    use Collective::*;
    match collective {
        Barrier => comm.barrier().await,
        Bcast(data, root) => comm.bcast(data, root.or(comm.rank)).await,
        Gather(own, all, root) => comm.gather(own.as_ref(), all, root.or(comm.rank)).await,
        Scatter(all, own, root) => comm.scatter(all, own.as_ref(), root.or(comm.rank)).await,
        Allgather(own, all) => comm.allgather(own.as_ref(), all).await,
        Alltoall(sent, received) => comm.alltoall(sent.as_ref(), received).await,
        Reduce(all, root) => comm.reduce(&all.reduction(), root.or(comm.rank)).await,
        Allreduce(all) => comm.allreduce(&all.reduction()).await,
        ReduceScatterBlock(all, _) | ReduceScatter(all, _) => {
            let share = |rank| collective.share(rank);
            comm.reduce_scatter(&all.reduction(), share).await
        }
        Scan(all) => comm.scan(&all.reduction()).await,
        Exscan(all) => comm.exscan(&all.reduction()).await,
        NeighborAllgather(edges, _, received) | NeighborAlltoall(edges, _, received) => {
            let sent = |edge| collective.outgoing(edge);
            comm.neighbor_alltoall(edges, sent, received).await
        }
    }
}
