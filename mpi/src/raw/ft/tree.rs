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
    pub fn parent(&self) -> Option<u32> {
        let ancestors = successors(parent_of(self.rank), |&rank| parent_of(rank));
        ancestors.chain(0..self.rank).find(|rank| self.lives(rank))
    }

    /// The ranks whose [`parent`](Self::parent) this one is.
    pub fn children(&self) -> Vec<u32> {
        let mut pending = Vec::from_iter(self.children_of(self.rank));
        pending.extend((self.rank != 0 && self.parent().is_none()).then_some(0));
        let mut children = Vec::new();
        while let Some(rank) = pending.pop() {
            match self.lives(&rank) {
                true => children.extend((rank != self.rank).then_some(rank)),
                false => pending.extend(self.children_of(rank)),
            }
        }
        children
    }

    /// The first ranks that are neither dead nor `passed`, in every direction.
    pub fn neighbors(&self, passed: &BTreeSet<u32>) -> Vec<u32> {
        let (mut pending, mut neighbors) = (vec![(self.rank, self.rank)], Vec::new());
        while let Some((rank, previous)) = pending.pop() {
            let adjacent = parent_of(rank).into_iter().chain(self.children_of(rank));
            for next in adjacent.filter(|&next| next != previous) {
                match self.lives(&next) && !passed.contains(&next) {
                    true => neighbors.push(next),
                    false => pending.push((next, rank)),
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
        }
    }
}
