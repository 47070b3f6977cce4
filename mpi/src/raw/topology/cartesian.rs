//! Grids, numbered in row-major order.

use crate::raw::error::fail;
use crate::raw::{PROC_NULL, Result};

/// The shape of a grid.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cartesian {
    dims: Vec<i32>,
    periods: Vec<bool>,
}

impl Cartesian {
    /// A grid with `dims` ranks along each dimension, which wraps around where `periods` says.
    pub fn new(dims: &[i32], periods: &[bool]) -> Result<Self> {
        let multiply = |size: i32, &dim| size.checked_mul(dim).filter(|_| dim > 0);
        if dims.iter().try_fold(1, multiply).is_none() {
            fail!(
                Dims,
                "the dimensions {dims:?} must be positive, with a product below 2^31"
            );
        }
        let (count, given) = (dims.len(), periods.len());
        if count != given {
            fail!(Dims, "there are {count} dimensions but {given} periods");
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
        self.check(rank)?;
        let along = |axis| self.coord(rank, axis);
        Ok((0..self.dims.len()).map(along).collect())
    }

    /// The rank at some coordinates, which may lie outside the periodic dimensions.
    pub fn rank(&self, coords: &[i32]) -> Result<i32> {
        let offset =
            |(axis, &at): (usize, &i32)| Some(self.wrap(axis, at.into())? * self.stride(axis));
        let is_complete = coords.len() == self.dims.len();
        match is_complete.then(|| coords.iter().enumerate().map(offset).sum()) {
            Some(Some(rank)) => Ok(rank),
            _ => fail!(
                Arg,
                "the coordinates {coords:?} lie outside the grid {:?}",
                self.dims
            ),
        }
    }

    /// The source and destination of `rank` when all shift `by` steps along `axis`.
    pub fn shift(&self, rank: i32, axis: usize, by: i32) -> Result<(i32, i32)> {
        self.check(rank)?;
        let count = self.dims.len();
        if axis >= count {
            fail!(Arg, "there is no dimension {axis} in a grid of {count}");
        }
        let (own, stride) = (self.coord(rank, axis), self.stride(axis));
        let step = |by: i64| match self.wrap(axis, i64::from(own) + by) {
            Some(other) => rank + (other - own) * stride,
            None => PROC_NULL,
        };
        Ok((step(-i64::from(by)), step(by.into())))
    }

    pub(in crate::raw) fn neighbors(&self, rank: i32) -> Result<Vec<i32>> {
        let pairs = (0..self.dims.len()).map(|axis| self.shift(rank, axis, 1).map(<[_; 2]>::from));
        Ok(pairs.collect::<Result<Vec<_>>>()?.into_flattened())
    }

    /// The slice through `rank` along the dimensions marked in `keep`, and its first rank.
    pub(in crate::raw) fn slice(&self, rank: i32, keep: &[bool]) -> Result<(Self, i32)> {
        let (count, given) = (self.dims.len(), keep.len());
        if count != given {
            fail!(Dims, "the grid has {count} dimensions, not {given}");
        }
        let mut origin = self.coords(rank)?;
        let mut slice = Cartesian::new(&[], &[])?;
        for axis in (0..keep.len()).filter(|&axis| keep[axis]) {
            origin[axis] = 0;
            slice.dims.push(self.dims[axis]);
            slice.periods.push(self.periods[axis]);
        }
        Ok((slice, self.rank(&origin)?))
    }

    #[inline]
    fn check(&self, rank: i32) -> Result<()> {
        if rank as usize >= self.size() {
            fail!(Rank, "there is no rank {rank} in a grid of {}", self.size());
        }
        Ok(())
    }

    fn coord(&self, rank: i32, axis: usize) -> i32 {
        rank / self.stride(axis) % self.dims[axis]
    }

    fn stride(&self, axis: usize) -> i32 {
        self.dims[axis + 1..].iter().product()
    }

    fn wrap(&self, axis: usize, at: i64) -> Option<i32> {
        let len = i64::from(self.dims[axis]);
        match (0..len).contains(&at) {
            true => Some(at as i32),
            false => self.periods[axis].then(|| at.rem_euclid(len) as i32),
        }
    }
}
