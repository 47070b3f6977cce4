//! Per-peer state that is made on first use and found by the peer's number, without hashing.

pub(crate) struct PeerMap<T>(Vec<Option<Box<T>>>);

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> PeerMap<T> {
    #[inline(always)]
    pub fn existing(&mut self, peer: u32) -> Option<&mut T> {
        self.0.get_mut(peer as usize)?.as_deref_mut()
    }

    #[inline]
    pub fn get(&mut self, peer: u32) -> &mut T {
        if self.0.len() <= peer as usize {
            self.0.resize_with(peer as usize + 1, || None);
        }
        self.0[peer as usize].get_or_insert_default()
    }

    pub fn remove(&mut self, peer: u32) {
        self.0.get_mut(peer as usize).map(Option::take);
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        (0..)
            .zip(&mut self.0)
            .filter_map(|(peer, state)| Some((peer, state.as_deref_mut()?)))
    }
}
