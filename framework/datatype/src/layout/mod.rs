//! A datatype compiled into nested copy loops. `piece` builds them, `copy` packs and unpacks with
//! them, and `runs` lists the contiguous runs for files and windows.

mod copy;
mod piece;
mod runs;

pub(crate) use piece::Piece;
pub use runs::{Run, Runs};

/// Where each byte of the packed stream lives, for any number of successive elements.
///
/// A layout has no cursor: every call names its offset in the stream, and finds it in time
/// logarithmic in the size of the type's description.
#[derive(Debug)]
pub struct Layout {
    element: Piece,
    extent: isize,
}

impl Layout {
    pub(crate) fn new(element: Piece, extent: isize) -> Self {
        Self { element, extent }
    }

    pub(crate) fn piece(&self) -> &Piece {
        &self.element
    }

    pub(crate) fn is_one_run(&self) -> bool {
        self.element.is_block()
    }

    /// Whether the whole stream is one run of bytes.
    pub fn is_contiguous(&self) -> bool {
        self.is_one_run() && (self.size() == 0 || self.extent == self.size() as isize)
    }

    /// The packed bytes of one element.
    pub fn size(&self) -> usize {
        self.element.size
    }

    /// The distance from one element to the next.
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// Copies between `len` bytes at `packed` and the stream, towards `packed` if `PACK`.
    ///
    /// # Safety
    /// Both sides must be valid, and must not overlap. `base` may be null if the type holds
    /// absolute addresses.
    pub(crate) unsafe fn transfer<const PACK: bool>(
        &self,
        base: *mut u8,
        offset: usize,
        packed: *mut u8,
        len: usize,
    ) {
        if len == 0 || self.size() == 0 {
            return;
        }
        // SAFETY: the caller vouches for both sides, and neither the range nor the element is empty.
        unsafe {
            if self.is_contiguous() {
                let memory = base
                    .wrapping_offset(self.element.offset)
                    .wrapping_add(offset);
                copy::block::<PACK>(memory, packed, len);
            } else {
                copy::repeated::<PACK>(&self.element, self.extent, base, offset, packed, len);
            }
        }
    }
}
