//! Grids, numbered in row-major order.

use std::sync::Arc;

use super::Topology;
use crate::raw::error::fail;
use crate::raw::{Comm, PROC_NULL, Result};

/// The shape of a grid.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cartesian {
    dims: Vec<i32>,
    periods: Vec<bool>,
}

impl Cartesian {
    /// A grid with `dims` ranks along each dimension, which wraps around where `periods` says.
    pub fn new(dims: &[i32], periods: &[bool]) -> Result<Self> {
        let size = dims
            .iter()
            .try_fold(1i32, |size, &dim| size.checked_mul(dim).filter(|_| dim > 0));
        if size.is_none() {
            fail!(
                Dims,
                "the dimensions {dims:?} must be positive, with a product below 2^31"
            );
        }
        if dims.len() != periods.len() {
            fail!(
                Dims,
                "there are {} dimensions but {} periods",
                dims.len(),
                periods.len()
            );
        }
        Ok(Self {
            dims: dims.to_vec(),
            periods: periods.to_vec(),
        })
    }

    /// The ranks along each dimension.
    pub fn dims(&self) -> &[i32] {
        &self.dims
    }

    /// Whether each dimension wraps around.
    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.dims.iter().product::<i32>() as usize
    }

    /// The coordinates of a rank.
    pub fn coords(&self, rank: i32) -> Result<Vec<i32>> {
        if rank as usize >= self.size() {
            fail!(Rank, "there is no rank {rank} in a grid of {}", self.size());
        }
        let along = |axis| rank / self.stride(axis) % self.dims[axis];
        Ok((0..self.dims.len()).map(along).collect())
    }

    /// The rank at some coordinates, which may lie outside the periodic dimensions.
    pub fn rank(&self, coords: &[i32]) -> Result<i32> {
        let offset =
            |(axis, &at): (usize, &i32)| Some(self.wrap(axis, at.into())? * self.stride(axis));
        let complete = coords.len() == self.dims.len();
        match complete
            .then(|| coords.iter().enumerate().map(offset).sum())
            .flatten()
        {
            Some(rank) => Ok(rank),
            None => fail!(
                Arg,
                "the coordinates {coords:?} lie outside the grid {:?}",
                self.dims
            ),
        }
    }

    /// The source and destination of `rank` when all shift `by` steps along `axis`.
    pub fn shift(&self, rank: i32, axis: usize, by: i32) -> Result<(i32, i32)> {
        let Some(&own) = self.coords(rank)?.get(axis) else {
            fail!(
                Arg,
                "there is no dimension {axis} in a grid of {}",
                self.dims.len()
            );
        };
        let step = |by: i64| match self.wrap(axis, i64::from(own) + by) {
            Some(other) => rank + (other - own) * self.stride(axis),
            None => PROC_NULL,
        };
        Ok((step(-i64::from(by)), step(by.into())))
    }

    pub(super) fn neighbors(&self, rank: i32) -> Result<Vec<i32>> {
        let pairs = (0..self.dims.len()).map(|axis| self.shift(rank, axis, 1).map(<[_; 2]>::from));
        Ok(pairs.collect::<Result<Vec<_>>>()?.into_flattened())
    }

    fn stride(&self, axis: usize) -> i32 {
        self.dims[axis + 1..].iter().product()
    }

    fn wrap(&self, axis: usize, at: i64) -> Option<i32> {
        let wrapped = at.rem_euclid(self.dims[axis].into());
        (self.periods[axis] || wrapped == at).then_some(wrapped as i32)
    }
}

impl Comm {
    /// A communicator with a grid. Ranks beyond its size get none.
    pub fn cart_create(&self, grid: Cartesian) -> Result<Option<Arc<Self>>> {
        let color = self.map_onto(grid.size())?.map(|_| 0);
        self.divide(color, 0, Some(Topology::Cartesian(grid)))
    }

    /// The slice of the grid through this rank, along the dimensions marked in `keep`.
    pub fn cart_sub(&self, keep: &[bool]) -> Result<Arc<Self>> {
        let grid = self.cartesian()?;
        if keep.len() != grid.dims.len() {
            fail!(
                Dims,
                "the grid has {} dimensions, not {}",
                grid.dims.len(),
                keep.len()
            );
        }
        let mut origin = grid.coords(self.rank())?;
        let mut slice = Cartesian::new(&[], &[])?;
        for axis in (0..keep.len()).filter(|&axis| keep[axis]) {
            origin[axis] = 0;
            slice.dims.push(grid.dims[axis]);
            slice.periods.push(grid.periods[axis]);
        }
        self.with_topology(grid.rank(&origin)? as u64, Topology::Cartesian(slice))
    }

    pub(super) fn with_topology(&self, color: u64, topology: Topology) -> Result<Arc<Self>> {
        let comm = self.divide(Some(color), 0, Some(topology))?;
        Ok(comm.expect("a rank of an intracommunicator that gives a colour gets a part"))
    }
}
