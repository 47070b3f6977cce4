//! Reductions and scans of dense operands along the tree.
//!
//! Short operands climb it in posts. Long ones are posted by all ranks at once, and at each level every
//! rank of a group combines a slice of its members' operands.

use std::ops::Range;

use trunkline_datatype::Predefined;
use trunkline_framework::Fault;

use super::super::protocol::{Buffering, Step};
use super::hierarchy::{Group, Hierarchy};
use super::module::Xhc;
use crate::blocks::{overlap, ranges};
use crate::scratch::Scratch;
use crate::tree::Tree;
use crate::{Reduction, Result};

/// Combines the `operand` of each of a group's members.
fn fold(group: &Group, part: &Reduction, operand: impl Fn(usize) -> *const u8, out: *mut u8) {
    let (tree, mut scratch) = (Tree::new(group.members()), Scratch::default());
    let spare = scratch.reserve(tree.levels() * part.footprint());
    tree.fold(0..tree.width, part, &operand, out, spare);
}

impl Xhc {
    pub fn suits_reduction(&self, all: &Reduction) -> bool {
        all.is_dense() && (1..=self.sm.capacity()).contains(&all.unit())
    }

    /// Whether the ranks that lead at every level have little to read.
    pub(super) fn is_short(&self, all: &Reduction) -> bool {
        let read = self.by_rank.levels.len() * self.sm.size.min(self.sm.tuning.xhc_fan_in) / 2;
        let (len, limit) = (all.footprint(), self.sm.tuning.reduce_whole_limit);
        len <= self.sm.capacity() && len * read <= limit
    }

    fn tree_for(&self, all: &Reduction) -> &Hierarchy {
        let is_integral = all
            .reducer
            .datatype()
            .uniform()
            .is_some_and(Predefined::is_integral);
        match is_integral && all.reducer.is_predefined() {
            true => &self.by_locality,
            false => &self.by_rank,
        }
    }

    /// Waits for the other members of `group`, and combines their posts with `own`.
    async fn combine_group(
        &self,
        all: &Reduction<'_>,
        (group, root): (&Group, Option<usize>),
        step: Step,
        (own, out): (*const u8, *mut u8),
    ) -> Result<bool> {
        let leader = |member| self.tree_for(all).leader(member, root);
        self.sm.all_posts(group.others().map(leader), step).await?;
        let mut are_equal = true;
        for member in group.others() {
            are_equal &= self.sm.arrival(leader(member), step).await? == all.footprint();
        }
        let operand = |index| match index == group.own {
            true => own,
            false => self
                .sm
                .place(leader(group.member(index)), step)
                .cast_const(),
        };
        fold(group, all, operand, out);
        Ok(are_equal)
    }

    /// Gives the result of a short reduction to `root`, or to every rank. The posts hold the elements
    /// as they lie in memory.
    pub(super) async fn reduce_whole(&self, all: &Reduction<'_>, root: Option<usize>) -> Result {
        let (sm, tree, len) = (&self.sm, self.tree_for(all), all.footprint());
        let (role, up) = (tree.role(sm.rank, root), sm.step(len, Buffering::RunAhead));
        let place = match role.joined {
            Some(_) => sm.claim(up).await?,
            None => all.output,
        };
        let (mut held, mut are_equal) = (all.input, true);
        for group in role.led {
            are_equal &= self
                .combine_group(all, (group, root), up, (held, place))
                .await?;
            held = place;
        }
        if let Some(joined) = role.joined {
            all.copy(held, place);
            sm.post(up, len);
            sm.count(Some(tree.leader(joined.positions(), root)), all.len());
        }
        match (root, role.joined) {
            (None, Some(joined)) => {
                let down = sm.step(len, Buffering::RunAhead);
                if role.is_at_top {
                    let operands = (place.cast_const(), all.output);
                    are_equal &= self
                        .combine_group(all, (joined, None), up, operands)
                        .await?;
                } else {
                    let parent = tree.leader(joined.positions(), None);
                    are_equal &= sm.arrival(parent, down).await? == len;
                    all.copy(sm.place(parent, down), all.output);
                }
                self.settle(up.number - 1);
                if !role.led.is_empty() {
                    all.copy(all.output, sm.claim(down).await?);
                    sm.post(down, len);
                }
                sm.finish(down);
            }
            _ => {
                self.last_reduce.set((up.number, root.unwrap_or(0)));
                sm.finish(up);
            }
        }
        are_equal.then_some(()).ok_or(Fault::Truncated)
    }

    /// The parts of a reduction that each fit in a buffer.
    fn chunks(&self, all: &Reduction) -> impl Iterator<Item = Range<usize>> + use<> {
        ranges(all.count, self.sm.capacity() / all.unit())
    }

    /// Begins a step in which every rank's buffer holds its operand of `part`.
    async fn offer_all(&self, part: &Reduction<'_>) -> Result<Step> {
        let step = self.sm.step(self.sm.capacity(), Buffering::Lockstep);
        self.sm.offer(part, part.input, self.sm.claim(step).await?);
        self.sm.count(None, part.len() / self.sm.size);
        Ok(step)
    }

