//! A list of distinct ranks, kept as ranges with strides unless a table is smaller.

use std::ops::Range;

/// Ranks at equal distances.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Run {
    /// The first rank.
    pub first: u32,
    /// The distance from each to the next.
    pub stride: i32,
    /// How many there are.
    pub len: u32,
}

impl Run {
    /// The rank at `index`.
    #[inline]
    pub fn get(self, index: u32) -> u32 {
        (self.first).wrapping_add(index.wrapping_mul(self.stride as u32))
    }

    /// Its ranks, in order.
    pub fn ranks(self) -> impl Iterator<Item = u32> + Clone {
        (0..self.len).map(move |index| self.get(index))
    }

    fn position(self, rank: u32) -> Option<u32> {
        let (distance, stride) = (i64::from(rank) - i64::from(self.first), self.stride.into());
        let index = u32::try_from(distance.checked_div(stride).unwrap_or(0)).ok()?;
        (index < self.len && i64::from(index) * stride == distance).then_some(index)
    }
}

impl From<Range<u32>> for Run {
    fn from(ranks: Range<u32>) -> Self {
        Self {
            first: ranks.start,
            stride: 1,
            len: ranks.len() as u32,
        }
    }
}

/// Distinct ranks in some order. Equal lists have equal forms, however they were made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RankList {
    /// Each run with the index of its first rank. Empty if there is a table.
    runs: Box<[(u32, Run)]>,
    table: Box<[u32]>,
}

impl RankList {
    /// How many ranks it has.
    #[inline]
    pub fn len(&self) -> usize {
        let end = |&(start, run): &(u32, Run)| (start + run.len) as usize;
        self.runs.last().map_or(self.table.len(), end)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rank at `index`, which must be below the length.
    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        if self.runs.is_empty() {
            return self.table[index];
        }
        let (start, run) = self.runs[self.run_at(index)];
        assert!(index - (start as usize) < run.len as usize);
        run.get(index as u32 - start)
    }

    #[inline]
    fn run_at(&self, index: usize) -> usize {
        let after = (self.runs).partition_point(|&(start, _)| start as usize <= index);
        after.saturating_sub(1)
    }

    /// The index of `rank`. It takes a step for each of the [`runs`](Self::runs).
    pub fn position(&self, rank: u32) -> Option<usize> {
        let in_run = |&(start, run): &(u32, Run)| Some((start + run.position(rank)?) as usize);
        (self.runs.iter().find_map(in_run)).or_else(|| self.table.iter().position(|&it| it == rank))
    }

    /// The ranks, in order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone {
        self.runs().flat_map(Run::ranks)
    }

    /// The runs that it consists of. In an irregular list each has one rank.
    pub fn runs(&self) -> impl Iterator<Item = Run> + Clone {
        self.slice(0..self.len())
    }

    /// How many [`runs`](Self::runs) there are.
    pub fn run_count(&self) -> usize {
        self.runs.len() + self.table.len()
    }

    /// The runs of the ranks at `indices`.
    pub fn slice(&self, indices: Range<usize>) -> impl Iterator<Item = Run> + Clone {
        let (from, to) = (indices.start as u32, indices.end as u32);
        let cut = move |&(start, run): &(u32, Run)| {
            let (first, end) = (from.max(start), to.min(start + run.len));
            (first < end).then(|| Run {
                first: run.get(first - start),
                len: end - first,
                ..run
            })
        };
        let runs = self.runs[self.run_at(indices.start)..].iter();
        let listed = self.table.get(indices).unwrap_or_default().iter();
        (runs.map_while(cut)).chain(listed.map(|&rank| Run::from(rank..rank + 1)))
    }

    /// The ranks at `indices`, in that order.
    pub fn select(&self, indices: &Self) -> Self {
        let [(_, own)] = *self.runs else {
            return indices.iter().map(|it| self.get(it as usize)).collect();
        };
        let compose = |run: Run| Run {
            first: own.get(run.first),
            stride: own.stride.wrapping_mul(run.stride),
            len: run.len,
        };
        indices.runs().map(compose).collect()
    }
}

impl FromIterator<Run> for RankList {
    fn from_iter<I: IntoIterator<Item = Run>>(given: I) -> Self {
        let mut runs: Vec<(u32, Run)> = Vec::new();
        for run in given {
            // Three ranks are enough for the last run to take on this one's stride.
            let head = run.len.min(3);
            (0..head).for_each(|index| push(&mut runs, run.get(index)));
            if let Some((_, last)) = runs.last_mut() {
                last.len += run.len - head;
            }
        }
        let list = Self {
            runs: runs.into(),
            table: [].into(),
        };
        if list.runs.len() <= 1 || size_of_val(&*list.runs) < list.len() * size_of::<u32>() {
            return list;
        }
        Self {
            runs: [].into(),
            table: list.iter().collect(),
        }
    }
}

impl FromIterator<u32> for RankList {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let runs = ranks.into_iter().map(|rank| Run::from(rank..rank + 1));
        runs.collect()
    }
}

impl<R: Into<Run>> From<R> for RankList {
    fn from(run: R) -> Self {
        [run.into()].into_iter().collect()
    }
}

fn push(runs: &mut Vec<(u32, Run)>, rank: u32) {
    let start = match runs.last_mut() {
        Some((_, last)) if last.len == 1 => {
            (last.stride, last.len) = (rank.wrapping_sub(last.first) as i32, 2);
            return;
        }
        Some((_, last)) if last.get(last.len) == rank => return last.len += 1,
        Some((start, last)) => *start + last.len,
        None => 0,
    };
    runs.push((start, (rank..rank + 1).into()));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs that share no rank, going up or down.
    fn random_runs(random: &mut fastrand::Rng) -> Vec<Run> {
        let (mut free, longest) = (0, random.u32(1..30));
        let run = |_| {
            let (len, step) = (random.u32(0..=longest), random.u32(1..4));
            let lowest = free + random.u32(0..2);
            free = lowest + len * step;
            let (first, stride) = match random.u8(..4) {
                0 => (free.saturating_sub(step), -(step as i32)),
                _ => (lowest, step as i32),
            };
            Run { first, stride, len }
        };
        (0..8).map(run).collect()
    }

    #[test]
    fn a_list_acts_as_its_table_does() {
        for seed in 0..500 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let runs = &random_runs(random)[..random.usize(0..=8)];
            let table: Vec<u32> = runs.iter().flat_map(|run| run.ranks()).collect();
            let list: RankList = runs.iter().copied().collect();
            assert_eq!(list, table.iter().copied().collect(), "seed {seed}");
            assert!((0..list.len()).map(|it| list.get(it)).eq(table.clone()));
            for rank in 0..table.iter().max().map_or(1, |most| most + 2) {
                assert_eq!(list.position(rank), table.iter().position(|&it| it == rank));
            }
            let start = random.usize(..=table.len());
            let part = start..random.usize(start..=table.len());
            let sliced = list.slice(part.clone()).flat_map(Run::ranks);
            assert!(sliced.eq(table[part.clone()].iter().copied()));
            let backwards = part.rev().step_by(2);
            let selected = list.select(&backwards.clone().map(|it| it as u32).collect());
            assert_eq!(selected, backwards.map(|it| table[it]).collect());
        }
    }

    #[test]
    fn regular_lists_stay_small() {
        let odd: RankList = (1..100_000u32).step_by(2).collect();
        let all_but_one: RankList = (0..100_000u32).filter(|&rank| rank != 777).collect();
        assert_eq!((odd.run_count(), all_but_one.run_count()), (1, 2));
    }
}
