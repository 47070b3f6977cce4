//! MPI's collective algorithms, each written once as a future.
//!
//! A communicator owns a [`Coll`]. [`Coll::call`] takes the next place in its sequence, and the
//! [`Call`]'s methods are the collectives:
//!
//! ```no_run
//! # use {std::sync::Arc, trunkline_framework::{block_on, spawn}, trunkline_coll::Coll};
//! # fn demonstrate(coll: Arc<Coll>) -> trunkline_coll::Result {
//! block_on(coll.call().barrier())?;
//!
//! // The place is fixed now, although the task runs later.
//! let ticket = coll.ticket();
//! // SAFETY: the task owns all that it uses.
//! unsafe { spawn(async move { drop(coll.resume(ticket).barrier().await) }) };
//! # Ok(()) }
//! ```
//!
//! `call` picks the way: `shared` (flags and buffers on one host), `hosts` (two levels),
//! `messages` (any transport) or `inter` (two groups).
//!
//! # Safety
//! Every buffer given to a collective must stay valid, and be left alone, until its future ends.
//! The private modules rely on that promise wherever they touch a buffer. Arguments are not
//! checked here, and every place that is taken must be run to its end.

mod blocks;
mod call;
mod hosts;
mod inter;
mod link;
mod messages;
mod reduction;
mod scratch;
mod sequence;
mod shared;
mod tree;
mod tuning;

pub use blocks::Blocks;
pub use call::{Call, Root};
pub use messages::Neighbors;
pub use reduction::Reduction;
pub use sequence::{Coll, Ticket};
pub use tuning::{declare_parameters, declare_parameters_in};

/// How a collective ends.
pub type Result<T = ()> = std::result::Result<T, trunkline_framework::Fault>;
