//! The operands of a reduction, and how algorithms divide, copy and combine them.

use std::ops::Range;

use trunkline_datatype::{Buffer, Reducer};

use crate::observer::{Access, observe};
use crate::scratch::{ALIGNMENT, Scratch};
use crate::state::tuning;

/// The buffers and operation of a reduction.
#[derive(Clone, Debug)]
pub struct Operands {
    /// This rank's elements. The same as `output` for `MPI_IN_PLACE`.
    pub input: *const u8,
    /// Where the result goes, on the ranks that get one.
    pub output: *mut u8,
    /// The elements of the input; for a reduce-scatter, those of all shares together.
    pub count: usize,
    /// The operation and the datatype.
    pub reducer: Reducer,
}

// SAFETY: operands are only addresses; every access to the memory is behind an unsafe call.
unsafe impl Send for Operands {}
// SAFETY: as for `Send`.
unsafe impl Sync for Operands {}

impl Operands {
    #[inline]
    pub(crate) fn reduction(&self) -> Reduction<'_> {
        Reduction {
            input: self.input,
            output: self.output,
            count: self.count,
            reducer: &self.reducer,
        }
    }
}

impl From<&Reduction<'_>> for Operands {
    fn from(all: &Reduction) -> Self {
        Self {
            input: all.input,
            output: all.output,
            count: all.count,
            reducer: all.reducer.clone(),
        }
    }
}

/// Borrowed [`Operands`], which algorithms copy freely to describe their parts and steps.
#[derive(Clone, Copy, Debug)]
pub struct Reduction<'a> {
    /// This rank's elements. The same as `output` for `MPI_IN_PLACE`.
    pub input: *const u8,
    /// The result's place, on the ranks that get one.
    pub output: *mut u8,
    /// How many elements each rank gives.
    pub count: usize,
    /// The operation and the elements' type.
    pub reducer: &'a Reducer,
}

impl<'a> Reduction<'a> {
    /// Reduces `values` in place.
    pub(crate) fn of<T>(values: &mut [T], reducer: &'a Reducer) -> Self {
        let output = values.as_mut_ptr().cast();
        Self {
            input: output,
            output,
            count: values.len(),
            reducer,
        }
    }

    /// The packed size of one element.
    #[inline]
    pub(crate) fn unit(&self) -> usize {
        self.reducer.datatype().size()
    }

    /// The packed size of the input.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.count * self.unit()
    }

    /// The memory that the input spans, if its elements start at their address and follow each other.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        self.count * self.reducer.datatype().extent() as usize
    }

    /// Whether the elements are their own packed form.
    #[inline]
    pub(crate) fn is_dense(&self) -> bool {
        let datatype = self.reducer.datatype();
        datatype.is_contiguous() && datatype.true_lower_bound() == 0
    }

    /// Whether a reduce-scatter among so many `ranks` combines them as an allreduce does, rather than
    /// round a ring.
    pub(crate) fn is_scattered_whole(&self, ranks: usize) -> bool {
        ranks > 2 && self.len() <= tuning().reduce_whole_limit || !self.reducer.is_commutative()
    }

    #[inline]
    pub(crate) fn is_in_place(&self) -> bool {
        self.input == self.output
    }

    /// The same reduction, of what `output` holds by now.
    #[inline]
    pub(crate) fn in_place(self) -> Self {
        Self {
            input: self.output,
            ..self
        }
    }

    /// The reduction of only the elements in `range`.
    #[inline]
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let offset = (range.start as isize).wrapping_mul(self.reducer.datatype().extent());
        Self {
            input: self.input.wrapping_offset(offset),
            output: self.output.wrapping_offset(offset),
            count: range.len(),
            reducer: self.reducer,
        }
    }

    /// The elements of the `index`th of so many even `slices`. Short operands leave some empty, so
    /// that slices seldom share a cache line.
    pub(crate) fn slice(&self, index: usize, slices: usize) -> Range<usize> {
        let per_line = ALIGNMENT.div_ceil(self.unit().max(1));
        let each = self.count.div_ceil(slices).next_multiple_of(per_line);
        self.count.min(index * each)..self.count.min((index + 1) * each)
    }

    /// `count` elements at `base`.
    #[inline]
    pub(crate) fn buffer(&self, base: *const u8) -> Buffer {
        Buffer::typed(base.cast_mut(), self.count, self.reducer.datatype())
    }

    /// The base address of room for `count` elements in `scratch`.
    pub(crate) fn room(&self, scratch: &mut Scratch) -> *mut u8 {
        self.rooms(1, scratch)
    }

    /// The distance between two rooms. Those of dense elements follow each other.
    fn spacing(&self) -> usize {
        match self.is_dense() {
            true => self.len(),
            // The slack keeps the elements' alignment, and covers a last structure's padding, which a
            // user's operation may assign.
            false => {
                self.reducer
                    .datatype()
                    .span(self.count)
                    .1
                    .next_multiple_of(ALIGNMENT)
                    + ALIGNMENT
            }
        }
    }

    /// Room for so many `operands`, of which [`nth`](Self::nth) gives the addresses.
    pub(crate) fn rooms(&self, operands: usize, scratch: &mut Scratch) -> *mut u8 {
        let (start, _) = self.reducer.datatype().span(self.count);
        let aligned_start = start & !(ALIGNMENT as isize - 1);
        scratch
            .reserve(operands * self.spacing() + ALIGNMENT)
            .wrapping_offset(-aligned_start)
    }

    pub(crate) fn nth(&self, rooms: *mut u8, index: usize) -> *mut u8 {
        rooms.wrapping_add(index * self.spacing())
    }

    /// Sets `out = left op right`.
    #[inline]
    pub(crate) fn combine(&self, left: *const u8, right: *const u8, out: *mut u8) {
        observe(|| Access::Combine([left.addr(), right.addr()], out.addr(), self.len()));
        // SAFETY: algorithms pass the collective's buffers (the crate's contract) or room for
        // `count` elements, and these are either the same or apart.
        unsafe { self.reducer.combine(left, right, out, self.count) }
    }

    /// Combines two ranks' operands into the output, the lower rank's on the left.
    #[inline]
    pub(crate) fn combine_ranked(&self, a: (usize, *const u8), b: (usize, *const u8)) {
        let (left, right) = if a.0 < b.0 { (a.1, b.1) } else { (b.1, a.1) };
        self.combine(left, right, self.output);
    }

    /// Copies `count` elements, unless they are in place.
    #[inline]
    pub(crate) fn copy(&self, from: *const u8, to: *mut u8) {
        if from != to {
            observe(|| Access::Copy(from.addr(), to.addr(), self.len()));
            // SAFETY: as in `combine`.
            unsafe { self.buffer(from).copy_to(&self.buffer(to)) }
        }
    }
}
