//! Reductions and scans on two levels.
//!
//! Each host reduces its own ranks' operands, and its first few ranks lead: each takes one slice of
//! that result to the other hosts. Both levels follow the order of `tree` whatever the slices are.

use std::ops::Range;

use trunkline_datatype::Buffer;

use super::levels::{Levels, Rooted, root_at};
use crate::Collective::{Allgather, Alltoall, Bcast, Exscan, Gather, Reduce, Scan, Scatter};
use crate::base::CollComm;
use crate::blocks::overlap;
use crate::scratch::Scratch;
use crate::tree::Tree;
use crate::{Blocks, Collective, Reduction, Result};

/// A reduction and the number of its leaders on each host.
#[derive(Clone, Copy)]
struct Sliced<'a> {
    all: Reduction<'a>,
    leaders: usize,
}

impl<'a> Sliced<'a> {
    /// The elements of the rank in this `place` on its host.
    fn elements(&self, place: usize) -> Range<usize> {
        match place < self.leaders {
            true => self.all.slice(place, self.leaders),
            false => 0..0,
        }
    }

    /// Each of so many ranks' elements of the output.
    fn blocks(&self, ranks: usize) -> Blocks {
        let block = |place| output_of(&self.all.part(self.elements(place)));
        Blocks::Listed((0..ranks).map(block).collect())
    }

    /// The slice of the rank in this `place`, with its output in `scratch`.
    fn staged(&self, place: usize, scratch: &mut Scratch) -> Reduction<'a> {
        let part = self.all.part(self.elements(place));
        with_output(&part, part.room(scratch)).in_place()
    }
}

fn output_of(part: &Reduction) -> Buffer {
    part.buffer(part.output)
}

fn with_output<'a>(all: &Reduction<'a>, output: *mut u8) -> Reduction<'a> {
    Reduction { output, ..*all }
}

