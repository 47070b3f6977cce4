//! Temporary memory for algorithms. A dropped [`Scratch`] is kept, to stay mapped and cached.

use std::mem;
use std::ops::Range;

use trunkline_datatype::Buffer;

use crate::state::{CacheLine, STATE};

pub(crate) const ALIGNMENT: usize = align_of::<CacheLine>();
const MOST_KEPT: usize = 6;
const LARGEST_KEPT: usize = 4 << 20;

/// Uninitialised memory, taken from the pool when it is first reserved.
#[derive(Default)]
pub(crate) struct Scratch(Vec<CacheLine>);

impl Scratch {
    /// The address of at least `len` bytes. Growing loses the contents.
    pub fn reserve(&mut self, len: usize) -> *mut u8 {
        let lines = len.div_ceil(ALIGNMENT);
        if self.0.capacity() == 0 {
            self.0 = STATE.get().scratch.with(Vec::pop).unwrap_or_default();
        }
        if self.0.capacity() < lines {
            self.0 = Vec::with_capacity(lines);
        }
        self.0.as_mut_ptr().cast()
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if (1..=LARGEST_KEPT / ALIGNMENT).contains(&self.0.capacity()) {
            STATE.get().scratch.with(|pool| {
                if pool.len() < MOST_KEPT {
                    pool.push(mem::take(&mut self.0));
                }
            });
        }
    }
}

/// The bytes in `range` from `base`.
#[inline]
pub(crate) fn bytes(base: *mut u8, range: Range<usize>) -> Buffer {
    Buffer::contiguous(base.wrapping_add(range.start), range.len())
}
