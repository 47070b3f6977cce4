//! Barrier, broadcast, allgather and all-to-all through shared memory.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use trunkline_datatype::Buffer;
use trunkline_framework::Fault;

use super::protocol::{Buffering, Sm, raise};
use crate::blocks::{copy, ranges};
use crate::observer::{Access, address_of, observe};
use crate::{Blocks, Result};

/// Unpacks as much of `range` as `data` has room for.
#[inline]
pub(super) fn unpack(data: &Buffer, range: &Range<usize>, place: *const u8) {
    if range.start < data.len() {
        let len = range.end.min(data.len()) - range.start;
        observe(|| Access::Copy(place.addr(), address_of(data), len));
        // SAFETY: as in `pack`, from a place that was posted and is not yet finished.
        unsafe { data.unpack_raw(range.start, place, len) }
    }
}

impl Sm {
    /// Packs as much of `range` as `data` has.
    #[inline(always)]
    pub(super) fn pack(&self, data: &Buffer, range: &Range<usize>, place: *mut u8) {
        if range.start >= data.len() {
            return;
        }
        let len = range.end.min(data.len()) - range.start;
        // SAFETY: the range is cut to the collective's buffer (the crate's contract), and callers
        // give a claimed place with room for it.
        unsafe {
            match data.as_contiguous() {
                Some(base) => self.write(place, base.add(range.start), len),
                None => data.pack_raw(range.start, place, len),
            }
        }
    }

    #[inline]
    pub async fn barrier(&self) -> Result {
        let step = self.step(0, Buffering::Lockstep);
        self.claim(step).await?;
        self.post(step, 0);
        self.count(None, 0);
        let outcome = self.arrivals(step, 0, |_| {}).await;
        self.finish(step);
        outcome
    }

    #[inline]
    pub async fn bcast(&self, data: &Buffer, root: usize) -> Result {
        if self.rank == root {
            self.bcast_write(data).await
        } else {
            self.bcast_read(data, root).await
        }
    }

    /// Fills buffer after buffer, counting the pieces so that readers can follow closely.
    async fn bcast_write(&self, data: &Buffer) -> Result {
        for part in ranges(data.len(), self.capacity()) {
            let step = self.step(data.len(), Buffering::RunAhead);
            let step = self.handing_over(step, [self.rank == 0, self.rank == 1]);
            let place = self.claim(step).await?;
            if step.is_inline() {
                self.pack(data, &part, place);
                self.post(step, data.len());
            } else {
                let filled = self.counter(self.rank, step);
                // The post orders this.
                filled.store(0, Relaxed);
                for piece in ranges(part.len(), self.tuning.sm_piece_size) {
                    let range = part.start + piece.start..part.start + piece.end;
                    self.pack(data, &range, place.wrapping_add(piece.start));
                    raise(filled, piece.end as u64);
                    if piece.start == 0 {
                        self.post(step, data.len());
                    }
                }
            }
            self.finish(step);
            if part.end < data.len() {
                self.wake_sleepers();
            }
        }
        self.count(None, data.len());
        Ok(())
    }

    /// Goes by the root's size, so that a wrong one here does not put the ranks out of step.
    async fn bcast_read(&self, data: &Buffer, root: usize) -> Result {
        let mut start = 0;
        loop {
            let step = self.step(0, Buffering::RunAhead);
            let len = self.arrival(root, step).await?;
            let step = self.handing_over(
                step.holding(len, Buffering::RunAhead),
                [root == 0, root == 1],
            );
            let place = self.place(root, step);
            let part_len = self.capacity().min(len - start);
            let mut copied = 0;
            while copied < part_len {
                let filled = match step.is_inline() {
                    true => part_len,
                    false => {
                        let counter = self.counter(root, step);
                        part_len
                            .min(self.wait_until(root, counter, copied as u64 + 1).await? as usize)
                    }
                };
                let range = start + copied..start + filled;
                unpack(data, &range, place.wrapping_add(copied));
                copied = filled;
            }
            self.finish_lazily(step);
            start += part_len;
            if start == len {
                return (len <= data.len()).then_some(()).ok_or(Fault::Truncated);
            }
        }
    }

    /// For blocks of which the longest has `len` bytes.
    pub async fn allgather(&self, own: Option<&Buffer>, all: &Blocks, len: usize) -> Result {
        let own_block = all.get(self.rank);
        self.count(None, own_block.len());
        let mut copied = Ok(());
        for part in ranges(len, self.capacity()) {
            let step = self.step(len, Buffering::Lockstep);
            self.pack(own.unwrap_or(&own_block), &part, self.claim(step).await?);
            self.post(step, len);
            if let Some(own) = own.filter(|_| part.start == 0) {
                copied = copy(own, &own_block);
            }
            let read = |rank| unpack(&all.get(rank), &part, self.place(rank, step));
            let outcome = self.arrivals(step, len, read).await;
            self.finish(step);
            outcome?;
        }
        copied
    }

    /// Whether an all-to-all of blocks of `len` bytes should use the region.
    #[inline]
    pub fn suits_alltoall(&self, len: usize) -> bool {
        len <= self.tuning.sm_alltoall_limit && self.size <= self.capacity()
    }

    /// For blocks of `len` bytes. Each step moves a slice of every block.
    pub async fn alltoall(
        &self,
        outgoing: Option<&Blocks>,
        incoming: &Blocks,
        len: usize,
    ) -> Result {
        self.count(None, len);
        let stride = if len * self.size <= self.capacity() {
            len
        } else {
            self.capacity() / self.size
        };
        // A pair's only slices share their lines, so that each rank writes those that it has read.
        let offset = |rank| if self.size == 2 { 0 } else { rank * stride };
        let mut copied = Ok(());
        for part in ranges(len, stride) {
            let step = self.step(stride * self.size, Buffering::Lockstep);
            let place = self.claim(step).await?;
            for rank in self.others() {
                let block = outgoing.unwrap_or(incoming).get(rank);
                self.pack(&block, &part, place.wrapping_add(offset(rank)));
            }
            self.post(step, len);
            if let Some(outgoing) = outgoing.filter(|_| part.start == 0) {
                copied = copy(&outgoing.get(self.rank), &incoming.get(self.rank));
            }
            let slice = |rank| self.place(rank, step).wrapping_add(offset(self.rank));
            let read = |rank| unpack(&incoming.get(rank), &part, slice(rank));
            let outcome = self.arrivals(step, len, read).await;
            self.finish(step);
            outcome?;
        }
        copied
    }
}
