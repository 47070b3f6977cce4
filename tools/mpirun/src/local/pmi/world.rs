//! What the PMI server knows of one world: its ranks on this host, and how far their fence has come.

use std::collections::HashSet;
use std::ops::Range;

use trunkline_bootstrap::wire::Message;

use crate::protocol::{Values, World};

/// MPICH takes lines of 1,024 bytes, and the reply needs some of them.
const LONGEST_PLAIN_VALUE: usize = 960;

pub struct LocalWorld {
    pub world: World,
    /// Those that run on this host.
    pub ranks: Vec<u32>,
    /// What this host's ranks have put since the last barrier.
    fresh: Values,
    /// Those that are in the fence, and those that are dead.
    arrived: HashSet<u32>,
    dead: HashSet<u32>,
    /// The lines that have told of the world's deaths, for ranks that join later.
    pub death_notices: String,
    /// Whether one of them has initialised MPI.
    pub joined: bool,
}

impl LocalWorld {
    pub fn new(world: World, ranks: Vec<u32>) -> Self {
        Self {
            world,
            ranks,
            fresh: Vec::new(),
            arrived: HashSet::new(),
            dead: HashSet::new(),
            death_notices: String::new(),
            joined: false,
        }
    }

    pub fn put(&mut self, key: String, value: String) {
        self.fresh.push((key, value));
    }

    /// Counts a rank into the fence. For the last, it returns what the host has put.
    pub fn enter_fence(&mut self, rank: u32) -> Option<Values> {
        (self.arrived).extend((!self.dead.contains(&rank)).then_some(rank));
        self.complete_fence()
    }

    /// Excuses dead ranks from every fence. If only they were missing, it returns what the host has put.
    pub fn on_dead(&mut self, ranks: &[Range<u32>]) -> Option<Values> {
        let is_dead = |rank: &&u32| ranks.iter().any(|range| range.contains(rank));
        for rank in self.ranks.iter().filter(is_dead) {
            self.arrived.remove(rank);
            self.dead.insert(*rank);
        }
        self.complete_fence()
    }

    fn complete_fence(&mut self) -> Option<Values> {
        let living = self.ranks.len() - self.dead.len();
        (living > 0 && self.arrived.len() == living).then(|| {
            self.arrived.clear();
            std::mem::take(&mut self.fresh)
        })
    }

    /// The reply to `join`.
    pub fn joined(&self, rank: u32) -> Message {
        let mut joined = Message::new("joined")
            .with("rank", rank)
            .with("size", self.world.size)
            .with("appnum", self.world.appnum(rank))
            .with("universe", self.world.universe_size)
            .with("local", self.ranks.len())
            .with("identity", &self.world.identity);
        if self.world.counted {
            joined = joined.with("ledger", 1);
        }
        if self.world.survives_deaths {
            joined = joined.with("ulfm", 1);
        }
        match &self.world.parent {
            Some(parent) => joined.with_text("parent", parent),
            None => joined,
        }
    }

    /// `PMI_process_mapping`, if there is one that Trunkline's client, or else any other, can take.
    pub fn process_mapping(&self, is_ours: bool) -> Option<&str> {
        let mapping = self.world.process_mapping.as_deref();
        mapping.filter(|text| is_ours || text.len() <= LONGEST_PLAIN_VALUE)
    }
}
