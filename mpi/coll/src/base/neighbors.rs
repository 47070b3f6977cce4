//! Exchanges along the edges of a topology.

use trunkline_datatype::Buffer;

use super::comm::{CollComm, RequestSet};
use crate::{Blocks, Neighbors, Result};

impl CollComm<'_> {
    pub async fn neighbor_alltoall(
        &self,
        neighbors: &Neighbors,
        outgoing: impl Fn(usize) -> Buffer,
        incoming: &Blocks,
    ) -> Result {
        let mut requests = RequestSet::new(self);
        for edge in 0..neighbors.sources.len() {
            // What is sent down arrives from above, which matters if one rank is on both sides.
            let edge = edge ^ usize::from(neighbors.cartesian);
            if let Ok(source) = usize::try_from(neighbors.sources[edge]) {
                requests.add(self.start_receive_block(source, &incoming.get(edge)));
            }
        }
        for (edge, &destination) in neighbors.destinations.iter().enumerate() {
            if let Ok(destination) = usize::try_from(destination) {
                requests.add(self.start_send_block(destination, &outgoing(edge)));
            }
        }
        requests.wait_all().await
    }
}
