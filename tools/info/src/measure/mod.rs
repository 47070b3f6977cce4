//! Two-rank jobs that examine hosts and rails, for `--calibrate` and `--check-hosts`.
//!
//! `jobs` starts this program under `mpirun`, where `rank` takes stock of its `host` or runs what
//! `traffic` times.

mod host;
mod jobs;
mod rank;
mod traffic;

pub use host::{Host, Port};
pub use jobs::{Jobs, Pair};
#[cfg(test)]
pub use rank::End;
pub use rank::{Task, View, be_rank};
pub use traffic::{LARGEST, SMALLEST, Speed};
