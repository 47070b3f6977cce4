//! Which ranks of a group share a host.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::rank_list::{RankList, Run};

/// The ranks of a group, sorted by host. Hosts are numbered in the order of their first ranks, and a
/// rank's *position* is its index in that order.
#[derive(Debug)]
pub struct Placement {
    order: RankList,
    /// The first position of each host, and then the group's size.
    starts: RankList,
    fewest: usize,
    most: usize,
    own_host: usize,
    own_local_rank: usize,
}

impl Placement {
    /// Each of the `segments` is a host's name and how many consecutive ranks it has, from rank 0 up.
    /// This process is the rank `own`.
    pub(crate) fn new(segments: impl Iterator<Item = (u64, u32)>, own: u32) -> Self {
        let (mut numbers, mut size) = (FxHashMap::default(), 0);
        let number = |(name, len): (u64, u32)| {
            let unused = numbers.len();
            size += len;
            (*numbers.entry(name).or_insert(unused), size - len..size)
        };
        let mut segments: Vec<(usize, Range<u32>)> = segments.map(number).collect();
        segments.sort_by_key(|&(host, _)| host);
        let hosts = segments.chunk_by(|one, next| one.0 == next.0);
        let sizes = hosts.map(|host| host.iter().map(|(_, ranks)| ranks.len()).sum::<usize>());
        let ends = sizes.clone().scan(0, |end, size| {
            *end += size as u32;
            Some(*end)
        });
        let mut placement = Self {
            order: (segments.iter().map(|(_, it)| Run::from(it.clone()))).collect(),
            starts: [0].into_iter().chain(ends).collect(),
            fewest: sizes.clone().min().unwrap_or(0),
            most: sizes.max().unwrap_or(0),
            own_host: 0,
            own_local_rank: 0,
        };
        (placement.own_host, placement.own_local_rank) = placement.locate(own);
        placement
    }

    /// How many hosts there are.
    #[inline]
    pub fn hosts(&self) -> usize {
        self.starts.len() - 1
    }

    /// The rank at each position.
    #[inline]
    pub fn order(&self) -> &RankList {
        &self.order
    }

    /// How many ranks the hosts before `host` have. That may be one past the last host.
    #[inline]
    pub fn start(&self, host: usize) -> usize {
        self.starts.get(host) as usize
    }

    /// The positions of the ranks on `host`.
    #[inline]
    pub fn positions(&self, host: usize) -> Range<usize> {
        self.start(host)..self.start(host + 1)
    }

    /// The host of `rank`, and its place among that host's ranks.
    pub fn locate(&self, rank: u32) -> (usize, usize) {
        let position = self.order.position(rank).expect("it is a member");
        let (mut host, mut after) = (position / self.most, position / self.fewest + 1);
        after = after.min(self.hosts());
        while host + 1 < after {
            let middle = host.midpoint(after);
            match self.start(middle) <= position {
                true => host = middle,
                false => after = middle,
            }
        }
        (host, position - self.start(host))
    }

    /// What [`locate`](Self::locate) says of this process.
    #[inline]
    pub fn own(&self) -> (usize, usize) {
        (self.own_host, self.own_local_rank)
    }

    /// The fewest ranks that a host has.
    #[inline]
    pub fn fewest(&self) -> usize {
        self.fewest
    }

    /// The most ranks that a host has.
    #[inline]
    pub fn most(&self) -> usize {
        self.most
    }

    /// Whether the ranks of each host follow each other, so that positions are ranks.
    #[inline]
    pub fn is_consecutive(&self) -> bool {
        self.order.run_count() == 1
    }
}

#[cfg(test)]
mod tests {
    use super::Placement;

    #[test]
    fn ranks_are_sorted_by_the_first_rank_of_their_host() {
        let placement = Placement::new([(9, 2), (4, 1), (9, 1), (7, 3), (4, 1)].into_iter(), 7);
        assert!(placement.order().iter().eq([0, 1, 3, 2, 7, 4, 5, 6]));
        assert_eq!(
            [0, 1, 2].map(|it| placement.positions(it)),
            [0..3, 3..5, 5..8]
        );
        assert_eq!(
            [3, 2, 6].map(|it| placement.locate(it)),
            [(0, 2), (1, 0), (2, 2)]
        );
        assert_eq!(
            (placement.own(), placement.fewest(), placement.most()),
            ((1, 1), 2, 3)
        );
        assert!(!placement.is_consecutive());
        assert!(Placement::new([(9, 2), (4, 5)].into_iter(), 0).is_consecutive());
    }
}
