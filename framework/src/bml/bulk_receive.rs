//! The receiving side of bulk transfers, whose chunks may come on any link, in any order, and twice.
//!
//! The PML calls `expect`, and passes the [`BulkTarget`] to the sender in a CTS. Each chunk is then
//! copied by `copy`, or written in place by its module between `place` and `end_placement`.

use super::deferred::{Deferred, Delivery, Event};
use crate::frame::{self, IN_PLACE, Kind, chunk_parts};
use slab::Slab;
use std::ops::Range;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::Header;

/// What a sender addresses its chunks to.
#[derive(Clone, Copy)]
pub(crate) struct BulkTarget {
    pub slot: u32,
    /// Tells its chunks from those of an earlier receive in the same slot.
    pub stamp: u32,
}

struct BulkReceive {
    /// The PML's number for it.
    receive: u32,
    buffer: Buffer,
    stamp: u32,
    missing: Missing,
}

/// The bulk receives from one peer.
#[derive(Default)]
pub(super) struct BulkReceives {
    all: Slab<BulkReceive>,
    last_stamp: u32,
    /// The slots into which a module is writing a chunk, with that module.
    placements: Vec<(u8, u32)>,
}

impl BulkReceives {
    /// # Safety
    /// `range` must be within the buffer, which must stay writable until the slot is removed.
    pub unsafe fn expect(
        &mut self,
        receive: u32,
        buffer: Buffer,
        range: Range<usize>,
    ) -> BulkTarget {
        self.last_stamp = self.last_stamp.wrapping_add(1);
        let (stamp, missing) = (self.last_stamp, Missing::all(range));
        let slot = self.all.insert(BulkReceive {
            receive,
            buffer,
            stamp,
            missing,
        }) as u32;
        BulkTarget { slot, stamp }
    }

    /// The receive that wants a chunk, and the chunk's range. Copies that come late find none.
    fn target(&mut self, header: Header, len: usize) -> Option<(&mut BulkReceive, Range<usize>)> {
        let target = self.all.get_mut(frame::slot(header) as usize)?;
        let (_, offset) = chunk_parts(header.high);
        let range = offset..offset.checked_add(len)?;
        let is_wanted = target.stamp == frame::sequence(header)
            && !target.missing.is_empty()
            && range.end <= target.missing.tail.end;
        is_wanted.then_some((target, range))
    }

    /// Copies a chunk into its receive.
    pub fn copy(&mut self, header: Header, payload: &[u8]) {
        if let Some((target, range)) = self.target(header, payload.len()) {
            // SAFETY: the range is within the buffer, which is writable while it has its slot.
            unsafe { target.buffer.unpack(range.start, payload) };
        }
    }

    /// Where a module may write a chunk itself.
    pub fn place(&mut self, module: u8, header: Header, len: usize) -> Option<*mut u8> {
        if Kind::of(header) != Kind::Chunk || header.low & IN_PLACE == 0 {
            return None;
        }
        let (target, range) = self.target(header, len)?;
        let place = target.buffer.as_contiguous()?.wrapping_add(range.start);
        self.placements.push((module, frame::slot(header)));
        Some(place)
    }

    pub fn end_placement(&mut self, module: u8, header: Header) {
        let ended = (module, frame::slot(header));
        if let Some(index) = self.placements.iter().position(|&open| open == ended) {
            self.placements.swap_remove(index);
        }
    }

    /// Notes that a module writes nothing more for this peer.
    pub fn end_placements(&mut self, module: u8) {
        self.placements.retain(|&(placing, _)| placing != module);
    }

    /// Books a chunk that is in its place. If it was wanted, returns whether it was the last.
    pub fn book(&mut self, header: Header, len: usize) -> Option<bool> {
        let (target, range) = self.target(header, len)?;
        target.missing.fill(range);
        Some(target.missing.is_empty())
    }

    /// A module that is still writing into a slot.
    pub fn writer_of(&self, slot: u32) -> Option<u8> {
        let placement = self.placements.iter().find(|&&(_, open)| open == slot);
        placement.map(|&(module, _)| module)
    }

    /// Frees a slot that has no writer, and returns the PML's number for it.
    pub fn remove(&mut self, slot: u32) -> Option<u32> {
        Some(self.all.try_remove(slot as usize)?.receive)
    }

    pub fn shrink(&mut self) {
        self.all.shrink_to_fit();
    }

    /// Frees every slot, once every module is fenced.
    pub fn abort(&mut self, deferred: &mut Deferred) {
        self.placements.clear();
        for BulkReceive {
            receive, missing, ..
        } in self.all.drain()
        {
            let how = if missing.is_empty() {
                Delivery::Chunks
            } else {
                Delivery::PeerFailed
            };
            deferred.report(Event::Received(receive, how));
        }
    }
}

/// The parts of a range that have not come. Chunks may overlap and repeat.
struct Missing {
    /// Everything from the highest byte that has come.
    tail: Range<usize>,
    gaps: Vec<Range<usize>>,
}

impl Missing {
    fn all(range: Range<usize>) -> Self {
        Self {
            tail: range,
            gaps: Vec::new(),
        }
    }

    fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.gaps.is_empty()
    }

    fn fill(&mut self, filled: Range<usize>) {
        if filled.start > self.tail.start {
            self.gaps.push(self.tail.start..filled.start);
        }
        self.tail.start = self.tail.start.max(filled.end);
        let mut split_off = None;
        self.gaps.retain_mut(|gap| {
            if gap.start < filled.start && filled.end < gap.end {
                split_off = Some(filled.end..gap.end);
            }
            if gap.start < filled.start {
                gap.end = gap.end.min(filled.start);
            } else {
                gap.start = gap.start.max(filled.end);
            }
            gap.start < gap.end
        });
        self.gaps.extend(split_off);
    }
}

#[cfg(test)]
mod tests {
    use super::Missing;

    #[test]
    fn nothing_is_missing_exactly_when_every_byte_has_come() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut missing = Missing::all(3..40);
            let mut come = [false; 40];
            while !missing.is_empty() {
                let start = random.usize(3..40);
                let end = (start + random.usize(1..9)).min(40);
                missing.fill(start..end);
                come[start..end].fill(true);
                assert_eq!(
                    missing.is_empty(),
                    come[3..].iter().all(|&byte| byte),
                    "seed {seed}"
                );
            }
        }
    }
}
