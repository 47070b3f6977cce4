//! The one order in which reductions combine ranks.
//!
//! The first ranks are paired off until a power of two is left; these *leaves* are combined as a
//! balanced binary tree, lower ranks on the left. Every algorithm of reduce and allreduce follows
//! it, so the bits of a result depend on neither its size nor the transport.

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
    pub fn twin(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    /// Combines all ranks' dense operands, of which there are at least two, into `out`.
    /// `spare` has room for one operand per level, unless there are only two ranks.
    #[inline]
    pub fn fold(
        self,
        reduction: &Reduction,
        operand: &impl Fn(usize) -> *const u8,
        out: *mut u8,
        spare: *mut u8,
    ) {
        self.fold_leaves(0, self.width, reduction, operand, out, spare);
    }

    /// Returns where the value of the leaves is: at `out`, or a lone rank's operand.
    fn fold_leaves(
        self,
        first: usize,
        width: usize,
        reduction: &Reduction,
        operand: &impl Fn(usize) -> *const u8,
        out: *mut u8,
        spare: *mut u8,
    ) -> *const u8 {
        let rank = self.rank(first);
        let ranks = self.rank(first + width) - rank;
        let (left, right) = match ranks {
            1 => return operand(rank),
            2 => (operand(rank), operand(rank + 1)),
            _ => {
                let (half, deeper) = (width / 2, spare.wrapping_add(reduction.len()));
                (
                    self.fold_leaves(first, half, reduction, operand, spare, deeper),
                    self.fold_leaves(first + half, half, reduction, operand, out, deeper),
                )
            }
        };
        reduction.combine(left, right, out);
        out
    }
}
