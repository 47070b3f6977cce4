//! What the MPI layer calls.

mod comm;
mod memory;
mod peer;
mod request;

pub use comm::{ANY, Context, Mode, PmlComm, Subcontext};
pub use memory::{RegisteredMemory, SharedRegion};
pub use peer::Peer;
pub use request::{Message, Request};
