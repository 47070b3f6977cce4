//! This crate makes the connections of the socket transports, of `mpirun`'s daemons and of MPI
//! ports.
//!
//! A [`Dialler`] races a peer's addresses, and an [`Acceptor`] holds what a [`Listener`] has
//! accepted. Both keep a socket until its [`Handshake`] has shown who is at the other end:
//! `challenge` proves a shared secret, and `noise` also encrypts. Nothing here has a thread or an
//! event loop. The user polls, and in between waits for the sockets in its own way.

#![forbid(unsafe_code)]

mod accept;
#[cfg(feature = "hmac")]
pub mod challenge;
mod dial;
mod handshake;
mod interfaces;
#[cfg(feature = "noise")]
pub mod noise;
#[cfg(feature = "hmac")]
pub mod signature;
#[cfg(any(feature = "hmac", feature = "noise"))]
mod stream;

pub use accept::{Acceptor, Listener, is_out_of_descriptors};
pub use dial::Dialler;
pub use handshake::{Handshake, Interest, keepalive_socket, wait};
pub use interfaces::{HostAddress, host_addresses};
pub use socket2;
