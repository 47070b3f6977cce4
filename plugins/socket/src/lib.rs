//! This crate is the transport over stream sockets that the tcp and sctp plugins share.
//!
//! A [`SocketComponent`] offers a module per network interface. `route` pairs it with one module
//! of each peer, `connect` makes and authenticates their one connection, `stream` moves frames
//! over it, and `module` ties these to the plugin interface.

#![deny(unsafe_code)]

mod address;
mod component;
mod connect;
mod descriptors;
mod interface;
mod module;
mod poller;
#[allow(unsafe_code)]
mod protocol;
mod route;
mod settings;
#[allow(unsafe_code)]
mod stream;

pub use component::SocketComponent;
pub use protocol::{Path, Protocol, set_option};
pub use socket2;
#[cfg(fuzzing)]
pub use {address::fuzz_address, stream::fuzz_stream};
