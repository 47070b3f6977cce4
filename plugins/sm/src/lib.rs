//! The shared-memory transport.
//!
//! Each process owns one nameless segment, into which its peers write frames. All peers share its
//! FIFO, and up to 15 busy ones each borrow a fast box, which is a ring with a single writer. Medium
//! payloads travel in bounce buffers, and large ones are copied once, between the processes' own
//! memory. A process that sleeps is woken through its doorbell, a datagram socket.
//!
//! `module` has the entries that the host calls, and `segment` the layout of the shared memory.

mod address;
mod attach;
mod bounce;
mod component;
mod doorbell;
mod fast_box;
mod fifo_lock;
mod memory;
mod module;
mod numa;
mod peers;
mod ptracer;
mod receiver;
mod ring;
mod segment;
mod sender;
mod single_copy;
mod sleep;
mod sync;

#[cfg(all(test, loom))]
mod models;

pub use component::SmComponent;

#[cfg(not(feature = "linked"))]
trunkline_plugin_sdk::export_plugin!(SmComponent);
