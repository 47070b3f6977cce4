//! The tree along which a communicator's ranks talk, and the ways round those that are gone.
//!
//! It is k-nomial: a rank's parent is the rank with its lowest digit that is not zero cleared. So every
//! ancestor has a lower rank.

use std::collections::BTreeSet;
use std::iter::successors;

const RADIX: u64 = 8;

/// One rank's view of a communicator.
#[derive(Clone)]
pub(super) struct Tree {
    pub rank: u32,
    pub size: u32,
    /// It only grows.
    pub dead: BTreeSet<u32>,
}

fn place_values() -> impl Iterator<Item = u64> {
    successors(Some(1), |value| Some(value * RADIX))
}

fn parent_of(rank: u32) -> Option<u32> {
    let rank = u64::from(rank);
    let values = place_values().take_while(|&value| value <= rank);
    let mut digits = values.map(|value| rank % (value * RADIX));
    digits
        .find(|&digit| digit != 0)
        .map(|digit| (rank - digit) as u32)
}

impl Tree {
    fn children_of(&self, rank: u32) -> impl Iterator<Item = u32> {
        let (rank, size) = (u64::from(rank), u64::from(self.size));
        let values = place_values().take_while(move |&it| it < size && rank % (it * RADIX) == 0);
        let children =
            values.flat_map(move |value| (1..RADIX).map(move |digit| rank + digit * value));
        children
            .take_while(move |&child| child < size)
            .map(|child| child as u32)
    }

    fn lives(&self, rank: &u32) -> bool {
        !self.dead.contains(rank)
    }

    /// The nearest living ancestor, or else the lowest living rank. That one is the root, and has none.
    fn living_parent_of(&self, rank: u32) -> Option<u32> {
        let ancestors = successors(parent_of(rank), |&rank| parent_of(rank));
        ancestors.chain(0..rank).find(|rank| self.lives(rank))
    }

    /// The ranks whose living parent `parent` is.
    fn living_children_of(&self, parent: u32) -> Vec<u32> {
        let mut pending = Vec::from_iter(self.children_of(parent));
        pending.extend((parent != 0 && self.living_parent_of(parent).is_none()).then_some(0));
        let mut children = Vec::new();
        while let Some(rank) = pending.pop() {
            match self.lives(&rank) {
                true => children.extend((rank != parent).then_some(rank)),
                false => pending.extend(self.children_of(rank)),
            }
        }
        children
    }

    pub fn parent(&self) -> Option<u32> {
        self.living_parent_of(self.rank)
    }

    pub fn children(&self) -> Vec<u32> {
        self.living_children_of(self.rank)
    }

    /// The first ranks that are not `passed`, in every direction of the tree of the living.
    pub fn neighbors(&self, passed: &BTreeSet<u32>) -> Vec<u32> {
        let (mut pending, mut neighbors) = (vec![(self.rank, self.rank)], Vec::new());
        while let Some((rank, previous)) = pending.pop() {
            let parent = self.living_parent_of(rank);
            let adjacent = parent.into_iter().chain(self.living_children_of(rank));
            for next in adjacent.filter(|&next| next != previous) {
                match passed.contains(&next) {
                    true => pending.push((next, rank)),
                    false => neighbors.push(next),
                }
            }
        }
        neighbors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_living_form_one_tree_whoever_has_died() {
        for seed in 0..200 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (size, mortality) = (random.u32(1..150), random.f32());
            let dead: BTreeSet<u32> = (0..size).filter(|_| random.f32() < mortality).collect();
            let view = |rank| Tree {
                rank,
                size,
                dead: dead.clone(),
            };
            let living = Vec::from_iter((0..size).filter(|it| !dead.contains(it)).map(view));
            let upward = living.iter().filter_map(|it| Some((it.parent()?, it.rank)));
            let downward = living
                .iter()
                .flat_map(|it| it.children().into_iter().map(|child| (it.rank, child)));
            let edges = BTreeSet::from_iter(upward);
            assert_eq!(edges, downward.collect(), "seed {seed}");
            assert_eq!(edges.len(), living.len().saturating_sub(1), "seed {seed}");

            let passed: BTreeSet<u32> = (0..size).filter(|_| random.u8(..4) == 0).collect();
            let present = living.iter().map(|it| it.rank);
            let mut unreached: BTreeSet<u32> = present.filter(|it| !passed.contains(it)).collect();
            let mut reached = Vec::from_iter(unreached.pop_last());
            while let Some(rank) = reached.pop() {
                let neighbors = view(rank).neighbors(&passed);
                reached.extend(neighbors.into_iter().filter(|it| unreached.remove(it)));
            }
            assert!(unreached.is_empty(), "seed {seed}: {unreached:?}");
        }
    }
}
