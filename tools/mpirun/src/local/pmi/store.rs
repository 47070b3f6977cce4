//! One world's key-value store on this host. Ranks put values and enter the fence, and the root
//! ends the fence with the values of all hosts, which can then be read.

use std::collections::HashMap;

use trunkline_bootstrap::wire::{MAX_LINE, Message};

use crate::protocol::{Values, World};

pub struct WorldStore {
    pub world: World,
    /// Those that run on this host.
    pub ranks: Vec<u32>,
    store: HashMap<String, String>,
    /// What this host's ranks have put since the last barrier.
    fresh: Values,
    arrived: usize,
    /// Whether one of them has initialised MPI.
    pub joined: bool,
}

impl WorldStore {
    pub fn new(world: World, ranks: Vec<u32>) -> Self {
        Self {
            world,
            ranks,
            store: HashMap::new(),
            fresh: Vec::new(),
            arrived: 0,
            joined: false,
        }
    }

    pub fn put(&mut self, key: String, value: String) {
        self.fresh.push((key, value));
    }

    /// Counts a rank into the fence. For the last, it returns what the host has put.
    pub fn enter_fence(&mut self) -> Option<Values> {
        self.arrived = (self.arrived + 1) % self.ranks.len();
        (self.arrived == 0).then(|| std::mem::take(&mut self.fresh))
    }

    pub fn end_fence(&mut self, values: Values) {
        self.store.extend(values);
    }

    /// The reply to `join`.
    pub fn joined(&self, rank: u32) -> Message {
        let mut joined = Message::new("joined")
            .with("rank", rank)
            .with("size", self.world.hosts.len())
            .with("appnum", self.world.appnum(rank))
            .with("universe", self.world.universe_size)
            .with("local", self.ranks.len())
            .with("identity", &self.world.identity);
        if self.world.counted {
            joined = joined.with("ledger", 1);
        }
        match &self.world.parent {
            Some(parent) => joined.with_text("parent", parent),
            None => joined,
        }
    }

    pub fn get(&self, key: &str) -> Message {
        let reply = Message::new("get_result");
        match self.store.get(key) {
            Some(value) => reply.with("rc", 0).with("value", value),
            None if key == "PMI_process_mapping" => {
                reply.with("rc", 0).with("value", self.process_mapping())
            }
            None => reply.with("rc", -1).with("msg", "no_such_key"),
        }
    }

    /// As many of the request's keys as exist and fit, each as a field.
    pub fn get_many(&self, request: &Message) -> Message {
        let mut room = MAX_LINE / 16;
        let keys = request.fields().filter(|&(field, _)| field == "key");
        let found = keys.filter_map(|(_, key)| self.store.get_key_value(key));
        let fitting = found.take_while(|(key, value)| {
            room = room.saturating_sub(key.len() + value.len());
            room > 0
        });
        fitting.fold(Message::new("values"), |reply, (key, value)| {
            reply.with(key, value)
        })
    }

    /// For programs linked with MPICH itself.
    fn process_mapping(&self) -> String {
        let mut numbers = HashMap::new();
        let blocks = self.world.hosts.chunk_by(|a, b| a == b).map(|run| {
            let next = numbers.len();
            format!(
                ",({},1,{})",
                numbers.entry(run[0]).or_insert(next),
                run.len()
            )
        });
        format!("(vector{})", blocks.collect::<String>())
    }
}
