//! The shared-memory transport.
//!
//! Each process owns one nameless segment, into which its peers write: an inbox that all share, and
//! a few rings that busy peers have to themselves. Large messages are copied between the processes'
//! own buffers by both at once.

// The model checker builds only the lock-free parts.
#![cfg_attr(loom, allow(dead_code))]

mod ring;
mod sleep;
mod sync;

#[cfg(all(test, loom))]
mod models;

#[cfg(not(loom))]
mod address;
#[cfg(not(loom))]
mod attach;
#[cfg(not(loom))]
mod component;
#[cfg(not(loom))]
mod doorbell;
#[cfg(not(loom))]
mod guests;
#[cfg(not(loom))]
mod inlet;
#[cfg(not(loom))]
mod memory;
#[cfg(not(loom))]
mod module;
#[cfg(not(loom))]
mod outlet;
#[cfg(not(loom))]
mod ptracer;
#[cfg(not(loom))]
mod regions;
#[cfg(not(loom))]
mod segment;
#[cfg(not(loom))]
mod shuttle;
#[cfg(not(loom))]
mod single_copy;

#[cfg(not(loom))]
pub use component::SmComponent;

#[cfg(all(not(feature = "linked"), not(loom)))]
trunkline_plugin_sdk::export_plugin!(SmComponent);
