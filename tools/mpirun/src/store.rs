//! A node's part of one world's key-value store, which holds the modex.
//!
//! A fence brings small values to every host. Others stay on the host that put them, and the root
//! learns only their keys. A node that lacks a value asks its parent, once however many wait for
//! it, and keeps the answer in a cache of bounded size. The root asks the value's host.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::protocol::{Answers, Commit, HostId, Published, Values};

/// The size of each of the cache's two generations.
const GENERATION_BYTES: usize = 8 << 20;
/// What a table needs for an entry besides its text.
const ENTRY_OVERHEAD: usize = 128;
/// A node awaits at most this many values from its parent, which bounds the parent's buffers.
const WINDOW: usize = 256;

/// Who wants a value: one of this host's ranks, or a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Rank(u32),
    Daemon(HostId),
}

pub type Replies = BTreeMap<Client, Answers>;

#[derive(Default)]
pub struct Store {
    world_size: u32,
    broadcast_limit: u64,
    /// What this host has put, and what was broadcast.
    held: HashMap<String, String>,
    cache: Cache,
    waiting: HashMap<String, Vec<Client>>,
    /// The keys of `waiting` for which the parent has yet to be asked.
    unasked: VecDeque<String>,
}

impl Store {
    pub fn new(world_size: u32, broadcast_limit: u64) -> Self {
        Self {
            world_size,
            broadcast_limit,
            ..Self::default()
        }
    }

    /// Takes what this host's `ranks` put before a fence, and returns what the root needs of it.
    pub fn publish(&mut self, values: Values, ranks: usize) -> Published {
        let bytes: usize = values.iter().map(|it| it.0.len() + it.1.len()).sum();
        if bytes as u64 * u64::from(self.world_size) <= self.broadcast_limit * ranks as u64 {
            self.held.extend(values.iter().cloned());
            return Published::Values(values);
        }
        let keys = values.iter().map(|(key, _)| key.clone()).collect();
        self.held.extend(values);
        Published::Keys(keys)
    }

    /// Ends a fence on `host`, which is this one.
    pub fn commit(&mut self, commit: Commit, host: HostId) {
        for (key, owner) in commit.replaced {
            self.cache.remove(&key);
            if owner != host {
                self.held.remove(&key);
            }
        }
        self.held.extend(commit.values);
    }

    /// Answers the root, which takes these values to be this host's.
    pub fn look_up(&self, keys: Vec<String>) -> Answers {
        let answer = |key| {
            let value = self.held.get(&key).cloned();
            (key, value)
        };
        keys.into_iter().map(answer).collect()
    }

    /// Answers for the keys that are here. The others' answers come from [`Self::on_answers`].
    pub fn get(&mut self, client: Client, keys: Vec<String>) -> Replies {
        let mut replies = Replies::new();
        for key in keys {
            if let Some(value) = self.held.get(&key).or_else(|| self.cache.get(&key)) {
                let answer = (key, Some(value.clone()));
                replies.entry(client).or_default().push(answer);
                continue;
            }
            let waiting = self.waiting.entry(key);
            if let Entry::Vacant(new) = &waiting {
                self.unasked.push_back(new.key().clone());
            }
            waiting.or_default().push(client);
        }
        replies
    }

    /// The keys for which to ask the parent next.
    pub fn take_missing(&mut self) -> Vec<String> {
        let asked = self.waiting.len().saturating_sub(self.unasked.len());
        let count = WINDOW.saturating_sub(asked).min(self.unasked.len());
        self.unasked.drain(..count).collect()
    }

    /// Asks again for all that is awaited, since the host that had some of it is lost.
    pub fn ask_again(&mut self) {
        self.unasked = self.waiting.keys().cloned().collect();
    }

    pub fn clear_cache(&mut self) {
        self.cache = Cache::default();
    }

    /// Takes the parent's answers.
    pub fn on_answers(&mut self, answers: Answers) -> Replies {
        let mut replies = Replies::new();
        for (key, value) in answers {
            for client in self.waiting.remove(&key).unwrap_or_default() {
                let answer = (key.clone(), value.clone());
                replies.entry(client).or_default().push(answer);
            }
            if let Some(value) = value {
                self.cache.insert(key, value);
            }
        }
        replies
    }
}

/// When the recent generation is full, the older one is dropped.
#[derive(Default)]
struct Cache {
    recent: HashMap<String, String>,
    recent_bytes: usize,
    older: HashMap<String, String>,
}

impl Cache {
    fn get(&self, key: &str) -> Option<&String> {
        self.recent.get(key).or_else(|| self.older.get(key))
    }

    fn insert(&mut self, key: String, value: String) {
        if self.recent_bytes >= GENERATION_BYTES {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent_bytes += key.len() + value.len() + ENTRY_OVERHEAD;
        self.recent.insert(key, value);
    }

    fn remove(&mut self, key: &str) {
        self.recent.remove(key);
        self.older.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(numbers: std::ops::Range<usize>) -> Vec<String> {
        numbers.map(|number| number.to_string()).collect()
    }

    #[test]
    fn the_parent_is_asked_once_and_for_a_window_at_a_time() {
        let mut store = Store::new(100_000, 0);
        for rank in 0..256 {
            assert!(store.get(Client::Rank(rank), keys(0..600)).is_empty());
        }
        assert_eq!(store.take_missing(), keys(0..WINDOW));
        assert!(store.take_missing().is_empty());

        let answers = vec![
            ("0".to_owned(), Some("a".to_owned())),
            ("1".to_owned(), None),
        ];
        let replies = store.on_answers(answers.clone());
        assert!(replies.len() == 256 && replies.values().all(|it| *it == answers));
        assert_eq!(store.take_missing(), keys(WINDOW..WINDOW + 2));
        let child = Client::Daemon(5);
        assert_eq!(store.get(child, keys(0..2))[&child], answers[..1]);
    }

    #[test]
    fn only_the_values_of_a_small_job_are_broadcast() {
        for (size, is_broadcast) in [(256, true), (100_000, false)] {
            let values = keys(0..128).into_iter().map(|key| (key, "x".repeat(800)));
            let published = Store::new(size, 256 << 10).publish(values.collect(), 128);
            assert_eq!(matches!(published, Published::Values(_)), is_broadcast);
        }
    }
}
