//! All-to-all: by Bruck's algorithm for small blocks on many ranks, and otherwise pairwise.

use trunkline_datatype::Buffer;

use super::binomial::distances;
use super::comm::{CollComm, RequestSet};
use crate::blocks::copy;
use crate::scratch::{Scratch, bytes};
use crate::{Blocks, Result};

impl CollComm<'_> {
    pub async fn alltoall(&self, outgoing: Option<&Blocks>, incoming: &Blocks) -> Result {
        if let Some(len) = self.relayed_to_all(incoming.uniform_len()) {
            return self
                .alltoall_bruck(outgoing.unwrap_or(incoming), incoming, len)
                .await;
        }
        let Some(outgoing) = outgoing else {
            return self.alltoall_in_place(incoming).await;
        };
        let mut requests = RequestSet::new(self);
        for distance in 1..self.size {
            let (to, from) = (self.after(distance), self.before(distance));
            requests.add(self.start_send_block(to, &outgoing.get(to)));
            requests.add(self.start_receive_block(from, &incoming.get(from)));
            requests.end_round(distance).await;
        }
        let copied = copy(&outgoing.get(self.rank), &incoming.get(self.rank));
        requests.wait_all().await.and(copied)
    }

    /// Exchanges blocks with every rank of another group; this one has `local_size` ranks.
    pub async fn alltoall_across(
        &self,
        local_size: usize,
        outgoing: impl Fn(usize) -> Buffer,
        incoming: &Blocks,
    ) -> Result {
        // Both groups go round a ring of the same length, so their rounds agree.
        let rounds = self.size.max(local_size);
        let mut requests = RequestSet::new(self);
        for round in 0..rounds {
            let peer = (rounds + round - self.rank) % rounds;
            if peer < self.size {
                requests.add(self.start_send_block(peer, &outgoing(peer)));
                requests.add(self.start_receive_block(peer, &incoming.get(peer)));
            }
            requests.end_round(round).await;
        }
        requests.wait_all().await
    }

    /// In each round, the ranks whose sum is the round's number swap their blocks.
    async fn alltoall_in_place(&self, blocks: &Blocks) -> Result {
        let mut scratch = Scratch::default();
        for round in 0..self.size {
            let peer = (self.size + round - self.rank) % self.size;
            let block = blocks.get(peer);
            if peer != self.rank && !block.is_empty() {
                let saved = bytes(scratch.reserve(block.len()), 0..block.len());
                copy(&block, &saved)?;
                self.exchange(peer, &saved, peer, &block).await?;
            }
        }
        Ok(())
    }

    /// Bruck's algorithm: a block travels up the ring by each set bit of its distance in turn, so
    /// a rank sends to only log(ranks) peers.
    async fn alltoall_bruck(&self, outgoing: &Blocks, incoming: &Blocks, len: usize) -> Result {
        let (total, half) = (self.size * len, self.size / 2 * len);
        let mut scratch = Scratch::default();
        let held = scratch.reserve(total + 2 * half);
        let (leaving, arriving) = (held.wrapping_add(total), held.wrapping_add(total + half));
        let block = |base, index: usize| bytes(base, index * len..(index + 1) * len);

        for distance in 0..self.size {
            copy(&outgoing.get(self.after(distance)), &block(held, distance))?;
        }
        for bit in distances(self.size) {
            let moving = (0..self.size).filter(|distance| distance & bit != 0);
            for (index, distance) in moving.clone().enumerate() {
                copy(&block(held, distance), &block(leaving, index))?;
            }
            let moved = moving.clone().count() * len;
            let [sent, received] = [leaving, arriving].map(|at| bytes(at, 0..moved));
            self.exchange(self.after(bit), &sent, self.before(bit), &received)
                .await?;
            for (index, distance) in moving.clone().enumerate() {
                copy(&block(arriving, index), &block(held, distance))?;
            }
        }
        (0..self.size).try_for_each(|distance| {
            copy(&block(held, distance), &incoming.get(self.before(distance)))
        })
    }
}
