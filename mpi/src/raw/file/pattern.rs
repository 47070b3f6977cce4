//! Compact lists of extents, and the domain in which an aggregator merges them.

use std::ops::Range;

use super::staging::StagingBuffer;
use super::tiling::Extent;

/// Evenly spaced pieces within a domain.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Pattern {
    offset: u32,
    len: u32,
    stride: u32,
    count: u32,
}

impl Pattern {
    /// Describes ascending `extents`, which lie within 4 GiB of `origin`.
    pub fn describe(extents: impl Iterator<Item = Extent>, origin: u64) -> Vec<Self> {
        let mut patterns: Vec<Self> = Vec::new();
        for extent in extents {
            let (offset, len) = ((extent.start - origin) as u32, extent.len as u32);
            if let Some(last) = patterns.last_mut().filter(|last| last.len == len) {
                if last.count == 1 {
                    last.stride = offset - last.offset;
                }
                if last.offset + last.count * last.stride == offset {
                    last.count += 1;
                    continue;
                }
            }
            patterns.push(Self {
                offset,
                len,
                stride: 0,
                count: 1,
            });
        }
        patterns
    }

    /// The places in the domain that `patterns` describe, in order.
    pub fn pieces(patterns: &[Self]) -> impl Iterator<Item = Range<usize>> {
        patterns.iter().flat_map(|&pattern| {
            (0..pattern.count).map(move |index| {
                let start = (pattern.offset + index * pattern.stride) as usize;
                start..start + pattern.len as usize
            })
        })
    }

    /// From the start of the first piece to the end of the last.
    pub fn hull(self) -> Range<usize> {
        self.offset as usize..(self.offset + (self.count - 1) * self.stride + self.len) as usize
    }
}

/// A stretch of a file in memory, which remembers the bytes that were stored in it.
#[derive(Debug, Default)]
pub(super) struct DomainBuffer {
    bytes: StagingBuffer,
    stored: fixedbitset::FixedBitSet,
}

impl DomainBuffer {
    /// Starts again with `len` bytes, none of them stored.
    pub fn reset(&mut self, len: usize) {
        self.bytes = StagingBuffer::new(len);
        self.stored.grow(len);
        self.stored.clear();
    }

    /// Spreads `data` over the pieces of `patterns`.
    pub fn store(&mut self, patterns: &[Pattern], mut data: &[u8]) {
        Pattern::pieces(patterns).for_each(|piece| {
            let (head, rest) = data.split_at(piece.len());
            self.bytes[piece.clone()].copy_from_slice(head);
            self.stored.insert_range(piece);
            data = rest;
        });
    }

    /// The extents that were stored, for a domain at `origin`, and their bytes without the gaps.
    pub fn compact(&mut self, origin: u64) -> (Vec<Extent>, &mut [u8]) {
        let (mut extents, mut end, mut kept) = (Vec::new(), 0, 0);
        while let Some(start) = self.find(end, true) {
            end = self.find(start, false).unwrap_or(self.bytes.len());
            if kept != start {
                self.bytes.copy_within(start..end, kept);
            }
            kept += end - start;
            extents.push(Extent::new(origin + start as u64, end - start));
        }
        (extents, &mut self.bytes[..kept])
    }

    /// The first byte from `from` that was stored, or that was not.
    fn find(&self, from: usize, stored: bool) -> Option<usize> {
        const BITS: usize = usize::BITS as usize;
        let mut mask = usize::MAX << (from % BITS);
        let mut words = self.stored.as_slice().iter().enumerate().skip(from / BITS);
        words.find_map(|(index, &word)| {
            let matches =
                if stored { word } else { !word } & std::mem::replace(&mut mask, usize::MAX);
            (matches != 0).then(|| index * BITS + matches.trailing_zeros() as usize)
        })
    }
}
