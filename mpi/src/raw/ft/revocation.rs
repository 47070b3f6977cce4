//! The reliable broadcast of a revocation.
//!
//! Each rank that hears of it tells its neighbours in the tree of the living, and the next ones behind any
//! that cannot pass it on. It goes on doing so as it learns of deaths, so all survivors hear if one has.

use std::collections::BTreeSet;

use super::tree::Tree;

#[derive(Default)]
pub(super) struct Revocation {
    /// Those that know, or have been told.
    informed: BTreeSet<u32>,
    passed: BTreeSet<u32>,
}

impl Revocation {
    pub fn hear_from(&mut self, rank: u32) {
        self.informed.insert(rank);
    }

    /// Goes round a rank that is out of reach, or does not have the communicator.
    pub fn pass(&mut self, rank: u32) {
        self.passed.insert(rank);
    }

    /// The ranks that are yet to be told, which the caller must do.
    pub fn advance(&mut self, tree: &Tree) -> Vec<u32> {
        let mut neighbors = tree.neighbors(&self.passed);
        neighbors.retain(|&rank| self.informed.insert(rank));
        neighbors
    }
}
