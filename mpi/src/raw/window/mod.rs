//! One-sided communication, which Open MPI calls osc.
//!
//! `create` makes a [`Window`], which reaches each target in one of two ways. If the target's
//! memory is `mapped` here, an access is a load or a store, and the locks are in that memory
//! (`mapped_locks`). Otherwise the `origin` copies by RDMA where the transport offers it, or queues
//! operations (`op_queue`, `wire`) that the `target` executes as it makes progress. `access` has the
//! puts, gets and accumulates, and `epochs` the calls that synchronise them. In passive epochs, `rdma`
//! does without the target where an adapter allows it.

mod access;
mod attachments;
mod completion;
mod create;
mod epochs;
mod exposed;
mod inquiry;
mod layout;
mod lock_queue;
mod mapped;
mod mapped_locks;
mod memory;
mod numa;
mod op_queue;
mod origin;
mod rdma;
mod reduce;
mod segment;
mod shared_lock;
mod target;
mod update;
mod win;
mod wire;

pub use access::Target;
pub use segment::Segment;
pub use shared_lock::LockKind;
#[cfg(fuzzing)]
pub use target::fuzz_operations;
pub use win::{Flavor, Window};
