//! The profile of `mpirun --report`: the program's calls by function, site and communicator.
//!
//! A binding asks [`enter`] whether to count a call, and if so holds a [`Call`] while it runs.
//! Every call is counted, and the timers of its waits tell how long it was idle. Reading the clock
//! takes as long as a short call, so where such calls are frequent only a sample is timed.

mod call;
mod callers;
mod lifecycle;
mod registry;
mod sampler;
mod thread;

pub use call::{Call, Depth, Outcome, Subject, enter, is_counted, leave};
pub(crate) use lifecycle::{start, stop};
pub use registry::Label;
pub(crate) use thread::Thread;
pub use trunkline_bootstrap::profile::Kind;