impl Levels<'_> {
    fn sliced<'r>(&self, all: &Reduction<'r>) -> Sliced<'r> {
        let (hosts, most) = (self.placement.hosts(), self.placement.fewest());
        let leaders = self.model.leaders_for_reduction(hosts, most, all.len());
        Sliced { all: *all, leaders }
    }

    /// Leaves each leader's slice of this host's result at its `room`.
    async fn reduce_to_leaders(&self, sliced: Sliced<'_>, room: *mut u8) -> Result {
        let all = with_output(&sliced.all, room);
        if sliced.leaders == 1 {
            return self.lower(Reduce((&all).into(), root_at(0))).await;
        }
        let own = sliced.elements(self.host.rank);
        if let Some(module) = (self.module().await).filter(|it| it.suits_reduction(&all)) {
            return module.reduce_divided(&all, own).await;
        }
        let (mut whole, mut scratch) = (sliced, Scratch::default());
        if self.host.rank == 0 {
            whole.all.output = all.room(&mut scratch);
        }
        self.lower(Reduce((&whole.all).into(), root_at(0))).await?;
        let room = Some(all.part(own).buffer(room));
        self.lower(Scatter(whole.blocks(self.host.size), room, root_at(0)))
            .await
    }

    /// Leaves each leader's slice of the result in the output of its `part`.
    async fn allreduce_slices(&self, sliced: Sliced<'_>, part: &Reduction<'_>) -> Result {
        self.reduce_to_leaders(sliced, part.output).await?;
        let model = self.model.shared_by(sliced.leaders);
        match self.lane(sliced.leaders, &model).filter(|_| part.count > 0) {
            Some(lane) => lane.allreduce(&part.in_place()).await,
            None => Ok(()),
        }
    }

    /// Gives the rank in the `place` on this host the leaders' slices, of which this one's is `part`.
    async fn gather_slices(
        &self,
        sliced: Sliced<'_>,
        part: &Reduction<'_>,
        place: usize,
    ) -> Result {
        let blocks = sliced.blocks(if self.host.rank == place {
            self.host.size
        } else {
            0
        });
        self.lower(Gather(Some(output_of(part)), blocks, root_at(place)))
            .await
    }

    pub async fn allreduce(&self, all: &Reduction<'_>) -> Result {
        let sliced = self.sliced(all);
        (self.allreduce_slices(sliced, &all.part(sliced.elements(self.host.rank)))).await?;
        self.lower(match sliced.leaders {
            1 => Bcast(output_of(all), root_at(0)),
            _ => Allgather(None, sliced.blocks(self.host.size)),
        })
        .await
    }

    pub async fn reduce(&self, all: &Reduction<'_>, root: Rooted) -> Result {
        let (sliced, mut scratch) = (self.sliced(all), Scratch::default());
        if sliced.leaders == 1 {
            let mut own = *all;
            if self.host.rank == root.leader && self.all.rank != root.rank {
                own.output = all.room(&mut scratch);
            }
            self.lower(Reduce((&own).into(), root_at(root.leader)))
                .await?;
            return match self.leaders(root) {
                Some(leaders) => leaders.reduce(&own.in_place(), root.host).await,
                None => Ok(()),
            };
        }
        let (part, model) = (
            sliced.staged(self.host.rank, &mut scratch),
            self.model.shared_by(sliced.leaders),
        );
        self.reduce_to_leaders(sliced, part.output).await?;
        if let Some(lane) = self.lane(sliced.leaders, &model).filter(|_| part.count > 0) {
            lane.reduce(&part, root.host).await?;
        }
        if root.host == self.placement.own().0 {
            self.gather_slices(sliced, &part, root.leader).await?;
        }
        Ok(())
    }

    /// The elements of a reduce-scatter that go to a `host`, whose ranks follow each other.
    fn share_of_host(&self, host: usize, collective: &Collective) -> Range<usize> {
        let ranks = self.placement.positions(host);
        collective.share(ranks.start).start..collective.share(ranks.end - 1).end
    }

    /// Gives this rank, the only leader of its host, the elements of the result that its host's ranks
    /// share. They go straight there, and replace this host's own in `part`.
    async fn reduce_to_owners(
        &self,
        leaders: &CollComm<'_>,
        part: &Reduction<'_>,
        collective: &Collective,
    ) -> Result {
        let elements_of = |host| part.part(self.share_of_host(host, collective));
        let (own, mut scratch) = (elements_of(leaders.rank), Scratch::default());
        let rooms = own.rooms(leaders.size, &mut scratch);
        let sent = Blocks::Listed(
            (0..leaders.size)
                .map(|host| output_of(&elements_of(host)))
                .collect(),
        );
        let received = Blocks::Listed(
            (0..leaders.size)
                .map(|host| own.buffer(own.nth(rooms, host)))
                .collect(),
        );
        leaders.alltoall(Some(&sent), &received).await?;
        Tree::new(leaders.size).fold_in_place(&own, |host| own.nth(rooms, host));
        Ok(())
    }

    /// Leaves each rank's share of the result at the start of its output.
    pub async fn reduce_scatter(&self, all: &Reduction<'_>, collective: &Collective) -> Result {
        let (placement, share) = (self.placement, |rank| collective.share(rank));
        let (mut sliced, mut scratch) = (self.sliced(all), Scratch::default());
        let is_direct = placement.is_consecutive() && {
            let shares =
                (0..placement.hosts()).map(|host| self.share_of_host(host, collective).len());
            let longest = shares.max().unwrap_or(0) * all.unit();
            (self.model).reduces_to_owners(placement.hosts(), sliced.leaders, all.len(), longest)
        };
        if is_direct {
            sliced.leaders = 1;
        }
        let (part, held) = (
            sliced.staged(self.host.rank, &mut scratch),
            sliced.elements(self.host.rank),
        );
        if is_direct {
            self.reduce_to_leaders(sliced, part.output).await?;
            if let Some(leaders) = self.lane(1, self.model) {
                self.reduce_to_owners(&leaders, &part, collective).await?;
            }
        } else {
            self.allreduce_slices(sliced, &part).await?;
        }
        if let Collective::ReduceScatterBlock(_, count) = *collective
            && sliced.leaders == 1
            && placement.is_consecutive()
        {
            let first = part.part(share(placement.start(placement.own().0))).output;
            let sent = Blocks::uniform(first, count, all.reducer.datatype());
            return self
                .lower(Scatter(
                    sent,
                    Some(output_of(&all.part(0..count))),
                    root_at(0),
                ))
                .await;
        }

        // The elements that both ranges have, in a buffer that starts with those of the first.
        let common = |holder: &Reduction, held: &Range<usize>, other: Range<usize>| {
            let both = overlap(held, &other);
            output_of(&holder.part(both.start - held.start..both.end - held.start))
        };
        let ranks = self
            .placement
            .order()
            .slice(self.placement.positions(self.placement.own().0));
        let sent = ranks
            .flat_map(|run| run.ranks())
            .map(|rank| common(&part, &held, share(rank as usize)));
        let (sent, own) = (Blocks::Listed(sent.collect()), share(self.all.rank));
        let received = |place| common(all, &own, sliced.elements(place));
        self.lower(match sliced.leaders {
            1 => Scatter(sent, Some(received(0)), root_at(0)),
            _ => Alltoall(
                Some(sent),
                Blocks::Listed((0..self.host.size).map(received).collect()),
            ),
        })
        .await
    }

    /// The first rank of each host learns the total of the hosts before, and adds that to its operand
    /// in a scan of its host.
    pub async fn scan(&self, all: &Reduction<'_>, is_inclusive: bool) -> Result {
        let [mut scratch, mut before, mut first] = Default::default();
        let (mut sliced, is_first) = (self.sliced(all), self.host.rank == 0);
        let (part, model) = (
            sliced.staged(self.host.rank, &mut scratch),
            self.model.shared_by(sliced.leaders),
        );
        self.reduce_to_leaders(sliced, part.output).await?;
        if let Some(lane) = self.lane(sliced.leaders, &model).filter(|_| part.count > 0) {
            lane.exscan(&part).await?;
        }
        let (mut own, has_lower) = (*all, self.placement.own().0 > 0);
        sliced.all.output = part.output;
        if has_lower && sliced.leaders > 1 {
            if is_first {
                sliced.all.output = all.room(&mut before);
            }
            self.gather_slices(sliced, &part, 0).await?;
        }
        if has_lower && is_first {
            let operand = all.room(&mut first);
            all.combine(sliced.all.output, all.input, operand);
            own.input = operand;
        }
        self.lower(if is_inclusive { Scan } else { Exscan }((&own).into()))
            .await?;
        if has_lower && is_first && !is_inclusive {
            all.copy(sliced.all.output, all.output);
        }
        Ok(())
    }

    /// Runs a reduction or a scan of dense operands whose order the hosts would disturb: one rank gathers and combines all
    /// operands.
    pub async fn centralised(&self, all: &Reduction<'_>, collective: &Collective) -> Result {
        let root = match collective {
            Reduce(_, root) => self.rooted(root.or(self.all.rank)),
            _ => self.rooted(0),
        };
        let (size, is_root) = (self.all.size, self.all.rank == root.rank);
        let [mut operands, mut result] = Default::default();
        // The room before the first operand is what an exclusive scan gives the first rank.
        let rooms = all.rooms(if is_root { size + 1 } else { 0 }, &mut operands);
        let operand = |rank| all.nth(rooms, rank + 1);
        let blocks = |base| Blocks::uniform(base, all.count, all.reducer.datatype());
        (self.gather(
            Some(&all.buffer(all.input)),
            &blocks(operand(0)),
            root,
            all.len(),
        ))
        .await?;

        if let Scan(_) | Exscan(_) = collective {
            for rank in (1..size).filter(|_| is_root) {
                all.combine(operand(rank - 1), operand(rank), operand(rank));
            }
            let (first, own) = match collective {
                Scan(_) => (operand(0), Some(output_of(all))),
                _ => (rooms, (!is_root).then(|| output_of(all))),
            };
            if is_root {
                all.copy(operand(0), rooms);
            }
            return self
                .scatter(&blocks(first), own.as_ref(), root, all.len())
                .await;
        }
        let whole = match collective {
            Reduce(..) | Collective::Allreduce(_) => *all,
            _ => with_output(all, all.room(&mut result)),
        };
        if is_root {
            Tree::new(size).fold_in_place(&whole, operand);
        }
        if !matches!(collective, Reduce(..)) {
            self.bcast(&output_of(&whole), root).await?;
        }
        let own = whole.part(collective.share(self.all.rank));
        own.copy(own.output, all.output);
        Ok(())
    }
}
