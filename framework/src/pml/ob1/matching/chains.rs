//! Ordered lists of small integers, found by pattern and edited in constant time.

use crate::pml::base::Pattern;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Neighbours {
    before: u32,
    after: u32,
}

/// Each item is in at most one list.
#[derive(Default)]
pub(super) struct Chains {
    /// The first and the last item of each list that is not empty.
    ends: FxHashMap<Pattern, (u32, u32)>,
    links: Vec<Neighbours>,
}

impl Chains {
    pub fn first(&self, list: Pattern) -> Option<u32> {
        self.ends.get(&list).map(|&(first, _)| first)
    }

    pub fn push(&mut self, list: Pattern, item: u32) {
        let mut links = Neighbours {
            before: NONE,
            after: NONE,
        };
        if self.links.len() <= item as usize {
            self.links.resize(item as usize + 1, links);
        }
        match self.ends.entry(list) {
            Entry::Vacant(vacant) => _ = vacant.insert((item, item)),
            Entry::Occupied(mut ends) => {
                links.before = std::mem::replace(&mut ends.get_mut().1, item);
                self.links[links.before as usize].after = item;
            }
        }
        self.links[item as usize] = links;
    }

    pub fn remove(&mut self, list: Pattern, item: u32) {
        let Neighbours { before, after } = self.links[item as usize];
        let Entry::Occupied(mut ends) = self.ends.entry(list) else {
            return;
        };
        if before == NONE && after == NONE {
            ends.remove();
            return;
        }
        match before {
            NONE => ends.get_mut().0 = after,
            _ => self.links[before as usize].after = after,
        }
        match after {
            NONE => ends.get_mut().1 = before,
            _ => self.links[after as usize].before = before,
        }
    }
}
