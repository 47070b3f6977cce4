//! The one order in which reductions combine ranks.
//!
//! The first ranks are paired off until a power of two is left; these *leaves* are combined as a
//! balanced binary tree, lower ranks on the left. Every algorithm of reduce and allreduce follows
//! it, so the bits of a result depend on neither its size nor the transport.

use std::ops::Range;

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
    /// `out`, or in a lone rank's operand. `spare` has room for one operand per level.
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
}
