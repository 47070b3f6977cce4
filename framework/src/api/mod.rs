//! What the MPI layer calls.

mod memory;
mod peer;
mod request;
mod team;

pub use memory::{Exposure, SharedRegion};
pub use peer::Peer;
pub use request::{Message, Request};
pub use team::{ANY, Context, Lane, Mode, Team};
