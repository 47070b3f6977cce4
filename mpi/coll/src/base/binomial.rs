//! The binomial tree of the rooted collectives, and the distances of algorithms that double.

use super::comm::CollComm;

/// The powers of two below `limit`, ascending.
pub fn distances(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|level| 1 << level)
}

/// A rank's place in the binomial tree of a rooted collective.
pub struct Binomial {
    /// How many ranks its subtree has: itself and the next ones up the ring.
    pub span: usize,
    pub parent: Option<usize>,
}

impl Binomial {
    pub fn new(comm: &CollComm, root: usize) -> Self {
        let place = comm.before(root);
        let reach = (place > 0).then(|| 1 << place.trailing_zeros());
        Self {
            span: (comm.size - place).min(reach.unwrap_or(comm.size)),
            parent: reach.map(|reach| comm.before(reach)),
        }
    }

    /// The subtree of each child, nearest first, as distances up the ring.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = std::ops::Range<usize>> {
        distances(self.span).map(|distance| distance..self.span.min(2 * distance))
    }
}
