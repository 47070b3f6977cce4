//! Starts daemons on other hosts and talks to them.
//!
//! A node starts a daemon through an `agent`, with its own public key on the command line. The
//! daemon prints a `contact` line with its key and addresses, and needs the agent no more. The
//! starter introduces it to its parent, which under Slurm may be another node. The parent then
//! `connect`s to it, and their `oob` channel outlives any one connection.

mod agent;
mod children;
pub mod connect;
pub mod contact;
mod contact_file;
pub mod oob;

pub use agent::DAEMON_FLAG;
pub use children::Children;
pub use contact_file::redirect_output;
#[cfg(fuzzing)]
pub use oob::fuzz_link;
