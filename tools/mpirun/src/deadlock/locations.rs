//! Each rank's process id and place in its program, as the hosts have reported them.

use std::collections::HashMap;

use crate::protocol::{Pids, RankId};

#[derive(Default)]
pub struct Locations {
    /// The lines that some rank has, with one for each thread.
    places: Vec<Vec<String>>,
    numbers: HashMap<Vec<String>, u32>,
    ranks: HashMap<RankId, (i32, u32)>,
}

impl Locations {
    pub fn add(&mut self, groups: Vec<(Vec<String>, Pids)>) {
        for (lines, ranks) in groups {
            let place = *self.numbers.entry(lines).or_insert_with_key(|lines| {
                self.places.push(lines.clone());
                self.places.len() as u32 - 1
            });
            (self.ranks).extend(ranks.into_iter().map(|(rank, pid)| (rank, (pid, place))));
        }
    }

    pub(super) fn pid(&self, rank: RankId) -> Option<i32> {
        self.ranks.get(&rank).map(|&(pid, _)| pid)
    }

    pub(super) fn lines(&self, rank: RankId) -> &[String] {
        (self.ranks.get(&rank)).map_or(&[], |&(_, place)| &self.places[place as usize])
    }
}
