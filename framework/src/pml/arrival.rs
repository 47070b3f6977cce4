//! Messages that came before their receive.

use super::frame::Start;
use slab::Slab;

/// The smallest buffer, as a power of two.
const LEAST_CLASS: u32 = 6;
const CLASSES: usize = 14;
/// How many bytes of emptied buffers are kept for reuse.
const POOL_BYTES: usize = 4 << 20;
/// What the bookkeeping of one message takes, indexes included.
const OVERHEAD: usize = size_of::<Arrival>() + 96;

pub(super) struct Arrival {
    pub peer: u32,
    pub context: u32,
    pub key: u64,
    /// What has come of its data.
    pub data: Vec<u8>,
    /// Its announcement, unless it came in one frame, and whether that was sequenced.
    pub start: Option<(Start, bool)>,
    /// A matched probe has taken it out of the queue.
    pub claimed: bool,
}

impl Arrival {
    pub fn total(&self) -> usize {
        self.start
            .as_ref()
            .map_or(self.data.len(), |(start, _)| start.total)
    }
}

/// The arrivals, and a pool of buffers that keeps the allocator off their path.
pub(super) struct Arrivals {
    pub all: Slab<Arrival>,
    /// The memory that they take.
    pub bytes: usize,
    pool: [Vec<Vec<u8>>; CLASSES],
    pooled_bytes: usize,
}

impl Arrivals {
    pub const fn new() -> Self {
        Self {
            all: Slab::new(),
            bytes: 0,
            pool: [const { Vec::new() }; CLASSES],
            pooled_bytes: 0,
        }
    }

    /// An empty buffer with room for `len` bytes.
    #[inline]
    pub fn buffer(&mut self, len: usize) -> Vec<u8> {
        let class = class_of(len);
        match self.pool.get_mut(class).map(Vec::pop) {
            Some(Some(buffer)) => {
                self.pooled_bytes -= buffer.capacity();
                buffer
            }
            Some(None) => Vec::with_capacity(1 << (class as u32 + LEAST_CLASS)),
            None => Vec::with_capacity(len),
        }
    }

    #[inline]
    pub fn insert(&mut self, arrival: Arrival) -> u32 {
        self.bytes += arrival.data.capacity() + OVERHEAD;
        self.all.insert(arrival) as u32
    }

    #[inline]
    pub fn remove(&mut self, id: u32) -> Arrival {
        let arrival = self.all.remove(id as usize);
        self.bytes -= arrival.data.capacity() + OVERHEAD;
        arrival
    }

    #[inline]
    pub fn recycle(&mut self, mut buffer: Vec<u8>) {
        if let Some(class) = self.pool.get_mut(class_of(buffer.capacity()))
            && self.pooled_bytes < POOL_BYTES
        {
            buffer.clear();
            self.pooled_bytes += buffer.capacity();
            class.push(buffer);
        }
    }
}

#[inline]
fn class_of(len: usize) -> usize {
    (len.max(1 << LEAST_CLASS).next_power_of_two().ilog2() - LEAST_CLASS) as usize
}
