//! Short prefix reductions through shared memory: each rank posts its operand, and combines those of
//! the ranks below it. It groups them as `base` does, so that both give the same bits.

use trunkline_framework::Fault;

use super::protocol::{Buffering, Sm, Step};
use crate::scratch::Scratch;
use crate::{Reduction, Result};

impl Sm {
    /// Whether the last rank, which reads every operand, has little to read.
    #[inline]
    pub fn suits_scan(&self, all: &Reduction) -> bool {
        let limit = self.tuning.reduce_whole_limit.min(self.capacity());
        all.is_dense() && all.len().saturating_mul(self.size - 1) <= limit
    }

    pub async fn scan(&self, all: &Reduction<'_>, is_inclusive: bool) -> Result {
        let len = all.len();
        let step = self.step(len, Buffering::RunAhead);
        if self.rank + 1 < self.size {
            self.offer(all, all.input, self.claim(step).await?);
            self.post(step, len);
            (self.rank + 1..self.size).for_each(|reader| self.count(Some(reader), len));
        }
        let mut outcome = Ok(());
        if self.looks_ahead {
            self.all_posts(0..self.rank, step).await?;
        }
        for rank in 0..self.rank {
            if self.arrival(rank, step).await? != len {
                outcome = Err(Fault::Truncated);
            }
        }
        let mut covered = is_inclusive.then_some(all.input);
        if outcome.is_ok() && (is_inclusive || self.rank > 0) {
            let mut scratch = Scratch::default();
            let spare = match self.rank {
                0..=2 => std::ptr::null_mut(),
                rank => scratch.reserve(rank.ilog2() as usize * len),
            };
            let mut distance = 1;
            while distance <= self.rank {
                let below = self.run_of(all, step, self.rank - distance, distance, spare);
                covered = Some(covered.map_or(below, |covered| {
                    all.combine(below, covered, all.output);
                    all.output
                }));
                distance *= 2;
            }
            covered.inspect(|&covered| all.copy(covered, all.output));
        }
        match outcome {
            Ok(()) if self.rank + 1 == self.size => self.finish_lazily(step),
            _ => self.finish(step),
        }
        outcome
    }

    /// Combines the operands of up to `count` ranks, a power of two, of which `last` is the highest.
    /// Returns where the value is. `spare` has room for one operand per halving.
    fn run_of(
        &self,
        all: &Reduction,
        step: Step,
        last: usize,
        count: usize,
        spare: *mut u8,
    ) -> *const u8 {
        let half = count / 2;
        if half == 0 {
            return self.place(last, step);
        }
        let upper = self.run_of(all, step, last, half, spare);
        let Some(before) = last.checked_sub(half) else {
            return upper;
        };
        let lower = self.run_of(all, step, before, half, spare.wrapping_add(all.len()));
        all.combine(lower, upper, spare);
        spare
    }
}
