//! The storage behind handle tables: an array that grows without moving or locking out readers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::OnceLock;

/// How many slots there can be.
pub const CAPACITY: usize = 1 << 20;

/// How many slots are part of the array itself, and so are reached by one load.
pub const INLINE: usize = 1 << 10;

const SEGMENTS: usize = (CAPACITY / INLINE).ilog2() as usize;

/// Up to [`CAPACITY`] values. Those beyond the first [`INLINE`] lie in segments, each of which is
/// allocated on first use and doubles the length.
pub struct Slots<T> {
    inline: [T; INLINE],
    segments: [OnceLock<Box<[T]>>; SEGMENTS],
}

impl<T: Default> Slots<T> {
    pub const fn new(inline: [T; INLINE]) -> Self {
        Self {
            inline,
            segments: [const { OnceLock::new() }; SEGMENTS],
        }
    }

    /// The slot at `index`, unless its segment was never used.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        match self.inline.get(index) {
            Some(slot) => Some(slot),
            None => self.get_from_segment(index),
        }
    }

    #[cold]
    #[inline(never)]
    fn get_from_segment(&self, index: usize) -> Option<&T> {
        let segment = self
            .segments
            .get((index / INLINE).ilog2() as usize)?
            .get()?;
        segment.get(index - segment.len())
    }

    /// The slot at `index`, which is below [`CAPACITY`].
    pub fn get_or_grow(&self, index: usize) -> &T {
        self.inline.get(index).unwrap_or_else(|| {
            let number = (index / INLINE).ilog2() as usize;
            let allocate = || (0..INLINE << number).map(|_| T::default()).collect();
            &self.segments[number].get_or_init(allocate)[index - (INLINE << number)]
        })
    }

    /// The slot that starts at `address`, with its index.
    pub fn at_address(&self, address: usize) -> Option<(usize, &T)> {
        let segments = self.segments.iter().filter_map(OnceLock::get);
        let segments = segments.map(|segment| (segment.len(), &segment[..]));
        let mut parts = [(0, &self.inline[..])].into_iter().chain(segments);
        parts.find_map(|(first, slots)| {
            let offset = address.checked_sub(slots.as_ptr() as usize)?;
            let index = offset / size_of::<T>();
            let slot = slots.get(index)?;
            (offset.is_multiple_of(size_of::<T>())).then_some((first + index, slot))
        })
    }
}

/// The unused ones of [`CAPACITY`] slots. The lowest is taken first.
pub struct Vacancies {
    freed: BinaryHeap<Reverse<usize>>,
    /// No slot from here on was ever used.
    frontier: usize,
}

impl Vacancies {
    pub const ALL: Self = Self {
        freed: BinaryHeap::new(),
        frontier: 0,
    };

    pub fn give_back(&mut self, index: usize) {
        self.freed.push(Reverse(index));
    }

    pub fn take(&mut self) -> Option<usize> {
        self.freed.pop().map(|lowest| lowest.0).or_else(|| {
            let index = self.frontier;
            self.frontier = CAPACITY.min(index + 1);
            (index < CAPACITY).then_some(index)
        })
    }
}
