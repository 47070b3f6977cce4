//! The unexpected messages, which came before their receive, and the memory that they take.
//!
//! The matcher queues them by the numbers that `insert` gives. Flow control reads their size.

use super::rts::Rts;
use crate::buffer_pool::BufferPool;
use crate::peer_map::PeerMap;
use rustc_hash::FxHashMap;
use slab::Slab;

/// What the bookkeeping of one message takes, indexes included.
const OVERHEAD: usize = size_of::<Unexpected>() + 96;

pub(super) struct Unexpected {
    pub peer: u32,
    pub context: u32,
    pub key: u64,
    /// What has come of its data.
    pub data: Vec<u8>,
    /// Its RTS, unless it came in one frame.
    pub rts: Option<Rts>,
    /// A matched probe has taken it out of the queue.
    pub claimed: bool,
}

impl Unexpected {
    pub fn total(&self) -> usize {
        self.rts.as_ref().map_or(self.data.len(), |rts| rts.total)
    }

    fn footprint(&self) -> usize {
        self.data.capacity() + OVERHEAD
    }

    /// The sender and its handle, by which it may cancel.
    pub fn handle(&self) -> Option<(u32, u32)> {
        Some((self.peer, self.rts.as_ref()?.send?))
    }
}

/// The messages, and a pool of buffers that keeps the allocator off their path.
#[derive(Default)]
pub(super) struct UnexpectedStore {
    all: Slab<Unexpected>,
    /// The memory that they take.
    bytes: usize,
    /// The same for each sender.
    bytes_by_peer: PeerMap<usize>,
    /// The messages by their handles, from the first cancellation until none is left.
    by_handle: Option<FxHashMap<(u32, u32), u32>>,
    pub pool: BufferPool,
}

impl UnexpectedStore {
    /// The memory that all messages take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn get(&mut self, id: u32) -> &mut Unexpected {
        &mut self.all[id as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Unexpected)> {
        self.all.iter().map(|(id, message)| (id as u32, message))
    }

    #[inline]
    pub fn insert(&mut self, message: Unexpected) -> u32 {
        let id = self.all.vacant_key() as u32;
        self.bytes += message.footprint();
        *self.bytes_by_peer.get(message.peer) += message.footprint();
        if let Some(index) = &mut self.by_handle {
            index.extend(message.handle().map(|handle| (handle, id)));
        }
        self.all.insert(message);
        id
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> Unexpected {
        let message = self.all.remove(id as usize);
        self.bytes -= message.footprint();
        *self.bytes_by_peer.get(message.peer) -= message.footprint();
        if self.by_handle.is_some() {
            self.unindex(&message);
        }
        message
    }

    #[cold]
    fn unindex(&mut self, message: &Unexpected) {
        self.by_handle.take_if(|_| self.all.is_empty());
        if let (Some(index), Some(handle)) = (&mut self.by_handle, message.handle()) {
            index.remove(&handle);
        }
    }

    /// The memory that one sender's messages take.
    pub fn bytes_from(&self, peer: u32) -> usize {
        self.bytes_by_peer.peek(peer).map_or(0, |&it| it)
    }

    /// The message that `peer` announced as `send`, unless a receive or a probe has matched it.
    pub fn announced(&mut self, peer: u32, send: u32) -> Option<u32> {
        if self.all.is_empty() {
            return None;
        }
        let index = self.by_handle.get_or_insert_with(|| {
            (self.all.iter())
                .filter_map(|(id, message)| Some((message.handle()?, id as u32)))
                .collect()
        });
        let id = *index.get(&(peer, send))?;
        (!self.all[id as usize].claimed).then_some(id)
    }

    /// Gives back the memory of its tables, if it has no message.
    pub fn shrink(&mut self) {
        if self.all.is_empty() {
            (self.all, self.bytes_by_peer) = Default::default();
        }
    }
}
