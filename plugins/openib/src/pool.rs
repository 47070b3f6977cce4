//! Pools of registered buffers of one size, which start small and double when they run low.
//!
//! Whoever has posted a buffer leaves it alone until its completion.

use crate::verbs::sys::ibv_sge;
use crate::verbs::{Device, Mapping, SharedReceives};
use crate::work::Work;
use std::ops::Range;
use std::{io, slice};

/// How many buffers a pool has at first, and how many at most.
#[derive(Clone, Copy)]
pub struct Counts {
    pub first: u32,
    pub most: u32,
}

impl Counts {
    pub fn within(self, limit: u32) -> Self {
        Self {
            first: self.first.min(limit),
            most: self.most.max(self.first).min(limit),
        }
    }
}

struct Buffers {
    all: Vec<ibv_sge>,
    mappings: Vec<Mapping>,
    size: usize,
    most: u32,
}

impl Buffers {
    fn new(size: usize, most: u32) -> Self {
        Self {
            all: Vec::new(),
            mappings: Vec::new(),
            size,
            most,
        }
    }

    fn count(&self) -> u32 {
        self.all.len() as u32
    }

    /// Adds up to `more` buffers, and returns them. After a failure the pool stays as it is.
    #[cold]
    fn grow(&mut self, device: &Device, more: u32) -> io::Result<Range<u32>> {
        let (count, more) = (self.count(), more.min(self.most - self.count()) as usize);
        if more > 0 {
            let stride = self.size.next_multiple_of(64);
            let mapping = Mapping::new(device, more * stride, 0).inspect_err(|cause| {
                log::info!("a pool stays at {count} buffers: {cause}");
                self.most = count;
            })?;
            (self.all).extend((0..more).map(|index| mapping.piece(index * stride, self.size)));
            self.mappings.push(mapping);
        }
        Ok(count..self.count())
    }

    #[inline]
    fn piece(&self, buffer: u32, len: usize) -> ibv_sge {
        assert!(len <= self.size, "{len} bytes exceed a buffer");
        ibv_sge {
            length: len as u32,
            ..self.all[buffer as usize]
        }
    }

    #[inline]
    fn bytes(&mut self, buffer: u32, len: usize) -> &mut [u8] {
        // SAFETY: `piece` checks the range, and the device touches only posted buffers.
        unsafe { slice::from_raw_parts_mut(self.piece(buffer, len).addr as *mut u8, len) }
    }
}

/// Buffers to send from.
pub struct SendPool {
    buffers: Buffers,
    free: Vec<u32>,
}

impl SendPool {
    pub fn new(device: &Device, size: usize, counts: Counts) -> io::Result<Self> {
        let mut buffers = Buffers::new(size, counts.most);
        let free = buffers.grow(device, counts.first)?.collect();
        Ok(Self { buffers, free })
    }

    #[inline]
    pub fn take(&mut self, device: &Device) -> Option<u32> {
        if self.free.is_empty() {
            self.free
                .extend(self.buffers.grow(device, self.buffers.count()).ok()?);
        }
        self.free.pop()
    }

    #[inline]
    pub fn put_back(&mut self, buffer: u32) {
        self.free.push(buffer);
    }

    /// The first `len` bytes of a buffer, for a work request.
    #[inline]
    pub fn piece(&self, buffer: u32, len: usize) -> ibv_sge {
        self.buffers.piece(buffer, len)
    }

    /// The first `len` bytes of a buffer that is taken and not posted.
    #[inline]
    pub fn bytes(&mut self, buffer: u32, len: usize) -> &mut [u8] {
        self.buffers.bytes(buffer, len)
    }
}

/// A shared receive queue with its buffers.
pub struct ReceivePool {
    pub queue: SharedReceives,
    buffers: Buffers,
    work: fn(u32) -> Work,
    /// Buffers to post again.
    consumed: Vec<u32>,
}

impl ReceivePool {
    /// Each buffer completes as the `work` of its number.
    pub fn new(
        device: &Device,
        size: usize,
        counts: Counts,
        work: fn(u32) -> Work,
    ) -> io::Result<Self> {
        let mut pool = Self {
            queue: SharedReceives::new(device, counts.most)?,
            buffers: Buffers::new(size, counts.most),
            work,
            consumed: Vec::new(),
        };
        pool.consumed
            .extend(pool.buffers.grow(device, counts.first)?);
        pool.grow_towards(device, 0)?;
        Ok(pool)
    }

    pub fn count(&self) -> u32 {
        self.buffers.count()
    }

    pub fn may_grow(&self) -> bool {
        self.count() < self.buffers.most
    }

    /// Doubles the pool if it has fewer than `useful` buffers, and asks to hear when it runs low.
    #[cold]
    pub fn grow_towards(&mut self, device: &Device, useful: u32) -> io::Result<()> {
        if self.count() < useful {
            // A queue that runs empty only makes its senders repeat themselves.
            let added = self.buffers.grow(device, self.count());
            self.consumed.extend(added.unwrap_or_default());
        }
        self.post()?;
        if self.may_grow()
            && let Err(cause) = self.queue.arm(self.count() / 4)
        {
            log::info!("the adapter cannot tell when receive buffers run low: {cause}");
        }
        Ok(())
    }

    /// Takes the first `len` bytes of a completed buffer, which the next `refill` may post again.
    #[inline]
    pub fn consume(&mut self, buffer: u32, len: usize) -> &[u8] {
        self.consumed.push(buffer);
        self.buffers.bytes(buffer, len)
    }

    /// Posts the consumed buffers, if there are enough to be worth a call.
    #[inline]
    pub fn refill(&mut self) -> io::Result<()> {
        let batch = SharedReceives::BATCH.min(self.buffers.all.len() / 4);
        if self.consumed.len() >= batch {
            self.post()
        } else {
            Ok(())
        }
    }

    fn post(&mut self) -> io::Result<()> {
        for batch in self.consumed.chunks(SharedReceives::BATCH) {
            let request = |&it: &u32| ((self.work)(it).id(), self.buffers.all[it as usize]);
            // SAFETY: the buffers are registered, and only `consume` hands one out.
            unsafe { self.queue.post(batch.iter().map(request))? };
        }
        self.consumed.clear();
        Ok(())
    }
}