    /// Combines some `elements` of the results of a group's members, each of which has taken the place
    /// of its first rank's operand.
    fn fold_elements(
        &self,
        part: &Reduction,
        (group, step): (&Group, Step),
        elements: Range<usize>,
        out: *mut u8,
    ) {
        let offset = elements.start * part.unit();
        let operand = |index| {
            self.sm
                .place(group.member(index).start, step)
                .wrapping_add(offset)
                .cast_const()
        };
        if !elements.is_empty() {
            fold(group, &part.part(elements), operand, out);
        }
    }

    /// Reduces `part` within the groups of the lowest so many `levels`, and waits for all ranks.
    async fn reduce_levels(&self, part: &Reduction<'_>, levels: usize) -> Result<Step> {
        let (sm, step) = (&self.sm, self.offer_all(part).await?);
        for (level, group) in self.by_rank.levels[..levels].iter().enumerate() {
            self.synchronise(&self.by_rank, level + 1).await?;
            let ranks = group.positions();
            let slice = part.slice(sm.rank - ranks.start, ranks.len());
            let out = sm
                .place(ranks.start, step)
                .wrapping_add(slice.start * part.unit());
            self.fold_elements(part, (group, step), slice, out);
        }
        self.barrier_within(step).await?;
        Ok(step)
    }

    /// Leaves the elements `wanted` of the result at the start of the output.
    pub async fn reduce_divided(&self, all: &Reduction<'_>, wanted: Range<usize>) -> Result {
        for chunk in self.chunks(all) {
            let step = self
                .reduce_levels(&all.part(chunk.clone()), self.by_rank.levels.len())
                .await?;
            let taken = overlap(&chunk, &wanted);
            if !taken.is_empty() {
                let room = all.part(taken.start - wanted.start..taken.end - wanted.start);
                let offset = (taken.start - chunk.start) * all.unit();
                room.copy(self.sm.place(0, step).wrapping_add(offset), room.output);
            }
            self.sm.finish(step);
        }
        self.sm.wake_sleepers();
        Ok(())
    }

    /// The same where each rank wants its own `share` of operands that fit in one buffer. That share is
    /// its slice at the last level.
    pub(super) async fn reduce_scatter(&self, all: &Reduction<'_>, share: Range<usize>) -> Result {
        let (top, lower) = self
            .by_rank
            .levels
            .split_last()
            .expect("there are two ranks");
        let step = self.reduce_levels(all, lower.len()).await?;
        self.fold_elements(all, (top, step), share, all.output);
        self.sm.finish(step);
        Ok(())
    }

    /// At each level, the last rank of every member posts its member's total for the later members.
    pub(super) async fn scan_whole(&self, all: &Reduction<'_>, is_inclusive: bool) -> Result {
        let (sm, len, mut scratch) = (&self.sm, all.len(), Scratch::default());
        let (room, mut has_lower, mut are_equal) = (all.room(&mut scratch), false, true);
        let add_own = |has_lower, out| match has_lower {
            true => all.combine(room, all.input, out),
            false => all.copy(all.input, out),
        };
        for group in &self.by_rank.levels {
            let step = sm.step(len, Buffering::RunAhead);
            if sm.rank + 1 == group.member(group.own).end && group.own + 1 < group.members() {
                add_own(has_lower, sm.claim(step).await?);
                sm.post(step, len);
                sm.count(Some(sm.rank + 1), len);
            }
            let writers = (0..group.own)
                .rev()
                .map(|index| group.member(index).end - 1);
            sm.all_posts(writers.clone(), step).await?;
            for writer in writers {
                are_equal &= sm.arrival(writer, step).await? == len;
                match std::mem::replace(&mut has_lower, true) {
                    true => all.combine(sm.place(writer, step), room, room),
                    false => all.copy(sm.place(writer, step), room),
                }
            }
            sm.finish(step);
        }
        if is_inclusive {
            add_own(has_lower, all.output);
        } else if has_lower {
            all.copy(room, all.output);
        }
        are_equal.then_some(()).ok_or(Fault::Truncated)
    }

    /// Each rank takes one slice through the operands of all, from the first to the last.
    pub(super) async fn scan_divided(&self, all: &Reduction<'_>, is_inclusive: bool) -> Result {
        let sm = &self.sm;
        for part in self.chunks(all).map(|chunk| all.part(chunk)) {
            let (step, slice) = (self.offer_all(&part).await?, part.slice(sm.rank, sm.size));
            let operand = |rank| sm.place(rank, step).wrapping_add(slice.start * all.unit());
            let own = part.part(slice.clone());
            self.barrier_within(step).await?;
            for rank in (1..sm.size).filter(|_| own.count > 0) {
                own.combine(operand(rank - 1), operand(rank), operand(rank));
            }
            self.barrier_within(step).await?;
            if let Some(last) = sm.rank.checked_sub(usize::from(!is_inclusive)) {
                part.copy(sm.place(last, step), part.output);
            }
            sm.finish(step);
        }
        Ok(())
    }
}
