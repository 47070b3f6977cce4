//! The part of a file that one process sees, as a stream of bytes.

use trunkline_datatype::{Datatype, Run};

/// Adjacent bytes of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Extent {
    pub start: u64,
    pub len: usize,
}

impl Extent {
    pub fn new(start: u64, len: usize) -> Self {
        Self { start, len }
    }

    pub fn between(start: u64, end: u64) -> Self {
        Self::new(start, (end - start) as usize)
    }

    pub fn end(self) -> u64 {
        self.start + self.len as u64
    }
}

/// Copies of a type laid end to end from a displacement. The type's data is the stream.
#[derive(Debug, Clone)]
pub(super) struct Tiling {
    pub displacement: u64,
    pub tile: Datatype,
}

impl Tiling {
    /// The parts of the file that hold `len` bytes of the stream from `position`.
    pub fn extents(&self, position: usize, len: usize) -> impl Iterator<Item = Extent> + Clone {
        let extent = |Run { offset, len }| {
            Extent::new(self.displacement.wrapping_add_signed(offset as i64), len)
        };
        self.tile.layout().runs(position, len).map(extent)
    }

    /// Where in the file the stream's byte at `position` lies.
    pub fn locate(&self, position: usize) -> u64 {
        let first = self.extents(position, 1).next();
        first.map_or(self.displacement, |extent| extent.start)
    }

    /// From the first to the last of `len > 0` ascending bytes at `position`.
    pub fn hull(&self, position: usize, len: usize) -> Extent {
        Extent::between(self.locate(position), self.locate(position + len - 1) + 1)
    }

    /// Whether the first `len` bytes of the stream exist and have offsets that a file can have.
    pub fn reaches(&self, len: usize) -> bool {
        let Some(last_tile) = len.saturating_sub(1).checked_div(self.tile.size()) else {
            return len == 0;
        };
        let (low, span) = self.tile.span(last_tile + 1);
        let low = i128::from(self.displacement) + low as i128;
        low >= 0 && low + span as i128 <= i128::from(i64::MAX)
    }

    /// Whether that part of the stream only moves forwards through the file.
    pub fn ascends(&self, position: usize, len: usize) -> bool {
        let size = self.tile.size();
        let one_tile = || position / size == (position + len - 1) / size;
        len == 0
            || (self.tile.is_ascending()
                && (self.tile.extent() >= self.tile.true_extent() || one_tile()))
    }

    /// How many of `len` ascending bytes from `position` lie before `offset` in the file.
    pub fn count_before(&self, position: usize, len: usize, offset: u64) -> usize {
        if len == 0 || self.locate(position + len - 1) < offset {
            return len;
        }
        let (mut low, mut high) = (0, len - 1);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.locate(position + middle) < offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// How many bytes of the stream a file of `size` bytes holds.
    pub fn len_within(&self, size: u64) -> usize {
        let tiles = size
            .saturating_sub(self.locate(0))
            .div_ceil(self.tile.extent().max(1) as u64);
        self.count_before(0, (tiles as usize).saturating_mul(self.tile.size()), size)
    }
}
