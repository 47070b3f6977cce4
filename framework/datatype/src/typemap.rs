//! The three operations from which every constructor is made: repeat, join and resize.

use crate::Result;
use crate::bounds::{Bounds, narrow};
use crate::layout::Piece;

/// A type under construction.
#[derive(Clone)]
pub(crate) struct TypeMap {
    pub bounds: Bounds,
    pub piece: Piece,
}

impl TypeMap {
    /// `count` extents, in bytes.
    pub fn extents(&self, count: i128) -> Result<isize> {
        narrow(narrow(count)? as i128 * self.bounds.extent() as i128)
    }

    /// `count` copies, the first at `offset` and each `stride` after the one before.
    pub fn strided(&self, offset: isize, count: usize, stride: isize) -> Result<Self> {
        Ok(Self {
            bounds: self.bounds.repeated(offset, count, stride)?,
            piece: self.piece.repeated(offset, count, stride),
        })
    }

    /// `count` successive elements from `offset`.
    pub fn block(&self, offset: isize, count: usize) -> Result<Self> {
        self.strided(offset, count, self.bounds.extent())
    }

    /// All of `maps`, in order.
    pub fn join(maps: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let maps = maps.into_iter();
        let (mut bounds, mut pieces) = (Bounds::EMPTY, Vec::with_capacity(maps.size_hint().0));
        for map in maps {
            let map = map?;
            bounds = bounds.joined(map.bounds)?;
            pieces.push(map.piece);
        }
        Ok(Self {
            bounds,
            piece: Piece::list(pieces),
        })
    }

    pub fn resized(mut self, lower: isize, extent: isize) -> Result<Self> {
        self.bounds = self.bounds.resized(lower, extent)?;
        Ok(self)
    }
}
