//! Reduce, allreduce and reduce-scatter. The first two combine ranks in the order of `tree`.

use std::ops::Range;

use futures_lite::future::zip;
use trunkline_datatype::{Datatype, Op};

use super::binomial::distances;
use super::comm::{CollComm, RequestSet};
use crate::model::{Plan, digits};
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
        let plan = self.plan(all, limit);
        if !plan.divides {
            return self.butterfly(all, plan, None).await;
        }
        let segment = tuning.segment_size.saturating_mul(width);
        let algorithm = async |comm: Self, part| comm.butterfly(&part, plan, None).await;
        Box::pin(self.pipeline(all, segment, algorithm)).await
    }

    /// Without a model, a reduction is divided above the `limit`.
    fn plan(&self, all: &Reduction, limit: usize) -> Plan {
        match self.model {
            Some(model) => model.reduction(Tree::new(self.size).width, all.len()),
            None => Plan::binary(all.len() > limit),
        }
    }

    /// Replaces each value by the least that any rank has, whatever the ranks' size limits are.
    pub async fn minimum(&self, values: &mut [i64]) -> Result {
        let reducer = Op::MIN.reducer(&Datatype::INT64).expect("it is defined");
        self.allreduce_whole(&Reduction::of(values, &reducer)).await
    }

    /// An allreduce of short operands, on which no parameter bears.
    pub async fn allreduce_whole(&self, all: &Reduction<'_>) -> Result {
        self.butterfly(all, self.plan(all, usize::MAX), None).await
    }

    /// Whether all ranks vote yes. The vote is one byte, as ranks of earlier releases expect.
    pub async fn all_agree(&self, vote: bool) -> Result<bool> {
        let reducer = Op::BAND.reducer(&Datatype::BYTE).expect("it is defined");
        let mut votes = [u8::from(vote)];
        self.allreduce(&Reduction::of(&mut votes, &reducer)).await?;
        Ok(votes == [1])
    }

    pub async fn reduce(&self, all: &Reduction<'_>, root: usize) -> Result {
        let (segment, plan) = (tuning().segment_size, self.plan(all, usize::MAX));
        if plan.divides {
            let algorithm = async |comm: Self, mut part: Reduction<'_>| {
                let mut scratch = Scratch::default();
                if comm.rank != root {
                    part.output = part.room(&mut scratch);
                }
                comm.butterfly(&part, plan, Some(root)).await
            };
            let segment = segment.saturating_mul(Tree::new(self.size).width);
            return Box::pin(self.pipeline(all, segment, algorithm)).await;
        }
        if all.len() <= segment {
            return self.reduce_to(all, root, plan.radix).await;
        }
        let algorithm = async |comm: Self, part| comm.reduce_to(&part, root, plan.radix).await;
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

    /// Recursive doubling; or, if the plan divides, a reduce-scatter by halving and then a gather, to
    /// the `root` or to all. A higher radix does several doublings or halvings in one round.
    async fn butterfly(&self, all: &Reduction<'_>, plan: Plan, root: Option<usize>) -> Result {
        let tree = Tree::new(self.size);
        let partner = tree.partner(self.rank);
        let is_wanted_by = |rank| root.is_none_or(|root| root == rank);
        let mut scratch = Scratch::default();
        // The input is reduced into the output by the first step, and stays there.
        let mut held = *all;
        match partner {
            Some(partner) if partner < self.rank => {
                self.send(partner, &all.buffer(all.input)).await?;
                if is_wanted_by(self.rank) {
                    self.receive(partner, &all.buffer(all.output)).await?;
                }
                return Ok(());
            }
            Some(partner) => {
                self.receive_and_combine(partner, &held, &mut scratch)
                    .await?;
                held = held.in_place();
            }
            None => {}
        }

        let (leaf, mut requests) = (tree.leaf(self.rank), RequestSet::new(self));
        let share = |leaf, width| match plan.divides {
            true => share(all.count, leaf, width),
            false => 0..all.count,
        };
        for (distance, ranks) in digits(tree.width, plan.radix) {
            let kept = held.part(share(leaf, distance * ranks));
            let incoming = receive_addresses(&kept, ranks, &mut scratch);
            for other in 1..ranks {
                let peer = leaf ^ (other * distance);
                let given = held.part(share(peer, distance * ranks));
                requests.add(self.start_send(tree.rank(peer), &given.buffer(given.input)));
                requests.add(self.start_receive(tree.rank(peer), &kept.buffer(incoming(other))));
            }
            requests.wait_all().await?;
            let own = leaf / distance % ranks;
            Tree::new(ranks).fold_in_place(&kept, |digit| incoming(digit ^ own));
            held = held.in_place();
        }
        all.copy(held.input, all.output);

        for (distance, ranks) in digits(tree.width, plan.radix)
            .rev()
            .filter(|_| plan.divides)
        {
            let is_gathering = |leaf| root.is_none_or(|root| (leaf ^ tree.leaf(root)) < distance);
            let result = |leaf| {
                let part = all.part(share(leaf, distance * ranks));
                part.buffer(part.output)
            };
            for peer in (1..ranks).map(|other| leaf ^ (other * distance)) {
                if is_gathering(peer) {
                    requests.add(self.start_send(tree.rank(peer), &result(leaf)));
                }
                if is_gathering(leaf) {
                    requests.add(self.start_receive(tree.rank(peer), &result(peer)));
                }
            }
            requests.wait_all().await?;
        }
        match partner.filter(|&partner| is_wanted_by(partner)) {
            Some(partner) => self.send(partner, &all.buffer(all.output)).await,
            None => Ok(()),
        }
    }

    /// Climbs the tree; of the subtrees' holders that meet, the one most like the root carries on.
    pub async fn reduce_to(&self, all: &Reduction<'_>, root: usize, radix: usize) -> Result {
        let tree = Tree::new(self.size);
        let (leaf, root_leaf) = (tree.leaf(self.rank), tree.leaf(root));
        let holder = |leaf| match leaf == root_leaf {
            true => root,
            false => tree.rank(leaf),
        };
        let (mut partial, mut scratch) = (Scratch::default(), Scratch::default());
        let mut held = *all;
        let mut make_room = |held: &mut Reduction| {
            if self.rank != root {
                held.output = held.room(&mut partial);
            }
        };
        if let Some(partner) = tree.partner(self.rank) {
            if holder(leaf) != self.rank {
                return self.send(partner, &all.buffer(all.input)).await;
            }
            make_room(&mut held);
            self.receive_and_combine(partner, &held, &mut scratch)
                .await?;
            held = held.in_place();
        }
        let mut requests = RequestSet::new(self);
        for (distance, ranks) in digits(tree.width, radix) {
            let away = (leaf ^ root_leaf) & ((ranks - 1) * distance);
            if away != 0 {
                return self
                    .send(holder(leaf ^ away), &held.buffer(held.input))
                    .await;
            }
            make_room(&mut held);
            let incoming = receive_addresses(&held, ranks, &mut scratch);
            for other in 1..ranks {
                let peer = holder(leaf ^ (other * distance));
                requests.add(self.start_receive(peer, &held.buffer(incoming(other))));
            }
            requests.wait_all().await?;
            let own = leaf / distance % ranks;
            Tree::new(ranks).fold_in_place(&held, |digit| incoming(digit ^ own));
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

/// Where each of so many `ranks` has its operand: this rank, as number 0, and the others once they are
/// received.
fn receive_addresses<'r>(
    own: &Reduction<'r>,
    ranks: usize,
    scratch: &mut Scratch,
) -> impl Fn(usize) -> *mut u8 + use<'r> {
    let own = *own;
    let rooms = match ranks {
        2 => receive_address(&own, scratch),
        _ => own.rooms(ranks - 1, scratch),
    };
    move |index| match index.checked_sub(1) {
        Some(other) => own.nth(rooms, other),
        None => own.input.cast_mut(),
    }
}

/// The elements that `leaf` still holds after halving them among a `width` of leaves.
fn share(count: usize, leaf: usize, width: usize) -> Range<usize> {
    distances(width).fold(0..count, |range, distance| {
        let middle = range.start + range.len() / 2;
        if leaf & distance == 0 {
            range.start..middle
        } else {
            middle..range.end
        }
    })
}
