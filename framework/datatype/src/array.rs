//! Subarrays and distributed arrays.

use serde::{Deserialize, Serialize};

use crate::typemap::TypeMap;
use crate::{Error, Result};

/// Which dimension of an array varies fastest in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a subarray.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// The length of the whole array.
    pub size: usize,
    /// The length of the subarray.
    pub subsize: usize,
    /// Where the subarray starts.
    pub start: usize,
}

/// How one dimension of an array is dealt to processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distribution {
    /// One block each.
    Block,
    /// Blocks in turn.
    Cyclic,
    /// Not at all.
    None,
}

/// One dimension of a distributed array.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The length of the whole array.
    pub size: usize,
    /// How it is dealt.
    pub distribution: Distribution,
    /// The length of a block, or `None` for the default.
    pub block: Option<usize>,
    /// The length of the process grid.
    pub processes: usize,
}

/// Wraps `element` in each dimension, fastest first. `select` gives the length of a dimension and
/// the part of it that belongs to the type.
fn nest(
    mut element: TypeMap,
    dimensions: usize,
    order: Order,
    select: impl Fn(usize, &TypeMap) -> Result<(usize, TypeMap)>,
) -> Result<TypeMap> {
    if dimensions == 0 {
        return Err(Error::Argument(
            "an array type needs at least one dimension".into(),
        ));
    }
    for step in 0..dimensions {
        let dimension = match order {
            Order::C => dimensions - 1 - step,
            Order::Fortran => step,
        };
        let (size, selected) = select(dimension, &element)?;
        element = selected.resized(0, element.extents(size as i128)?)?;
    }
    Ok(element)
}

pub(crate) fn subarray(element: TypeMap, slices: &[Slice], order: Order) -> Result<TypeMap> {
    nest(element, slices.len(), order, |dimension, row| {
        let Slice {
            size,
            subsize,
            start,
        } = slices[dimension];
        if subsize > size || start > size - subsize {
            return Err(Error::Argument(format!(
                "dimension {dimension}: {subsize} elements from {start} do not fit a size of {size}"
            )));
        }
        Ok((size, row.block(row.extents(start as i128)?, subsize)?))
    })
}

pub(crate) fn darray(
    element: TypeMap,
    rank: usize,
    partitions: &[Partition],
    order: Order,
) -> Result<TypeMap> {
    let grid = |from: usize| {
        let lengths = partitions[from..]
            .iter()
            .map(|partition| partition.processes);
        lengths.fold(1, usize::saturating_mul)
    };
    if rank >= grid(0) {
        let processes = grid(0);
        return Err(Error::Argument(format!(
            "rank {rank} is outside a grid of {processes} processes"
        )));
    }
    nest(element, partitions.len(), order, |dimension, row| {
        let partition = partitions[dimension];
        // The process grid is row-major whatever the array's order.
        let coordinate = rank / grid(dimension + 1) % partition.processes;
        Ok((partition.size, partition.share(coordinate, row)?))
    })
}

impl Partition {
    /// The rows that the process at `coordinate` holds.
    fn share(&self, coordinate: usize, row: &TypeMap) -> Result<TypeMap> {
        let Self {
            size, processes, ..
        } = *self;
        let block = match self.distribution {
            Distribution::None => return row.block(0, size),
            Distribution::Block => self.block.unwrap_or(size.div_ceil(processes).max(1)),
            Distribution::Cyclic => self.block.unwrap_or(1),
        };
        let period = block.saturating_mul(processes);
        if block == 0 || (self.distribution == Distribution::Block && period < size) {
            return Err(Error::Argument(format!(
                "blocks of {block} on {processes} processes do not cover {size} elements"
            )));
        }
        let first = coordinate.saturating_mul(block).min(size);
        let (rounds, rest) = ((size - first) / period, (size - first) % period);
        let at = |index: usize| row.extents(index as i128);
        let whole = row.block(0, block.min(size))?;
        TypeMap::join([
            whole.strided(at(first)?, rounds, at(period.min(size))?),
            row.block(at(size - rest)?, rest.min(block)),
        ])
    }
}
