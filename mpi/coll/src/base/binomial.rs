//! The tree of the rooted collectives, and the distances of algorithms that double.

use std::ops::Range;

use super::comm::CollComm;
use crate::model::digits;

/// The powers of two below `limit`, ascending.
pub fn distances(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|level| 1 << level)
}

/// A rank's place in the k-nomial tree of a rooted collective. With the radix 2 it is binomial.
pub struct Knomial {
    /// How many ranks its subtree has: itself and the next ones up the ring.
    pub span: usize,
    pub parent: Option<usize>,
    radix: usize,
}

impl Knomial {
    pub fn new(comm: &CollComm, root: usize, radix: usize) -> Self {
        let (place, bits) = (comm.before(root), radix.ilog2());
        let reach = (place > 0).then(|| 1 << (place.trailing_zeros() / bits * bits));
        Self {
            span: (comm.size - place).min(reach.unwrap_or(comm.size)),
            parent: reach.map(|reach| comm.before(place & (reach * radix - 1))),
            radix,
        }
    }

    /// The subtree of each child, nearest first, as distances up the ring.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        digits(self.span, self.radix).flat_map(move |(distance, ranks)| {
            (1..ranks).map(move |child| child * distance..self.span.min((child + 1) * distance))
        })
    }
}
