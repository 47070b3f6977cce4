//! The PMI-1 server of one host, with Trunkline's extensions.
//!
//! The `server` answers each rank over its `connection`, from what it knows of the `world`. A
//! `query` goes to the node's store, and what needs the whole job becomes a report to the root.

mod connection;
mod listener;
mod monitor;
mod query;
mod server;
mod world;

pub use monitor::trimmed_totals;
pub use server::{PmiServer, StoreRequest};
