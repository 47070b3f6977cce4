//! Where a rank's part lies in the memory that a window shares among several.

use trunkline_datatype::Op;

use super::memory::PAGE;
use super::reduce::reduce;
use crate::raw::Collective::{Allreduce, Scan};
use crate::raw::{Comm, Info, Result};

pub(super) const ALIGNMENT: &str = "mpi_minimum_memory_alignment";
pub(super) const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

/// What a rank asks of its part.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub len: usize,
    pub unit: usize,
    /// A power of two.
    pub alignment: usize,
    /// Whether it need not follow the previous rank's.
    pub apart: bool,
}

impl Part {
    /// Hints that make no sense are ignored.
    pub fn new(len: usize, unit: usize, info: &Info) -> Self {
        let alignment = info.get(ALIGNMENT).and_then(|text| text.parse().ok());
        let alignment = alignment.filter(|it: &usize| it.is_power_of_two());
        Self {
            len,
            unit,
            alignment: alignment.unwrap_or(1),
            apart: info.get(NONCONTIGUOUS) == Some("true"),
        }
    }

    /// Its length, and the room for a shift to its alignment, since mappings are only page-aligned.
    pub fn room(&self) -> usize {
        self.len.saturating_add(self.alignment.saturating_sub(PAGE))
    }
}

/// One rank's view of all ranks' parts.
pub(super) struct Layout {
    pub own: Part,
    /// Of its own part, before any shift to an alignment.
    pub offset: usize,
    /// The room for all parts.
    pub len: usize,
    /// Otherwise each part has pages of its own.
    pub is_contiguous: bool,
}

impl Layout {
    /// Parts are contiguous unless all may lie apart. `None` if they exceed the address space.
    /// Collective.
    pub fn agree(comm: &Comm, own: Part) -> Result<Option<Self>> {
        // No sum can overflow then.
        let limit = isize::MAX as usize / 2 / comm.size();
        let room = own.room().min(limit);
        let pages = room.next_multiple_of(PAGE);
        let words = [room, pages, (!own.apart).into(), (room == limit).into()];
        let [rooms, all_pages, joined, excessive] = reduce(comm, Allreduce, &Op::SUM, words)?;
        if excessive > 0 {
            return Ok(None);
        }
        let is_contiguous = joined > 0;
        let (step, len) = match is_contiguous {
            true => (own.len, rooms),
            false => (pages, all_pages),
        };
        let [end] = reduce(comm, Scan, &Op::SUM, [step])?;
        Ok(Some(Self {
            own,
            offset: end - step,
            len,
            is_contiguous,
        }))
    }
}
