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

    #[inline(always)]
    pub fn get(&mut self, peer: u32) -> &mut T {
        if self.existing(peer).is_none() {
            self.insert(peer);
        }
        self.existing(peer).expect("it has just been made")
    }

    #[cold]
    fn insert(&mut self, peer: u32) {
        let len = self.0.len().max(peer as usize + 1);
        self.0.resize_with(len, || None);
        self.0[peer as usize] = Some(Box::default());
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
