//! A user's memory, seen as a packed stream of bytes.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use trunkline_copier::copy_raw;

use crate::{Datatype, Layout};

/// How much is staged on the stack between two layouts.
pub(crate) const STAGE: usize = 4096;

/// The address, length and layout of a message's data. It neither owns nor borrows the memory.
#[derive(Debug, Clone)]
pub struct Buffer {
    base: *mut u8,
    len: usize,
    /// `None` when the data is the `len` bytes at `base`.
    layout: Option<Arc<Layout>>,
}

// SAFETY: a buffer is only an address; every access to the memory is an unsafe call.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Default for Buffer {
    fn default() -> Self {
        Self::empty()
    }
}

impl Buffer {
    /// No data.
    #[inline]
    pub const fn empty() -> Self {
        Self::contiguous(ptr::dangling_mut(), 0)
    }

    /// The `len` bytes at `ptr`.
    #[inline]
    pub const fn contiguous(ptr: *mut u8, len: usize) -> Self {
        Self {
            base: ptr,
            len,
            layout: None,
        }
    }

    /// The bytes of `data`, which may only be read.
    #[inline]
    pub const fn of<T>(data: &[T]) -> Self {
        Self::contiguous(data.as_ptr().cast_mut().cast(), size_of_val(data))
    }

    /// The bytes of `data`, which may be read and written.
    #[inline]
    pub const fn of_mut<T>(data: &mut [T]) -> Self {
        Self::contiguous(data.as_mut_ptr().cast(), size_of_val(data))
    }

    /// `count` elements of `datatype` at `base`, which is null for `MPI_BOTTOM`.
    #[inline]
    pub fn typed(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        let summary = datatype.summary();
        let len = summary.bounds.size.saturating_mul(count);
        if summary.contiguous || count <= usize::from(summary.one_run) {
            Self::contiguous(base.wrapping_offset(summary.bounds.true_lower), len)
        } else {
            Self {
                base,
                len,
                layout: Some(datatype.layout().clone()),
            }
        }
    }

    /// The number of packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no data.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the data, if it is one run of bytes. It may be null if the buffer is empty.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.layout.is_none().then_some(self.base)
    }

    /// Keeps at most the first `len` packed bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Fills `out` with the packed bytes from `offset`.
    ///
    /// # Safety
    /// The range must lie within [`len`](Self::len), be readable, and not overlap `out`.
    #[inline]
    pub unsafe fn pack(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.pack_raw(offset, out.as_mut_ptr(), out.len()) }
    }

    /// Like [`pack`](Self::pack), into `len` bytes that need not be initialised.
    ///
    /// # Safety
    /// As for `pack`, and `out` must be writable for `len` bytes.
    #[inline]
    pub unsafe fn pack_raw(&self, offset: usize, out: *mut u8, len: usize) {
        debug_assert!(offset + len <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.layout {
                None => copy_raw(self.base.add(offset), out, len),
                Some(layout) => layout.transfer::<true>(self.base, offset, out, len),
            }
        }
    }

    /// Stores `data` as the packed bytes from `offset`.
    ///
    /// # Safety
    /// The range must lie within [`len`](Self::len), be writable, and not overlap `data`.
    #[inline]
    pub unsafe fn unpack(&self, offset: usize, data: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe { self.unpack_raw(offset, data.as_ptr(), data.len()) }
    }

    /// Like [`unpack`](Self::unpack), from the `len` bytes at `data`.
    ///
    /// # Safety
    /// As for `unpack`, and `data` must be readable for `len` bytes.
    #[inline]
    pub unsafe fn unpack_raw(&self, offset: usize, data: *const u8, len: usize) {
        debug_assert!(offset + len <= self.len);
        // SAFETY: the caller's promise; unpacking only reads from `data`.
        unsafe {
            match &self.layout {
                None => copy_raw(data, self.base.add(offset), len),
                Some(layout) => layout.transfer::<false>(self.base, offset, data.cast_mut(), len),
            }
        }
    }

    /// All the packed bytes.
    ///
    /// # Safety
    /// The memory must be readable.
    pub unsafe fn to_vec(&self) -> Vec<u8> {
        let mut packed = Vec::with_capacity(self.len);
        // SAFETY: the vector has room for `len` bytes, which packing initialises.
        unsafe {
            self.pack_raw(0, packed.as_mut_ptr(), self.len);
            packed.set_len(self.len);
        }
        packed
    }

    /// Copies as many bytes as both buffers have into `target`.
    ///
    /// # Safety
    /// This buffer must be readable and `target` writable. They may overlap only if both are
    /// contiguous or they are the same.
    #[inline(always)]
    pub unsafe fn copy_to(&self, target: &Buffer) {
        let len = self.len.min(target.len);
        // SAFETY: the caller's promise. Both words lie within the length, and are read first.
        unsafe {
            match (self.as_contiguous(), target.as_contiguous(), len) {
                (Some(from), Some(to), 8..=16) => {
                    let word = |base: *mut u8, at| base.add(at).cast::<MaybeUninit<u64>>();
                    let words = [0, len - 8].map(|at| word(from, at).read_unaligned());
                    word(to, 0).write_unaligned(words[0]);
                    word(to, len - 8).write_unaligned(words[1]);
                }
                _ => self.copy_any_to(target),
            }
        }
    }

    #[inline(never)]
    unsafe fn copy_any_to(&self, target: &Buffer) {
        let len = self.len.min(target.len);
        // SAFETY: the caller's promise, for a length within both buffers.
        unsafe {
            match (self.as_contiguous(), target.as_contiguous()) {
                (Some(from), Some(to)) if from.addr().abs_diff(to.addr()) >= len => {
                    copy_raw(from, to, len)
                }
                (Some(from), Some(to)) => ptr::copy(from, to, len),
                (Some(from), None) => target.unpack_raw(0, from, len),
                (None, Some(to)) => self.pack_raw(0, to, len),
                (None, None) => self.copy_staged(target, len),
            }
        }
    }

    unsafe fn copy_staged(&self, target: &Buffer, len: usize) {
        let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
        let stage = stage.as_mut_ptr().cast();
        for offset in (0..len).step_by(STAGE) {
            let step = STAGE.min(len - offset);
            // SAFETY: the step fits the stage, and the caller vouches for `len` bytes of each.
            unsafe {
                self.pack_raw(offset, stage, step);
                target.unpack_raw(offset, stage, step);
            }
        }
    }
}
