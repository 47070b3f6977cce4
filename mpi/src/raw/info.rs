//! Hints, as ordered pairs of strings.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use super::Result;
use super::error::fail;

/// Keys and values in the order in which the keys were first set.
#[derive(Clone, Default)]
pub struct Info {
    /// The keys, with serial numbers that ascend.
    order: VecDeque<(u64, String)>,
    /// Each key's serial number and value.
    values: BTreeMap<String, (u64, String)>,
}

impl Info {
    /// The longest key, in bytes.
    pub const MAX_KEY: usize = 255;
    /// The longest value, in bytes.
    pub const MAX_VALUE: usize = 1024;

    /// No hints.
    pub const fn new() -> Self {
        Self {
            order: VecDeque::new(),
            values: BTreeMap::new(),
        }
    }

    /// Adds a key or replaces its value.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        if key.is_empty() || key.len() > Self::MAX_KEY {
            let (len, limit) = (key.len(), Self::MAX_KEY);
            fail!(InfoKey, "an info key has 1 to {limit} bytes, not {len}");
        }
        if value.len() > Self::MAX_VALUE {
            let (len, limit) = (value.len(), Self::MAX_VALUE);
            fail!(
                InfoValue,
                "the value of {key:?} has {len} bytes; the limit is {limit}"
            );
        }
        self.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    fn insert(&mut self, key: String, value: String) {
        if let Some((_, own)) = self.values.get_mut(&key) {
            *own = value;
            return;
        }
        let serial = self.order.back().map_or(0, |(last, _)| last + 1);
        self.order.push_back((serial, key.clone()));
        self.values.insert(key, (serial, value));
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|(_, value)| value.as_str())
    }

    /// Removes a key, which must be there.
    pub fn delete(&mut self, key: &str) -> Result<()> {
        let Some((serial, _)) = self.values.remove(key) else {
            fail!(InfoNokey, "the info object has no key {key:?}");
        };
        let index = self.order.partition_point(|(own, _)| *own < serial);
        self.order.remove(index);
        Ok(())
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// The key at `index`.
    pub fn nth_key(&self, index: usize) -> Result<&str> {
        let len = self.len();
        match self.order.get(index) {
            Some((_, key)) => Ok(key),
            None => fail!(Arg, "there is no key {index}: the info object has {len}"),
        }
    }

    /// The keys and values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.order.iter()).map(|(_, key)| (key.as_str(), self.values[key].1.as_str()))
    }
}

impl PartialEq for Info {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Info {}

impl fmt::Debug for Info {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

/// The keys must be distinct, and keys and values within the limits.
impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut info = Self::new();
        for (key, value) in pairs {
            info.insert(key.into(), value.into());
        }
        info
    }
}
