//! Hints, as ordered pairs of strings.

use super::error::fail;
use super::{Result, job, processor_name, thread_level};

/// Keys and values in the order in which the keys were first set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Info(Vec<(String, String)>);

impl Info {
    /// The longest key, in bytes.
    pub const MAX_KEY: usize = 255;
    /// The longest value, in bytes.
    pub const MAX_VALUE: usize = 1024;

    /// No hints.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// How this process was started, as in `MPI_INFO_ENV`.
    pub fn environment() -> Self {
        let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let command = words.next();
        let arguments = words.reduce(|line, word| line + " " + &word);
        let directory = std::env::current_dir().ok();
        let facts = [
            ("command", command),
            ("argv", arguments),
            ("maxprocs", job().ok().map(|job| job.size.to_string())),
            ("host", Some(processor_name())),
            ("arch", Some(std::env::consts::ARCH.to_owned())),
            ("wdir", directory.map(|path| path.display().to_string())),
            (
                "thread_level",
                thread_level().map(|level| level.name().to_owned()),
            ),
        ];
        let known = facts
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)));
        known
            .filter(|(_, value)| value.len() <= Self::MAX_VALUE)
            .collect()
    }

    /// Adds a key or replaces its value.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        if key.is_empty() || key.len() > Self::MAX_KEY {
            fail!(
                InfoKey,
                "an info key has 1 to {} bytes, not {}",
                Self::MAX_KEY,
                key.len()
            );
        }
        if value.len() > Self::MAX_VALUE {
            let (len, limit) = (value.len(), Self::MAX_VALUE);
            fail!(
                InfoValue,
                "the value of {key:?} has {len} bytes; the limit is {limit}"
            );
        }
        match self.0.iter_mut().find(|(own, _)| own == key) {
            Some((_, own)) => value.clone_into(own),
            None => self.0.push((key.to_owned(), value.to_owned())),
        }
        Ok(())
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter()
            .find(|&(own, _)| own == key)
            .map(|(_, value)| value)
    }

    /// Removes a key, which must be there.
    pub fn delete(&mut self, key: &str) -> Result<()> {
        let Some(index) = self.iter().position(|(own, _)| own == key) else {
            fail!(InfoNokey, "the info object has no key {key:?}");
        };
        self.0.remove(index);
        Ok(())
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The key at `index`.
    pub fn nth_key(&self, index: usize) -> Result<&str> {
        match self.0.get(index) {
            Some((key, _)) => Ok(key),
            None => fail!(
                Arg,
                "there is no key {index}: the info object has {}",
                self.len()
            ),
        }
    }

    /// The keys and values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

/// The keys must be distinct, and keys and values within the limits.
impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}
