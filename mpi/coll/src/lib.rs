//! MPI's collective operations, as components that are chosen for each communicator.
//!
//! A communicator owns a [`Coll`]. The caller describes an operation as a [`Collective`] and gives
//! it to [`Call::run`], which returns a future. The blocking, non-blocking and persistent calls
//! differ only in who polls that future:
//!
//! ```no_run
//! # use {std::sync::Arc, trunkline_framework::{block_on, spawn}, trunkline_coll::*};
//! # unsafe fn demonstrate(coll: Arc<Coll>) -> Result {
//! block_on(coll.call().run(&Collective::Barrier))?;
//!
//! // The call's place in the order is fixed now, although the task runs later.
//! let id = coll.next_id();
//! spawn(async move { drop(coll.resume(id).run(&Collective::Barrier).await) });
//! # Ok(()) }
//! ```
//!
//! `component` has the trait that the components implement, and `select` lists and ranks them.
//! They are `base` (messages), `sm` (shared memory), `xhc` (many cores), `han` (many hosts) and
//! `inter` (two groups).
//!
//! # Safety
//! Every buffer given to a collective must stay valid, and be left alone, until its future ends.
//! The private modules rely on that promise wherever they touch a buffer. Arguments are not
//! checked here, and every call that has taken an id must be run to its end.

mod base;
mod blocks;
mod coll;
mod collective;
mod component;
mod han;
mod inter;
mod model;
mod observer;
mod reduction;
mod released;
mod scratch;
mod select;
mod sm;
mod state;
mod tree;
mod tuning;
mod turns;

pub use blocks::Blocks;
pub use coll::{Call, CallId, Coll};
pub use collective::{Collective, Neighbors, Root};
pub use component::Result;
pub use han::{minimum_by_messages, run_by_messages};
#[cfg(feature = "observed")]
pub use observer::{Access, OBSERVER};
pub use reduction::{Operands, Reduction};
pub use released::*;
pub use select::{declare_parameters, list_components};
