//! Moves frames over an open connection. A [`SendQueue`] sends them and a [`Receiver`] receives
//! them, and the [`Flusher`] sends what the module leaves behind.

mod flusher;
mod frame;
mod receiver;
mod send_queue;

pub(crate) use flusher::Flusher;
pub(crate) use frame::MAX_PAYLOAD;
#[cfg(fuzzing)]
pub use receiver::tests::fuzz_stream;
pub(crate) use receiver::{Receiver, Staging};
pub(crate) use send_queue::{Backlog, Channel, SendQueue};
