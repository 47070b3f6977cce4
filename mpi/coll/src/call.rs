//! The collectives, each of which picks its way.
//!
//! A choice may depend only on what all ranks know alike: packed sizes, but not layouts, except
//! in reductions, whose datatype is the same everywhere. Rare ways are boxed to keep futures small.

use std::ops::Range;

use trunkline_datatype::Buffer;

use crate::inter::Inter;
use crate::link::Link;
use crate::sequence::{Plan, Turn};
use crate::{Blocks, Coll, Neighbors, Reduction, Result, Ticket};

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank of the communicator, or of an intercommunicator's other group.
    Rank(u32),
    /// This process (`MPI_ROOT`).
    Here,
    /// Another process of this group of an intercommunicator (`MPI_PROC_NULL`).
    Beside,
}

impl From<u32> for Root {
    fn from(rank: u32) -> Self {
        Self::Rank(rank)
    }
}

/// One collective's place in its communicator's sequence. `None` for a buffer is `MPI_IN_PLACE`.
#[must_use = "later collectives wait for this one"]
pub struct Call<'a> {
    pub(crate) coll: &'a Coll,
    pub(crate) ticket: Ticket,
}

#[inline]
fn plan<'a>(turn: &Option<Turn<'a>>) -> &'a Plan {
    turn.as_ref().map_or(&Plan::Messages, |turn| turn.plan)
}

