//! Communicators with a topology.

use std::ops::Deref;

use super::Communicator;
use super::envelope::raw_rank;
use super::profile::{Kind, Profiled};
use crate::raw::{self, Cartesian, DistGraph, Edges, Result};

/// A communicator whose ranks form a grid of `N` dimensions, in row-major order.
///
/// ```
/// trunkline::run(|world| {
///     let grid = world.grid([0, 1], [true, false])?;
///     assert_eq!(grid.dims(), [world.size(), 1]);
///     assert_eq!(grid.shift(1, 1)?, (None, None));
///     Ok::<(), trunkline::Error>(())
/// })
/// .unwrap();
/// ```
#[derive(Clone)]
pub struct Grid<const N: usize> {
    communicator: Communicator,
    shape: Cartesian,
    coords: [usize; N],
}

impl Communicator {
    /// Arranges all ranks in a grid, choosing the dimensions that are zero. Collective.
    #[track_caller]
    pub fn grid<const N: usize>(&self, dims: [usize; N], periodic: [bool; N]) -> Result<Grid<N>> {
        let _call = Profiled::on_comm(&"MPI_Cart_create", &self.raw, Kind::Other, 0);
        let mut dims = dims.map(raw_rank);
        raw::dims_create(raw_rank(self.size()), &mut dims)?;
        let shape = Cartesian::new(&dims, &periodic)?;
        let coords = shape.coords(self.raw.rank())?;
        let raw = self
            .raw
            .cart_create(shape.clone())?
            .expect("the grid holds every rank");
        let coords = std::array::from_fn(|axis| coords[axis] as usize);
        Ok(Grid {
            communicator: self.child(raw),
            shape,
            coords,
        })
    }

    /// A communicator in which this rank has these neighbours. Collective.
    #[track_caller]
    pub fn with_neighbors(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Dist_graph_create_adjacent", &self.raw, Kind::Other, 0);
        let edges = |ranks: &[usize]| Edges {
            ranks: ranks.iter().copied().map(raw_rank).collect(),
            weights: None,
        };
        let graph = DistGraph {
            sources: edges(sources),
            destinations: edges(destinations),
        };
        Ok(self.child(self.raw.dist_graph_create_adjacent(graph)?))
    }
}

impl<const N: usize> Grid<N> {
    /// The number of ranks along each dimension.
    pub fn dims(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.shape.dims()[axis] as usize)
    }

    /// This rank's place.
    pub fn coords(&self) -> [usize; N] {
        self.coords
    }

    /// The rank at a place, which may lie outside the periodic dimensions.
    pub fn rank_at(&self, coords: [i32; N]) -> Result<usize> {
        Ok(self.shape.rank(&coords)? as usize)
    }

    /// The ranks `by` steps before and after this one along `axis`; `None` beyond an edge.
    pub fn shift(&self, axis: usize, by: i32) -> Result<(Option<usize>, Option<usize>)> {
        let (before, after) = self.shape.shift(self.raw.rank(), axis, by)?;
        Ok((before.try_into().ok(), after.try_into().ok()))
    }
}

impl<const N: usize> Deref for Grid<N> {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}
