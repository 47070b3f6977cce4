//! The buffers of the collectives that have one block of data for each rank.

use trunkline_datatype::{Buffer, Datatype};
use trunkline_framework::Fault;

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
}

/// Copies a rank's own block, as a message to itself would.
#[inline]
pub(crate) fn copy(from: &Buffer, to: &Buffer) -> Result<(), Fault> {
    // SAFETY: both are buffers of the running collective (the crate's contract).
    unsafe { from.copy_to(to) };
    if from.len() > to.len() {
        return Err(Fault::Truncated);
    }
    Ok(())
}
