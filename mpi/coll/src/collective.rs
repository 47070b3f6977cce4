//! The description of one collective call, which the caller makes and the modules match on.

use std::ops::Range;

use trunkline_datatype::Buffer;

use crate::{Blocks, Operands};

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank of the communicator, or of an intercommunicator's other group.
    Rank(u32),
    /// This process (`MPI_ROOT`).
    Here,
    /// Another process of this group of an intercommunicator (`MPI_PROC_NULL`).
    Beside,
}

impl From<u32> for Root {
    fn from(rank: u32) -> Self {
        Self::Rank(rank)
    }
}

impl Root {
    /// The root's rank in an intracommunicator, in which this process has the rank `own`.
    #[inline]
    pub(crate) fn or(self, own: usize) -> usize {
        match self {
            Self::Rank(rank) => rank as usize,
            Self::Here | Self::Beside => own,
        }
    }
}

/// A rank's edges, in the order of its blocks. A negative rank stands for `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default)]
pub struct Neighbors {
    /// The ranks that it receives from.
    pub sources: Vec<i32>,
    /// The ranks that it sends to.
    pub destinations: Vec<i32>,
    /// Whether the edges come in pairs, down and up each dimension of a grid.
    pub cartesian: bool,
}

/// A collective with its arguments. `None` stands for `MPI_IN_PLACE`.
///
/// The `v` and `w` calls are those with [`Blocks::Listed`]. Where a rank's blocks do not count,
/// give empty ones of the same form: `Blocks::bytes(null, 0)` or `Blocks::Listed(vec![])`.
#[derive(Clone, Debug)]
pub enum Collective {
    /// `MPI_Barrier`.
    Barrier,
    /// `MPI_Bcast`.
    Bcast(Buffer, Root),
    /// `MPI_Gather(v)`: the block to send, and those to receive.
    Gather(Option<Buffer>, Blocks, Root),
    /// `MPI_Scatter(v)`: the blocks to send, and the one to receive.
    Scatter(Blocks, Option<Buffer>, Root),
    /// `MPI_Allgather(v)`: the block to send, and those to receive.
    Allgather(Option<Buffer>, Blocks),
    /// `MPI_Alltoall(v,w)`: the blocks to send, and those to receive.
    Alltoall(Option<Blocks>, Blocks),
    /// `MPI_Reduce`.
    Reduce(Operands, Root),
    /// `MPI_Allreduce`.
    Allreduce(Operands),
    /// `MPI_Reduce_scatter_block`, with the count of each rank's share.
    ReduceScatterBlock(Operands, usize),
    /// `MPI_Reduce_scatter`, with the elements of each rank's share.
    ReduceScatter(Operands, Vec<Range<usize>>),
    /// `MPI_Scan`.
    Scan(Operands),
    /// `MPI_Exscan`.
    Exscan(Operands),
    /// `MPI_Neighbor_allgather(v)`: the block to send, and those to receive.
    NeighborAllgather(Neighbors, Buffer, Blocks),
    /// `MPI_Neighbor_alltoall(v,w)`: the blocks to send, and those to receive.
    NeighborAlltoall(Neighbors, Blocks, Blocks),
}

impl Collective {
    /// A reduce-scatter with shares of these `counts`, whose sum becomes the operands' count.
    pub fn reduce_scatter(mut operands: Operands, counts: &[usize]) -> Self {
        operands.count = 0;
        let share = |count: &usize| {
            operands.count += count;
            operands.count - count..operands.count
        };
        let shares = counts.iter().map(share).collect();
        Self::ReduceScatter(operands, shares)
    }

    /// Whether it reduces with a function of the program's.
    #[inline]
    pub fn calls_program(&self) -> bool {
        self.operands()
            .is_some_and(|all| !all.reducer.is_predefined())
    }

    #[inline]
    pub(crate) fn operands(&self) -> Option<&Operands> {
        match self {
            Self::Reduce(all, _)
            | Self::Allreduce(all)
            | Self::ReduceScatterBlock(all, _)
            | Self::ReduceScatter(all, _)
            | Self::Scan(all)
            | Self::Exscan(all) => Some(all),
            _ => None,
        }
    }

    /// Runs the commonest collectives at once, on an intracommunicator of one rank. Returns whether
    /// this was one of them.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    #[inline(always)]
    pub unsafe fn run_alone(&self) -> bool {
        match self {
            Self::Barrier | Self::Bcast(..) => {}
            Self::Reduce(all, _) | Self::Allreduce(all) => {
                all.reduction().copy(all.input, all.output)
            }
            _ => return false,
        }
        true
    }

    /// Whether every rank can tell that there is no data to move.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Bcast(data, _) => data.is_empty(),
            Self::Reduce(all, _)
            | Self::Allreduce(all)
            | Self::ReduceScatterBlock(all, _)
            | Self::ReduceScatter(all, _) => all.reduction().len() == 0,
            _ => false,
        }
    }

    /// The bytes that each of `size` ranks moves, as far as all of them can tell.
    pub(crate) fn len_known_to_all(&self, size: usize) -> usize {
        match self {
            Self::Bcast(data, _) => data.len(),
            Self::Allgather(_, all) | Self::Alltoall(_, all) => {
                all.uniform_len().unwrap_or(0) * size
            }
            _ => self.operands().map_or(0, |all| all.reduction().len()),
        }
    }

    /// The elements of the result that a reduce-scatter gives to `rank`.
    pub(crate) fn share(&self, rank: usize) -> Range<usize> {
        match self {
            Self::ReduceScatterBlock(_, count) => rank * count..(rank + 1) * count,
            Self::ReduceScatter(_, shares) => shares[rank].clone(),
            _ => 0..0,
        }
    }

    /// The block that an allgather or an all-to-all sends to the rank or edge `index`.
    pub(crate) fn outgoing(&self, index: usize) -> Buffer {
        match self {
            Self::Allgather(Some(own), _) | Self::NeighborAllgather(_, own, _) => own.clone(),
            Self::Alltoall(sent, received) => sent.as_ref().unwrap_or(received).get(index),
            Self::NeighborAlltoall(_, sent, _) => sent.get(index),
            _ => Buffer::empty(),
        }
    }
}
