//! Reduce, allreduce and reduce-scatter. The first two combine ranks in the order of `tree`.

use std::ops::Range;

use futures_lite::future::zip;
use trunkline_datatype::{Datatype, Op};

use super::binomial::distances;
use super::comm::CollComm;
use crate::scratch::Scratch;
use crate::state::tuning;
use crate::tree::Tree;
use crate::{Reduction, Result};

impl<'a> CollComm<'a> {
    pub async fn allreduce(&self, all: &Reduction<'_>) -> Result {
        let (width, tuning) = (Tree::new(self.size).width, tuning());
        // Between two leaves, dividing moves as many bytes in twice the messages.
        let limit = match width {
            2 => tuning.segment_size,
            _ => tuning.reduce_whole_limit,
        };
        if all.len() <= limit {
            return self.butterfly(all, false).await;
        }
        let segment = tuning.segment_size.saturating_mul(width);
        let algorithm = async |comm: Self, part| comm.butterfly(&part, true).await;
        Box::pin(self.pipeline(all, segment, algorithm)).await
    }

    /// Replaces each value by the least that any rank has, whatever the ranks' size limits are.
    pub async fn minimum(&self, values: &mut [i64]) -> Result {
        let reducer = Op::MIN.reducer(&Datatype::INT64).expect("it is defined");
        self.butterfly(&Reduction::of(values, &reducer), false)
            .await
    }

    /// Whether all ranks vote yes. The vote is one byte, as ranks of earlier releases expect.
    pub async fn all_agree(&self, vote: bool) -> Result<bool> {
        let reducer = Op::BAND.reducer(&Datatype::BYTE).expect("it is defined");
        let mut votes = [u8::from(vote)];
        self.allreduce(&Reduction::of(&mut votes, &reducer)).await?;
        Ok(votes == [1])
    }

    pub async fn reduce(&self, all: &Reduction<'_>, root: usize) -> Result {
        let segment = tuning().segment_size;
        if all.len() <= segment {
            return self.reduce_to(all, root).await;
        }
        let algorithm = async |comm: Self, part| comm.reduce_to(&part, root).await;
        Box::pin(self.pipeline(all, segment, algorithm)).await
    }

