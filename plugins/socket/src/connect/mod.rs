//! Makes connections, with the dialler, the acceptor and the handshake of `trunkline_net`. This
//! adds what is the transport's own: its sockets' options, its ports, its limits and its epoll
//! instance.

mod context;
mod dial;
mod listen;

pub(crate) use context::Context;
pub(crate) use dial::{Dial, Dialled, HANDSHAKE_TICK};
pub(crate) use listen::Listeners;
