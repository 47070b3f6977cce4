//! The one order in which reductions combine ranks.
//!
//! The first ranks are paired off until a power of two is left; these *leaves* are combined as a
//! balanced binary tree, lower ranks on the left. Every algorithm of reduce and allreduce follows
//! it, so the bits of a result depend on neither its size nor the transport.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Reduction;

#[derive(Clone, Copy)]
pub(crate) struct Tree {
    /// How many leaves there are.
    pub width: usize,
    /// How many of them, the first, stand for two ranks.
    pairs: usize,
}

impl Tree {
    #[inline]
    pub fn new(ranks: usize) -> Self {
        let width = 1 << ranks.ilog2();
        Self {
            width,
            pairs: ranks - width,
        }
    }

    #[inline]
    pub fn levels(self) -> usize {
        self.width.ilog2() as usize
    }

    /// The leaf that `rank` belongs to.
    #[inline]
    pub fn leaf(self, rank: usize) -> usize {
        rank - self.pairs.min(rank.div_ceil(2))
    }

    /// The first rank of `leaf`.
    #[inline]
    pub fn rank(self, leaf: usize) -> usize {
        leaf + self.pairs.min(leaf)
    }

    /// The other rank of `rank`'s leaf, if it has one.
    #[inline]
    pub fn partner(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    /// Combines the operands of the ranks of `leaves`, and returns where the value is: at
    /// `out`, or in a lone rank's operand. `spare` has room for one operand per level. `out` is written
    /// only once every operand has been read, so it may be one of them.
    pub fn fold(
        self,
        leaves: Range<usize>,
        reduction: &Reduction,
        operand: &impl Fn(usize) -> *const u8,
        out: *mut u8,
        spare: *mut u8,
    ) -> *const u8 {
        let rank = self.rank(leaves.start);
        let ranks = self.rank(leaves.end) - rank;
        let (left, right) = match ranks {
            1 => return operand(rank),
            2 => (operand(rank), operand(rank + 1)),
            _ => {
                let middle = leaves.start + leaves.len() / 2;
                let deeper = spare.wrapping_add(reduction.footprint());
                (
                    self.fold(leaves.start..middle, reduction, operand, spare, deeper),
                    self.fold(middle..leaves.end, reduction, operand, out, deeper),
                )
            }
        };
        reduction.combine(left, right, out);
        out
    }

    /// Combines the operands of all ranks, at least two, into the output. It overwrites the operands,
    /// except for one that is the reduction's input.
    pub fn fold_in_place(self, reduction: &Reduction, operand: impl Fn(usize) -> *mut u8) {
        let merge = |left: *mut u8, right: *mut u8| {
            let out = if reduction.input == right {
                left
            } else {
                right
            };
            reduction.combine(left, right, out);
            out
        };
        let leaf = |leaf| match leaf < self.pairs {
            true => merge(operand(2 * leaf), operand(2 * leaf + 1)),
            false => operand(self.rank(leaf)),
        };
        let mut values: SmallVec<[*mut u8; 16]> = (0..self.width).map(leaf).collect();
        for level in (1..self.levels()).rev() {
            for index in 0..1 << level {
                values[index] = merge(values[2 * index], values[2 * index + 1]);
            }
        }
        reduction.combine(values[0], values[1], reduction.output);
    }
}
