//! The PMI-1 server of one host, with Trunkline's extensions.
//!
//! The `server` answers each rank over its `connection`, from the world's key-value `store`. What
//! needs the whole job becomes a report to the root.

mod connection;
mod listener;
mod monitor;
mod server;
mod store;

pub use server::PmiServer;