impl<'a> Call<'a> {
    #[inline]
    fn link(&self) -> Link<'a> {
        Link::new(&self.coll.team, self.ticket.tag)
    }

    #[inline]
    fn inter(&self) -> Option<Inter<'a>> {
        let remote = self.coll.remote.as_ref()?;
        Some(Inter {
            local: self.link().opposite(remote),
            remote: Link::new(remote, self.ticket.tag).opposite(&self.coll.team),
        })
    }

    #[inline]
    fn rank_of(&self, root: Root) -> usize {
        match root {
            Root::Rank(rank) => rank as usize,
            Root::Here | Root::Beside => self.coll.team.rank() as usize,
        }
    }

    /// Gives up the turn of a call that has no use for shared memory.
    async fn pass(&self) -> Result {
        self.coll.enter(self.ticket).await.map(drop)
    }

    /// Ends once every rank has begun it.
    #[inline]
    pub async fn barrier(self) -> Result {
        if let Some(inter) = self.inter() {
            return Box::pin(inter.barrier()).await;
        }
        let turn = self.coll.enter(self.ticket).await?;
        match plan(&turn) {
            Plan::OneHost(board) => board.barrier().await,
            Plan::ManyHosts(hosts) => Box::pin(hosts.barrier(self.link())).await,
            Plan::Messages => self.link().barrier().await,
        }
    }

    /// Copies the root's `data` to every rank.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    #[inline]
    pub async unsafe fn bcast(self, data: &Buffer, root: Root) -> Result {
        if data.is_empty() {
            return self.pass().await;
        }
        if let Some(inter) = self.inter() {
            return Box::pin(inter.bcast(data, root)).await;
        }
        let root = self.rank_of(root);
        let turn = self.coll.enter(self.ticket).await?;
        match plan(&turn) {
            Plan::OneHost(board) => board.bcast(data, root).await,
            Plan::ManyHosts(hosts) => Box::pin(hosts.bcast(self.link(), data, root)).await,
            Plan::Messages => self.link().bcast(data, root).await,
        }
    }

    /// Collects every rank's `own` block in `all` at the root. Elsewhere only the form of `all`
    /// counts: whether it is uniform.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn gather(self, own: Option<&Buffer>, all: &Blocks, root: Root) -> Result {
        if let Some(inter) = self.inter() {
            return Box::pin(inter.gather(own, all, root)).await;
        }
        self.pass().await?;
        self.link().gather(own, all, self.rank_of(root)).await
    }

    /// The reverse of [`gather`](Self::gather).
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn scatter(self, all: &Blocks, own: Option<&Buffer>, root: Root) -> Result {
        if let Some(inter) = self.inter() {
            return Box::pin(inter.scatter(all, own, root)).await;
        }
        self.pass().await?;
        self.link().scatter(all, own, self.rank_of(root)).await
    }

    /// Collects every rank's `own` block in `all` on every rank.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn allgather(self, own: Option<&Buffer>, all: &Blocks) -> Result {
        if let Some(inter) = self.inter() {
            return Box::pin(inter.alltoall(|_| own.cloned().unwrap_or_default(), all)).await;
        }
        let turn = self.coll.enter(self.ticket).await?;
        if let (Plan::OneHost(board), Some(len)) = (plan(&turn), all.uniform_len()) {
            return board.allgather(own, all, len).await;
        }
        drop(turn);
        self.link().allgather(own, all).await
    }

    /// Sends a block to every rank and receives one from each.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    #[inline]
    pub async unsafe fn alltoall(self, outgoing: Option<&Blocks>, incoming: &Blocks) -> Result {
        if let Some(inter) = self.inter() {
            let block = |rank| outgoing.unwrap_or(incoming).get(rank);
            return Box::pin(inter.alltoall(block, incoming)).await;
        }
        let turn = self.coll.enter(self.ticket).await?;
        if let (Plan::OneHost(board), Some(len)) = (plan(&turn), incoming.uniform_len())
            && board.suits_alltoall(len)
        {
            return board.alltoall(outgoing, incoming, len).await;
        }
        drop(turn);
        self.link().alltoall(outgoing, incoming).await
    }

    /// Combines all ranks' inputs in the root's output.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn reduce(self, all: &Reduction<'_>, root: Root) -> Result {
        if all.len() == 0 {
            return self.pass().await;
        }
        if let Some(inter) = self.inter() {
            return Box::pin(inter.reduce(all, root)).await;
        }
        let root = self.rank_of(root);
        let turn = self.coll.enter(self.ticket).await?;
        if let Plan::OneHost(board) = plan(&turn)
            && board.suits_reduction(all)
        {
            return board.reduce(all, Some(root)).await;
        }
        drop(turn);
        self.link().reduce(all, root).await
    }

    /// Combines all ranks' inputs in every rank's output, with the same bits everywhere.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    #[inline]
    pub async unsafe fn allreduce(self, all: &Reduction<'_>) -> Result {
        if all.len() == 0 {
            return self.pass().await;
        }
        if let Some(inter) = self.inter() {
            return Box::pin(inter.allreduce(all)).await;
        }
        let turn = self.coll.enter(self.ticket).await?;
        match plan(&turn) {
            Plan::OneHost(board) if board.suits_reduction(all) => board.reduce(all, None).await,
            Plan::ManyHosts(hosts) if all.reducer.is_commutative() => {
                Box::pin(hosts.allreduce(self.link(), all)).await
            }
            _ => {
                drop(turn);
                self.link().allreduce(all).await
            }
        }
    }

    /// Combines all ranks' inputs and gives each rank the elements `share(rank)` of the result.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn reduce_scatter(
        self,
        all: &Reduction<'_>,
        share: impl Fn(usize) -> Range<usize>,
    ) -> Result {
        self.pass().await?;
        match self.inter() {
            _ if all.len() == 0 => Ok(()),
            Some(inter) => Box::pin(inter.reduce_scatter(all, share)).await,
            None => self.link().reduce_scatter(all, share).await,
        }
    }

    /// Combines the inputs of this rank and those below it.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn scan(self, all: &Reduction<'_>) -> Result {
        self.pass().await?;
        self.link().scan(all).await
    }

    /// Combines the inputs of the ranks below this one; rank 0's output is left alone.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn exscan(self, all: &Reduction<'_>) -> Result {
        self.pass().await?;
        self.link().exscan(all).await
    }

    /// Sends `outgoing(edge)` to each destination and receives a block from each source.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    pub async unsafe fn neighbor_exchange(
        self,
        neighbors: &Neighbors,
        outgoing: impl Fn(usize) -> Buffer,
        incoming: &Blocks,
    ) -> Result {
        self.pass().await?;
        self.link()
            .exchange_with(neighbors, outgoing, incoming)
            .await
    }
}
