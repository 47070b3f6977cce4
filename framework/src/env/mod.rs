//! The world outside a runtime: its launcher, its host, its parameters, the clock and the scheduler.
//!
//! A runtime reaches all of that through one [`Environment`]. A real process has the
//! [`ProcessEnvironment`], and a test supplies its own.

mod environment;
mod hardware;
mod launcher;
mod machine;
mod process;
mod services;

pub use environment::{Clock, Environment, Host};
pub use hardware::Resource;
pub(crate) use launcher::Launcher;
#[cfg(fuzzing)]
pub use machine::fuzz_cgroup_files;
pub(crate) use process::ProcessEnvironment;
pub(crate) use services::{Notices, PluginServices, exit_at_once};
