//! The shared-memory transport.
//!
//! Each process owns one nameless segment, into which its peers write frames. All peers share its
//! FIFO, and up to 16 busy ones each get a fast box, which is a ring with a single writer. Medium
//! payloads travel in bounce buffers, and large ones are copied once, between the processes' own
//! memory. A process that sleeps is woken through its doorbell, a datagram socket.
//!
//! `module` has the entries that the host calls, and `segment` the layout of the shared memory.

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
mod bounce;
#[cfg(not(loom))]
mod component;
#[cfg(not(loom))]
mod doorbell;
#[cfg(not(loom))]
mod fifo_lock;
#[cfg(not(loom))]
mod memory;
#[cfg(not(loom))]
mod module;
#[cfg(not(loom))]
mod peers;
#[cfg(not(loom))]
mod ptracer;
#[cfg(not(loom))]
mod receiver;
#[cfg(not(loom))]
mod segment;
#[cfg(not(loom))]
mod sender;
#[cfg(not(loom))]
mod single_copy;

#[cfg(not(loom))]
pub use component::SmComponent;

#[cfg(all(not(feature = "linked"), not(loom)))]
trunkline_plugin_sdk::export_plugin!(SmComponent);