    /// Runs `algorithm` on segments that fit the cache, two at a time, so that one travels while
    /// the other is reduced.
    async fn pipeline<'r>(
        &self,
        all: &Reduction<'r>,
        segment_len: usize,
        algorithm: impl AsyncFn(CollComm<'a>, Reduction<'r>) -> Result,
    ) -> Result {
        let step = (segment_len / all.unit()).clamp(1, all.count);
        let every_other = async |comm, first: usize| {
            for start in (first..all.count).step_by(2 * step) {
                algorithm(comm, all.part(start..all.count.min(start + step))).await?;
            }
            Ok(())
        };
        let (even, odd) = zip(every_other(*self, 0), every_other(self.second(), step)).await;
        even.and(odd)
    }

    /// Recursive doubling; or, if `divide`, a reduce-scatter by halving and an allgather.
    async fn butterfly(&self, all: &Reduction<'_>, divide: bool) -> Result {
        let tree = Tree::new(self.size);
        let partner = tree.partner(self.rank);
        let mut scratch = Scratch::default();
        // The input is reduced into the output by the first step, and stays there.
        let mut held = *all;
        match partner {
            Some(partner) if partner < self.rank => {
                self.send(partner, &all.buffer(all.input)).await?;
                return self.receive(partner, &all.buffer(all.output)).await;
            }
            Some(partner) => {
                self.receive_and_combine(partner, &held, &mut scratch)
                    .await?;
                held = held.in_place();
            }
            None => {}
        }

        let leaf = tree.leaf(self.rank);
        let share = |leaf, distance| match divide {
            true => share(all.count, leaf, distance),
            false => 0..all.count,
        };
        for distance in distances(tree.width) {
            let peer = tree.rank(leaf ^ distance);
            let given = held.part(share(leaf ^ distance, distance));
            let kept = held.part(share(leaf, distance));
            let incoming = receive_address(&kept, &mut scratch);
            let (sent, received) = (given.buffer(given.input), kept.buffer(incoming));
            self.exchange(peer, &sent, peer, &received).await?;
            kept.combine_ranked((self.rank, kept.input), (peer, incoming));
            held = held.in_place();
        }
        all.copy(held.input, all.output);

        for distance in distances(tree.width).rev().filter(|_| divide) {
            let peer = tree.rank(leaf ^ distance);
            let [mine, theirs] = [leaf, leaf ^ distance].map(|leaf| {
                let part = all.part(share(leaf, distance));
                part.buffer(part.output)
            });
            self.exchange(peer, &mine, peer, &theirs).await?;
        }
        match partner {
            Some(partner) => self.send(partner, &all.buffer(all.output)).await,
            None => Ok(()),
        }
    }

    /// Climbs the tree; of two subtrees' holders, the one more like the root carries on.
    async fn reduce_to(&self, all: &Reduction<'_>, root: usize) -> Result {
        let tree = Tree::new(self.size);
        let (leaf, root_leaf) = (tree.leaf(self.rank), tree.leaf(root));
        let holder = |leaf| match leaf == root_leaf {
            true => root,
            false => tree.rank(leaf),
        };
        let partner = tree
            .partner(self.rank)
            .map(|partner| (partner, holder(leaf) == self.rank));
        let levels = distances(tree.width)
            .map(|distance| (holder(leaf ^ distance), (leaf ^ root_leaf) & distance == 0));

        let (mut partial, mut scratch) = (Scratch::default(), Scratch::default());
        let mut held = *all;
        for (peer, carries_on) in partner.into_iter().chain(levels) {
            if !carries_on {
                return self.send(peer, &held.buffer(held.input)).await;
            }
            if self.rank != root {
                held.output = held.room(&mut partial);
            }
            self.receive_and_combine(peer, &held, &mut scratch).await?;
            held = held.in_place();
        }
        all.copy(held.input, all.output);
        Ok(())
    }

    /// Receives `peer`'s operand and combines it with the input, into the output.
    async fn receive_and_combine(
        &self,
        peer: usize,
        own: &Reduction<'_>,
        scratch: &mut Scratch,
    ) -> Result {
        let incoming = receive_address(own, scratch);
        self.receive(peer, &own.buffer(incoming)).await?;
        own.combine_ranked((self.rank, own.input), (peer, incoming));
        Ok(())
    }

    /// Leaves the elements `share(rank)` of the result at the start of each rank's output.
    pub async fn reduce_scatter(
        &self,
        all: &Reduction<'_>,
        share: impl Fn(usize) -> Range<usize>,
    ) -> Result {
        let (mut result, mut scratch) = (Scratch::default(), Scratch::default());
        if all.is_scattered_whole(self.size) {
            let whole = Reduction {
                output: all.room(&mut result),
                ..*all
            };
            self.allreduce(&whole).await?;
            let mine = whole.part(share(self.rank));
            mine.copy(mine.output, all.output);
            return Ok(());
        }

        let mut mine = all.part(share(self.rank));
        // In place, the output covers input that is yet to be sent.
        mine.output = all.output;
        if all.is_in_place() {
            mine.output = mine.room(&mut result);
        }
        for distance in 1..self.size {
            let (to, from) = (self.after(distance), self.before(distance));
            let given = all.part(share(to));
            let incoming = receive_address(&mine, &mut scratch);
            self.exchange(to, &given.buffer(given.input), from, &mine.buffer(incoming))
                .await?;
            mine.combine(incoming, mine.input, mine.output);
            mine = mine.in_place();
        }
        mine.copy(mine.input, all.output);
        Ok(())
    }
}

/// Where to receive an operand: straight into the output while that is free.
fn receive_address(own: &Reduction, scratch: &mut Scratch) -> *mut u8 {
    if own.is_in_place() {
        own.room(scratch)
    } else {
        own.output
    }
}

/// The elements that `leaf` still holds after halving up to and including `last_distance`.
fn share(count: usize, leaf: usize, last_distance: usize) -> Range<usize> {
    distances(2 * last_distance).fold(0..count, |range, distance| {
        let middle = range.start + range.len() / 2;
        if leaf & distance == 0 {
            range.start..middle
        } else {
            middle..range.end
        }
    })
}
