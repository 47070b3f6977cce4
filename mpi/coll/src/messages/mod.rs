//! Algorithms that need only point-to-point messages, as methods of `Link`.

mod alltoall;
mod broadcast;
mod gather;
mod neighbors;
mod reduce;
mod scan;

pub use neighbors::Neighbors;

/// The powers of two below `limit`, ascending.
fn distances(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|level| 1 << level)
}

/// A rank's place in the binomial tree of a rooted collective.
struct Binomial {
    /// How many ranks its subtree has: itself and the next ones up the ring.
    span: usize,
    parent: Option<usize>,
}

impl Binomial {
    fn new(link: &crate::link::Link, root: usize) -> Self {
        let place = link.before(root);
        if place == 0 {
            return Self {
                span: link.size,
                parent: None,
            };
        }
        let reach = 1 << place.trailing_zeros();
        Self {
            span: (link.size - place).min(reach),
            parent: Some(link.before(reach)),
        }
    }

    /// The subtree of each child, nearest first, as distances up the ring.
    fn children(&self) -> impl DoubleEndedIterator<Item = std::ops::Range<usize>> {
        distances(self.span).map(|distance| distance..self.span.min(2 * distance))
    }
}
