//! Reduce, allreduce and reduce-scatter through shared memory.

use std::ops::Range;

use trunkline_copier::copy_raw;

use super::protocol::{Buffering, Sm, Step};
use crate::observer::{Access, observe};
use crate::scratch::{ALIGNMENT, Scratch};
use crate::tree::Tree;
use crate::{Reduction, Result};

/// Copies the elements of a dense reduction.
#[inline]
fn copy(part: &Reduction, from: *const u8, to: *mut u8) {
    observe(|| Access::Copy(from.addr(), to.addr(), part.len()));
    // SAFETY: one side is the collective's buffer (the crate's contract), and the other a place in
    // the region with room for the part, which is posted or this rank's own.
    unsafe { copy_raw(from, to, part.len()) }
}

impl Sm {
    /// Copies the elements of a dense reduction into this rank's place.
    #[inline]
    pub(super) fn offer(&self, part: &Reduction, from: *const u8, place: *mut u8) {
        // SAFETY: `from` is the collective's buffer (the crate's contract), and callers give a
        // claimed place with room for the part.
        unsafe { self.write(place, from, part.len()) }
    }

    /// Whether the region can hold an element for every rank.
    #[inline]
    pub fn suits_reduction(&self, all: &Reduction) -> bool {
        all.is_dense() && all.unit().saturating_mul(self.size) <= self.capacity()
    }

    /// Gives the result to `root`, or to every rank.
    #[inline]
    pub async fn reduce(&self, all: &Reduction<'_>, root: Option<usize>) -> Result {
        let wanted = root.is_none_or(|root| root == self.rank);
        let len = all.len();
        // Reducing everything saves a step, but from three ranks on it reads more.
        if len > self.capacity() || len * (self.size - 2) > self.tuning.reduce_whole_limit {
            self.count(None, len / self.size);
            self.count(root, len / self.size);
            return self.reduce_divided(all, wanted).await;
        }
        let buffering = root.map_or(Buffering::Lockstep, |_| Buffering::RunAhead);
        let step = self.step(len, buffering);
        let place = self.claim(step).await?;
        self.offer(all, all.input, place);
        self.post(step, len);
        self.count(root, len);
        let mut outcome = Ok(());
        if wanted {
            outcome = self.arrivals(step, len, |_| {}).await;
        }
        if wanted && outcome.is_ok() {
            let own = if all.is_in_place() && self.size > 2 {
                place
            } else {
                all.input
            };
            self.fold(all, own, step, 0, all.output);
            self.finish_lazily(step);
        } else {
            self.finish(step);
        }
        outcome
    }

    /// Whether this is a short reduction of elements with padding, as `MPI_MAXLOC` takes. A program's
    /// function might write the padding.
    pub fn suits_padded(&self, all: &Reduction) -> bool {
        let (datatype, limit) = (all.reducer.datatype(), self.tuning.reduce_whole_limit);
        datatype.as_predefined().is_some()
            && all.reducer.is_predefined()
            && all.footprint().saturating_mul(self.size) <= limit.min(self.capacity())
    }

    /// The posts hold the elements as they lie in memory.
    pub async fn allreduce_padded(&self, all: &Reduction<'_>) -> Result {
        let step = self.step(all.footprint(), Buffering::Lockstep);
        let place = self.claim(step).await?;
        all.copy(all.input, place);
        self.post(step, all.footprint());
        self.count(None, all.len());
        let outcome = self.arrivals(step, all.footprint(), |_| {}).await;
        if outcome.is_ok() {
            let own = if self.size > 2 { place } else { all.input };
            self.fold(all, own, step, 0, all.output);
        }
        self.finish(step);
        outcome
    }

    /// Whether all operands fit in one post.
    pub fn suits_reduce_scatter(&self, all: &Reduction) -> bool {
        all.is_dense() && all.len() <= self.capacity() && self.size > 2
    }

    /// Leaves the elements `share` of the result at the start of the output. It combines the ranks
    /// in the same order as `base`.
    pub async fn reduce_scatter(&self, all: &Reduction<'_>, share: Range<usize>) -> Result {
        let step = self.step(all.len(), Buffering::Lockstep);
        let place = self.claim(step).await?;
        self.offer(all, all.input, place);
        self.post(step, all.len());
        self.count(None, all.len() / self.size);
        let outcome = self.arrivals(step, all.len(), |_| {}).await;
        if outcome.is_ok() && !share.is_empty() {
            let (offset, part) = (share.start * all.unit(), all.part(share));
            let operand = |rank| self.place(rank, step).wrapping_add(offset).cast_const();
            if all.is_scattered_whole(self.size) {
                self.fold(&part, operand(self.rank), step, offset, all.output);
            } else {
                self.others().rev().fold(operand(self.rank), |held, rank| {
                    part.combine(operand(rank), held, all.output);
                    all.output
                });
            }
        }
        self.finish(step);
        outcome
    }

    /// Each rank reduces one slice of every round of elements. Rounds overlap: a post carries this
    /// round's operands for the others, and between them this rank's result of the last round.
    async fn reduce_divided(&self, all: &Reduction<'_>, wanted: bool) -> Result {
        let mut most = self.capacity() / self.size / all.unit();
        if most > ALIGNMENT {
            // Slices then start on cache lines.
            most -= most % ALIGNMENT;
        }
        let per_slice = most.min(all.count.div_ceil(self.size).next_multiple_of(ALIGNMENT));
        let stride = per_slice * all.unit();
        let rounds = all.count.div_ceil(per_slice * self.size);
        let slice = |round: usize, rank: usize| {
            let start = all.count.min((round * self.size + rank) * per_slice);
            all.part(start..all.count.min(start + per_slice))
        };

        let mut previous = None;
        for round in 0..=rounds {
            let step = self.step(self.capacity(), Buffering::Lockstep);
            let place = self.claim(step).await?;
            for rank in self.others() {
                let part = slice(round, rank);
                self.offer(&part, part.input, place.wrapping_add(rank * stride));
            }
            if let Some(previous) = previous {
                let (part, offset) = (slice(round - 1, self.rank), self.rank * stride);
                let result = place.wrapping_add(offset);
                // From three ranks on, a fold overwrites its output before it has read all inputs.
                if wanted && (self.size == 2 || !all.is_in_place()) {
                    self.fold(&part, part.input, previous, offset, part.output);
                    self.offer(&part, part.output, result);
                } else {
                    self.fold(&part, part.input, previous, offset, result);
                    if wanted {
                        copy(&part, result, part.output);
                    }
                }
                self.finish(previous);
            }
            self.post(step, all.len());
            let read = |rank| {
                if wanted && round > 0 {
                    let part = slice(round - 1, rank);
                    let result = self.place(rank, step).wrapping_add(rank * stride);
                    copy(&part, result, part.output);
                }
            };
            self.arrivals(step, all.len(), read).await?;
            previous = Some(step);
        }
        previous.into_iter().for_each(|last| self.finish(last));
        Ok(())
    }

    /// Combines `own` with the operands at `offset` in the others' posts.
    #[inline]
    fn fold(&self, part: &Reduction, own: *const u8, step: Step, offset: usize, out: *mut u8) {
        let tree = Tree::new(self.size);
        let operand = |rank| match rank == self.rank {
            true => own,
            false => self.place(rank, step).wrapping_add(offset).cast_const(),
        };
        if self.size == 2 {
            return part.combine(operand(0), operand(1), out);
        }
        let mut scratch = Scratch::default();
        let spare = scratch.reserve(tree.levels() * part.footprint());
        tree.fold(0..tree.width, part, &operand, out, spare);
    }
}
