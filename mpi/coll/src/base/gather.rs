//! Gather, scatter and allgather. Small blocks are relayed, and empty ones are never sent.

use trunkline_datatype::Buffer;
use trunkline_framework::Request;

use super::binomial::{Knomial, distances};
use super::comm::{CollComm, RequestSet};
use crate::blocks::copy;
use crate::scratch::{Scratch, bytes};
use crate::state::tuning;
use crate::{Blocks, Result};

impl CollComm<'_> {
    /// The size of uniform blocks, if relaying them costs less than a message to every rank.
    fn relayed(&self, len: Option<usize>) -> Option<usize> {
        len.filter(|&len| match self.model {
            Some(model) => model.relays_for_root(self.size, len),
            None => self.size >= tuning().many_ranks && len <= tuning().relay_limit,
        })
    }

    /// The same for the blocks of an all-to-all.
    pub(super) fn relayed_to_all(&self, len: Option<usize>) -> Option<usize> {
        match self.model {
            Some(model) => len.filter(|&len| model.relays_alltoall(self.size, len)),
            None => self.relayed(len),
        }
    }

    /// The size of every block of a gather or scatter, if they are uniform.
    pub fn block_len(&self, own: Option<&Buffer>, all: &Blocks, root: usize) -> Option<usize> {
        let len = all.uniform_len()?;
        Some(own.filter(|_| self.rank != root).map_or(len, Buffer::len))
    }

    pub async fn send_block(&self, to: usize, block: &Buffer) -> Result {
        self.finish(self.start_send_block(to, block)).await
    }

    pub async fn receive_block(&self, from: usize, block: &Buffer) -> Result {
        self.finish(self.start_receive_block(from, block)).await
    }

    pub async fn send_each(&self, blocks: &Blocks, except: Option<usize>) -> Result {
        let start = |rank| self.start_send_block(rank, &blocks.get(rank));
        self.with_each(except, start).await
    }

    pub async fn receive_each(&self, blocks: &Blocks, except: Option<usize>) -> Result {
        let start = |rank| self.start_receive_block(rank, &blocks.get(rank));
        self.with_each(except, start).await
    }

    async fn with_each(&self, except: Option<usize>, start: impl Fn(usize) -> Request) -> Result {
        let mut requests = RequestSet::new(self);
        // The ranks that are under way together come from all parts of the ring, and so from several hosts.
        let stride = self.size.div_ceil(tuning().max_requests);
        let ranks = (0..stride).flat_map(|first| (first..self.size).step_by(stride).rev());
        for rank in ranks.filter(|&rank| Some(rank) != except) {
            requests.make_room().await;
            requests.add(start(rank));
        }
        requests.wait_all().await
    }

    pub async fn gather(&self, own: Option<&Buffer>, all: &Blocks, root: usize) -> Result {
        let relayed = self.relayed(self.block_len(own, all, root));
        if self.rank != root {
            let own = own.cloned().unwrap_or_default();
            return match relayed {
                Some(len) => self.gather_relayed(&own, all, root, len).await,
                None => self.send_block(root, &own).await,
            };
        }
        let copied = own.map_or(Ok(()), |own| copy(own, &all.get(root)));
        copied.and(match relayed {
            Some(len) => self.gather_relayed(&all.get(root), all, root, len).await,
            None => self.receive_each(all, Some(root)).await,
        })
    }

    async fn gather_relayed(&self, own: &Buffer, all: &Blocks, root: usize, len: usize) -> Result {
        let tree = Knomial::new(self, root, 2);
        let mut scratch = Scratch::default();
        let base = scratch.reserve(tree.span * len);
        let blocks = |from: usize, to: usize| bytes(base, from * len..to * len);
        for child in tree.children() {
            self.receive(self.after(child.start), &blocks(child.start, child.end))
                .await?;
        }
        let Some(parent) = tree.parent else {
            return (1..self.size).try_for_each(|place| {
                copy(&blocks(place, place + 1), &all.get(self.after(place)))
            });
        };
        copy(own, &blocks(0, 1))?;
        self.send(parent, &blocks(0, tree.span)).await
    }

    pub async fn scatter(&self, all: &Blocks, own: Option<&Buffer>, root: usize) -> Result {
        let relayed = self.relayed(self.block_len(own, all, root));
        let block = own.cloned().unwrap_or_default();
        match relayed {
            Some(len) => self.scatter_relayed(all, &block, root, len).await?,
            None if self.rank == root => self.send_each(all, Some(root)).await?,
            None => self.receive_block(root, &block).await?,
        }
        own.filter(|_| self.rank == root)
            .map_or(Ok(()), |own| copy(&all.get(root), own))
    }

    async fn scatter_relayed(&self, all: &Blocks, own: &Buffer, root: usize, len: usize) -> Result {
        let tree = Knomial::new(self, root, 2);
        let mut scratch = Scratch::default();
        let base = scratch.reserve(tree.span * len);
        let blocks = |from: usize, to: usize| bytes(base, from * len..to * len);
        if let Some(parent) = tree.parent {
            self.receive(parent, &blocks(0, tree.span)).await?;
            copy(&blocks(0, 1), own)?;
        } else {
            for place in 1..self.size {
                copy(&all.get(self.after(place)), &blocks(place, place + 1))?;
            }
        }
        for child in tree.children().rev() {
            self.send(self.after(child.start), &blocks(child.start, child.end))
                .await?;
        }
        Ok(())
    }

    pub async fn allgather(&self, own: Option<&Buffer>, all: &Blocks) -> Result {
        let copied = own.map_or(Ok(()), |own| copy(own, &all.get(self.rank)));
        let total: usize = (0..self.size).map(|rank| all.get(rank).len()).sum();
        copied.and(
            if self.size > 3 && total / self.size <= tuning().relay_limit {
                self.allgather_bruck(all, total).await
            } else {
                self.ring(all, None).await
            },
        )
    }

    /// Each round doubles the run of packed blocks that a rank holds, starting with its own.
    async fn allgather_bruck(&self, all: &Blocks, total: usize) -> Result {
        let mut scratch = Scratch::default();
        let base = scratch.reserve(total);
        let block = |place| all.get(self.after(place));
        let offset = |places: usize| (0..places).map(|place| block(place).len()).sum::<usize>();
        copy(&block(0), &bytes(base, 0..total))?;
        for distance in distances(self.size) {
            let count = distance.min(self.size - distance);
            let outgoing = bytes(base, 0..offset(count));
            let incoming = bytes(base, offset(distance)..offset(distance + count));
            let (to, from) = (self.before(distance), self.after(distance));
            self.exchange(to, &outgoing, from, &incoming).await?;
        }
        let mut start = offset(1);
        for block in (1..self.size).map(block) {
            copy(&bytes(base, start..start + block.len()), &block)?;
            start += block.len();
        }
        Ok(())
    }

    /// Passes every rank's block round the ring, but not to a rank that is `complete`.
    pub async fn ring(&self, all: &Blocks, complete: Option<usize>) -> Result {
        let (next, previous) = (self.after(1), self.before(1));
        let block = |owner, receiver| match complete {
            Some(rank) if rank == receiver => Buffer::empty(),
            _ => all.get(owner),
        };
        for round in 1..self.size {
            let sent = self.start_send_block(next, &block(self.before(round - 1), next));
            let received = self
                .receive_block(previous, &block(self.before(round), self.rank))
                .await;
            self.finish(sent).await.and(received)?;
        }
        Ok(())
    }
}
