//! Per-peer state that is made on first use, and takes memory only for the peers that have some.

use rustc_hash::FxHashMap;

/// Peers with a lower number are found without hashing, which covers every peer of a small job.
const INDEXED: u32 = 256;

pub(crate) struct PeerMap<T> {
    indexed: Vec<Option<Box<T>>>,
    hashed: FxHashMap<u32, Box<T>>,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self {
            indexed: Vec::new(),
            hashed: FxHashMap::default(),
        }
    }
}

impl<T: Default> PeerMap<T> {
    #[inline(always)]
    pub fn existing(&mut self, peer: u32) -> Option<&mut T> {
        match self.indexed.get_mut(peer as usize) {
            Some(state) => state.as_deref_mut(),
            None => find_hashed(&mut self.hashed, peer),
        }
    }

    pub fn peek(&self, peer: u32) -> Option<&T> {
        match self.indexed.get(peer as usize) {
            Some(state) => state.as_deref(),
            None => self.hashed.get(&peer).map(Box::as_ref),
        }
    }

    /// The peer's state, which is made if it has none.
    #[inline(always)]
    pub fn get(&mut self, peer: u32) -> &mut T {
        if !matches!(self.indexed.get(peer as usize), Some(Some(_))) {
            return self.find_or_insert(peer);
        }
        (self.indexed[peer as usize].as_deref_mut()).expect("it has just been found")
    }

    #[cold]
    #[inline(never)]
    fn find_or_insert(&mut self, peer: u32) -> &mut T {
        if peer >= INDEXED {
            return self.hashed.entry(peer).or_default();
        }
        let len = self.indexed.len().max(peer as usize + 1);
        self.indexed.resize_with(len, || None);
        self.indexed[peer as usize].get_or_insert_default()
    }

    pub fn remove(&mut self, peer: u32) {
        self.indexed.get_mut(peer as usize).map(Option::take);
        self.hashed.remove(&peer);
    }

    /// In no particular order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        (0..)
            .zip(&mut self.indexed)
            .filter_map(|(peer, state)| Some((peer, state.as_deref_mut()?)))
            .chain((self.hashed.iter_mut()).map(|(&peer, state)| (peer, &mut **state)))
    }
}

#[cold]
#[inline(never)]
fn find_hashed<T>(hashed: &mut FxHashMap<u32, Box<T>>, peer: u32) -> Option<&mut T> {
    hashed.get_mut(&peer).map(Box::as_mut)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn it_acts_like_a_map_whose_size_ignores_the_peers_numbers() {
        let (mut map, mut model) = (PeerMap::<u32>::default(), BTreeMap::<u32, u32>::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let peer = [0, INDEXED - 4, 1 << 23][random.usize(..3)] + random.u32(..8);
            if random.bool() {
                *map.get(peer) += 1;
                *model.entry(peer).or_default() += 1;
            } else if random.bool() {
                map.remove(peer);
                model.remove(&peer);
            }
            assert_eq!(map.peek(peer), model.get(&peer));
            assert_eq!(map.existing(peer), model.get_mut(&peer));
            let all: BTreeMap<_, _> = map.iter_mut().map(|(peer, it)| (peer, *it)).collect();
            assert_eq!(all, model);
        }
        assert!(map.indexed.len() <= INDEXED as usize && map.hashed.capacity() < 64);
    }
}
