//! Where the ranks' parts lie in the memory that a window allocates.

use super::Segment;
use super::mapped_locks::Locks;
use super::memory::{Memory, PAGE};
use crate::raw::error::fail;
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

    /// The room that it needs for a shift to its alignment, since mappings are only page-aligned.
    pub fn slack(&self) -> usize {
        self.alignment.saturating_sub(PAGE)
    }
}

/// All ranks' parts in one memory, after their locks.
pub(super) struct Layout {
    parts: Vec<Part>,
    offsets: Vec<usize>,
    /// If the parts are contiguous, the one rank whose alignment counts: the first that has bytes.
    leader: Option<usize>,
    pub len: usize,
}

impl Layout {
    /// Parts are contiguous unless all may lie apart. Each run of them begins a page.
    pub fn agree(comm: &Comm, own: Part) -> Result<Self> {
        let words = [own.len, own.unit, own.alignment, own.apart.into()];
        let part = |[len, unit, alignment, apart]: [usize; 4]| Part {
            len,
            unit,
            alignment,
            apart: apart != 0,
        };
        let parts: Vec<_> = comm.allgather_value(words)?.into_iter().map(part).collect();
        let leader = (!parts.iter().all(|part| part.apart))
            .then(|| parts.iter().position(|part| part.len > 0).unwrap_or(0));

        let mut end = (comm.size() * size_of::<Locks>()).next_multiple_of(PAGE);
        let mut offsets = Vec::new();
        for part in &parts {
            let (offset, slack) = match leader {
                Some(_) => (end, 0),
                None => (end.next_multiple_of(PAGE), part.slack()),
            };
            offsets.push(offset);
            end = checked_len(offset, part.len.saturating_add(slack))?;
        }
        let len = checked_len(end, leader.map_or(0, |leader| parts[leader].slack()))?;
        Ok(Self {
            parts,
            offsets,
            leader,
            len,
        })
    }

    pub fn is_contiguous(&self) -> bool {
        self.leader.is_some()
    }

    /// Every rank's part in `memory`. Each is aligned where its owner has mapped it. Collective.
    pub fn place(&self, comm: &Comm, memory: &Memory) -> Result<Vec<Segment>> {
        let start = |rank: usize| memory.base() as usize + self.offsets[rank];
        let own = comm.rank() as usize;
        let shift = start(own).wrapping_neg() % self.parts[own].alignment;
        let shifts = match self.parts.iter().any(|part| part.slack() > 0) {
            true => comm.allgather_value(shift)?,
            false => vec![0; self.parts.len()],
        };
        let segment = |(rank, &Part { len, unit, .. })| {
            let base = start(rank) + shifts[self.leader.unwrap_or(rank)];
            Segment { base, len, unit }
        };
        Ok(self.parts.iter().enumerate().map(segment).collect())
    }
}

fn checked_len(start: usize, len: usize) -> Result<usize> {
    let end = start.saturating_add(len);
    if end > isize::MAX as usize {
        fail!(
            NoMem,
            "the window's parts together exceed the address space"
        );
    }
    Ok(end)
}
