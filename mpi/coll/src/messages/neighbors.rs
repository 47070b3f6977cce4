//! Exchanges along the edges of a topology.

use trunkline_datatype::Buffer;

use crate::link::{Flight, Link};
use crate::{Blocks, Result};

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

impl Link<'_> {
    pub async fn exchange_with(
        &self,
        neighbors: &Neighbors,
        outgoing: impl Fn(usize) -> Buffer,
        incoming: &Blocks,
    ) -> Result {
        let mut flight = Flight::new(*self);
        for edge in 0..neighbors.sources.len() {
            // What is sent down arrives from above, which matters if one rank is on both sides.
            let edge = edge ^ usize::from(neighbors.cartesian);
            if let Ok(source) = usize::try_from(neighbors.sources[edge]) {
                flight.add(self.start_receive_block(source, &incoming.get(edge)));
            }
        }
        for (edge, &destination) in neighbors.destinations.iter().enumerate() {
            if let Ok(destination) = usize::try_from(destination) {
                flight.add(self.start_send_block(destination, &outgoing(edge)));
            }
        }
        flight.land().await
    }
}
