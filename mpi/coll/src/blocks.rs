//! The buffers of the collectives that have one block of data for each rank.

use std::ops::Range;

use trunkline_datatype::{Buffer, Datatype};
use trunkline_framework::{Fault, Run};

use crate::observer::{Access, address_of, observe};
use crate::scratch::bytes;

/// The blocks of a gather, scatter or all-to-all, indexed by rank.
#[derive(Clone, Debug)]
pub enum Blocks {
    /// Equal blocks, one after the other. Every rank of the call must use this form, or none.
    Uniform {
        /// The address of the first block.
        base: *mut u8,
        /// The elements in each block.
        count: usize,
        /// The type of the elements.
        datatype: Datatype,
    },
    /// Blocks of any size, place and type, as the `v` and `w` calls have.
    Listed(Vec<Buffer>),
}

// SAFETY: blocks are only addresses; every access to the memory is behind an unsafe call.
unsafe impl Send for Blocks {}
// SAFETY: as for `Send`.
unsafe impl Sync for Blocks {}

impl Blocks {
    /// Blocks of `count` elements each.
    #[inline]
    pub fn uniform(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        let datatype = datatype.clone();
        Self::Uniform {
            base,
            count,
            datatype,
        }
    }

    /// Blocks of `len` bytes each.
    #[inline]
    pub fn bytes(base: *mut u8, len: usize) -> Self {
        Self::uniform(base, len, &Datatype::BYTE)
    }

    /// The block of rank `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Buffer {
        match self {
            Self::Uniform {
                base,
                count,
                datatype,
            } => {
                let offset = ((index * count) as isize).wrapping_mul(datatype.extent());
                Buffer::typed(base.wrapping_offset(offset), *count, datatype)
            }
            Self::Listed(buffers) => buffers[index].clone(),
        }
    }

    /// The packed size of the block of rank `index`.
    #[inline]
    pub(crate) fn len_of(&self, index: usize) -> usize {
        match self {
            Self::Uniform {
                count, datatype, ..
            } => count * datatype.size(),
            Self::Listed(buffers) => buffers[index].len(),
        }
    }

    /// The packed size of every block, if they are uniform.
    #[inline]
    pub(crate) fn uniform_len(&self) -> Option<usize> {
        matches!(self, Self::Uniform { .. }).then(|| self.len_of(0))
    }

    /// The packed size of the blocks of `ranks`.
    pub(crate) fn total_len(&self, ranks: impl Iterator<Item = Run>) -> usize {
        let len = |run: Run| match self.uniform_len() {
            Some(len) => len * run.len as usize,
            None => run.ranks().map(|rank| self.len_of(rank as usize)).sum(),
        };
        ranks.map(len).sum()
    }

    /// Shows `visit` the blocks of `ranks` in order. Those that follow each other in memory come as one.
    fn visit(&self, ranks: impl Iterator<Item = Run>, mut visit: impl FnMut(Buffer)) {
        let mut held = Buffer::empty();
        let mut add = |next: Buffer| match (held.as_contiguous(), next.as_contiguous()) {
            _ if next.is_empty() => {}
            (Some(first), Some(second)) if first.wrapping_add(held.len()) == second => {
                held = Buffer::contiguous(first, held.len() + next.len());
            }
            _ if held.is_empty() => held = next,
            _ => visit(std::mem::replace(&mut held, next)),
        };
        for run in ranks {
            match self {
                Self::Uniform {
                    base,
                    count,
                    datatype,
                } if run.stride == 1 => {
                    let offset = (run.first as usize * count) as isize;
                    let first = base.wrapping_offset(offset.wrapping_mul(datatype.extent()));
                    add(Buffer::typed(first, count * run.len as usize, datatype));
                }
                _ => run.ranks().for_each(|rank| add(self.get(rank as usize))),
            }
        }
        visit(held);
    }

    /// The address of the blocks of `ranks`, if they are their own packed form.
    pub(crate) fn as_packed(&self, ranks: impl Iterator<Item = Run>) -> Option<*mut u8> {
        let (mut pieces, mut base) = (0, None);
        self.visit(ranks, |piece| {
            (pieces, base) = (pieces + 1, piece.as_contiguous())
        });
        base.filter(|_| pieces == 1)
    }

    /// Packs the blocks of `ranks` at `to`, which has room for them. Returns where they end.
    pub(crate) fn pack(&self, ranks: impl Iterator<Item = Run>, mut to: *mut u8) -> *mut u8 {
        self.visit(ranks, |piece| {
            copy_fitting(&piece, &bytes(to, 0..piece.len()));
            to = to.wrapping_add(piece.len());
        });
        to
    }

    /// The inverse of [`pack`](Self::pack).
    pub(crate) fn unpack(&self, ranks: impl Iterator<Item = Run>, mut from: *mut u8) {
        self.visit(ranks, |piece| {
            copy_fitting(&bytes(from, 0..piece.len()), &piece);
            from = from.wrapping_add(piece.len());
        });
    }
}

/// Copies a rank's own block, as a message to itself would.
#[inline]
pub(crate) fn copy(from: &Buffer, to: &Buffer) -> Result<(), Fault> {
    copy_fitting(from, to);
    if from.len() > to.len() {
        return Err(Fault::Truncated);
    }
    Ok(())
}

/// Copies as much as fits.
#[inline(always)]
pub(crate) fn copy_fitting(from: &Buffer, to: &Buffer) {
    observe(|| Access::Copy(address_of(from), address_of(to), from.len().min(to.len())));
    // SAFETY: both are buffers of the running collective (the crate's contract), or memory that it
    // has reserved or claimed.
    unsafe { from.copy_to(to) };
}

/// The first `size` ranks.
pub(crate) fn everybody(size: usize) -> impl Iterator<Item = Run> + Clone {
    std::iter::once(Run::from(0..size as u32))
}

/// What two ranges have in common.
pub(crate) fn overlap(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

/// `0..len` in ranges of at most `step`.
#[inline]
pub(crate) fn ranges(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let from =
        move |start: usize| (start < len).then(|| start..len.min(start.saturating_add(step)));
    std::iter::successors(from(0), move |range| from(range.end))
}
