//! One cache's entries, by address and by age.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A new entry takes in its neighbours while it stays within this many times what was asked for.
/// Unbounded, a window that slides over an array would register ever more of it.
const MOST_GROWTH: usize = 4;

/// How much a cache keeps. Entries that are in use may exceed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The sum of the entries' lengths.
    pub bytes: usize,
    /// The number of entries.
    pub entries: usize,
}

/// Each user holds a reference, so an entry can go while its registration is in use.
pub type Registration = Arc<dyn Any + Send + Sync>;

struct Entry {
    end: usize,
    access: u32,
    registration: Registration,
    used_at: u64,
    /// Its key in `by_age`. A hit leaves that alone, since moving it could allocate.
    filed_at: u64,
}

pub struct Table {
    limits: Limits,
    /// No entry contains another, so their ends are in order too.
    by_start: BTreeMap<usize, Entry>,
    by_age: BTreeMap<u64, usize>,
    bytes: usize,
}

impl Table {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            by_start: BTreeMap::new(),
            by_age: BTreeMap::new(),
            bytes: 0,
        }
    }

    pub fn can_hold(&self, len: usize) -> bool {
        len <= self.limits.bytes && self.limits.entries > 0
    }

    pub fn find(&mut self, pages: &Range<usize>, access: u32, now: u64) -> Option<Registration> {
        let (_, entry) = (self.by_start.range_mut(..=pages.start).rev())
            .take_while(|(_, entry)| entry.end >= pages.end)
            .find(|(_, entry)| entry.access & access == access)?;
        entry.used_at = now;
        Some(entry.registration.clone())
    }

    /// Removes the entries that a new one for `pages` replaces, and returns its range and access.
    /// Neighbours that share just one page are other buffers, and stay.
    pub fn absorb(
        &mut self,
        pages: &Range<usize>,
        mut access: u32,
        page_size: usize,
    ) -> (Range<usize>, u32) {
        let longest = (pages.len().saturating_mul(MOST_GROWTH)).min(self.limits.bytes);
        let mut merged = pages.clone();
        for other in self.overlapping(pages) {
            let shared = other.end.min(pages.end) - other.start.max(pages.start);
            let union = other.start.min(merged.start)..other.end.max(merged.end);
            if union == other || (shared > page_size && union.len() <= longest) {
                merged = union;
            }
        }
        let contains = |outer: &Range<usize>, inner: &Range<usize>| {
            outer.start <= inner.start && inner.end <= outer.end
        };
        for other in self.overlapping(&merged).collect::<Vec<_>>() {
            if contains(&merged, &other) || contains(&other, &merged) {
                access |= self.remove(other.start).map_or(0, |entry| entry.access);
            }
        }
        (merged, access)
    }

    /// Adds what `absorb` has made way for.
    pub fn insert(&mut self, range: Range<usize>, access: u32, it: Registration, now: u64) {
        self.bytes += range.len();
        self.by_age.insert(now, range.start);
        let entry = Entry {
            end: range.end,
            access,
            registration: it,
            used_at: now,
            filed_at: now,
        };
        self.by_start.insert(range.start, entry);
    }

    pub fn invalidate(&mut self, range: &Range<usize>) {
        while let Some(stale) = { self.overlapping(range).next() } {
            self.remove(stale.start);
        }
    }

    /// Evicts entries until so many more bytes and entries fit, or all are in use.
    pub fn make_room(&mut self, bytes: usize, entries: usize) {
        while (self.bytes + bytes > self.limits.bytes
            || self.by_start.len() + entries > self.limits.entries)
            && self.evict().is_some()
        {}
    }

    /// Removes the unused entry that was used longest ago, and returns its length.
    pub fn evict(&mut self) -> Option<usize> {
        let (_, start) = self.oldest_unused()?;
        self.remove(start).map(|entry| entry.end - start)
    }

    /// When that entry was used, and its start.
    pub fn oldest_unused(&mut self) -> Option<(u64, usize)> {
        let mut from = 0;
        loop {
            let (&filed_at, &start) = self.by_age.range(from..).next()?;
            let entry = self.by_start.get_mut(&start)?;
            if entry.used_at != filed_at {
                entry.filed_at = entry.used_at;
                self.by_age.remove(&filed_at);
                self.by_age.insert(entry.used_at, start);
            } else if Arc::strong_count(&entry.registration) == 1 {
                return Some((filed_at, start));
            }
            from = filed_at + 1;
        }
    }

    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        (self.by_start.range(..range.end).rev())
            .map(|(&start, entry)| start..entry.end)
            .take_while(|other| other.end > range.start)
    }

    fn remove(&mut self, start: usize) -> Option<Entry> {
        let entry = self.by_start.remove(&start)?;
        self.by_age.remove(&entry.filed_at);
        self.bytes -= entry.end - start;
        Some(entry)
    }
}
