//! Daemons on other hosts.
//!
//! A parent starts a daemon through an `agent` (ssh or a scheduler's), with its own public key on the command
//! line. The daemon prints a `greeting` with its key and addresses, and needs the agent no more:
//! the parent `dial`s it, and their `link` outlives any one `secure` connection.

mod agent;
mod children;
mod connect;
mod daemon;
mod greeting;
mod greeting_file;
mod link;

pub use children::Children;
pub use daemon::serve;
pub use greeting::own_addresses;
pub use greeting_file::redirect_output;
#[cfg(fuzzing)]
pub use link::fuzz_link;

/// The first argument of a daemon. The second is its parent's public key.
pub const DAEMON_FLAG: &str = "--daemon";
