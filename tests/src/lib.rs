//! The harness for whole-job tests: an installed prefix, compiled programs, jobs with deadlines
//! and outside suites. Every function panics, with the evidence, when it cannot do its work.
//!
//! ```no_run
//! use trunkline_tests::Job;
//!
//! let outcome = Job::compiled("hello.c").ranks(3).mca("btl", "self,sm").run();
//! assert_eq!(outcome.success().stdout.lines().count(), 3);
//! ```
//!
//! | Variable | Effect |
//! |---|---|
//! | `TRUNKLINE_TEST_PREFIX` | Test this prefix instead of installing one under `target/` |
//! | `TRUNKLINE_PEERS` | A folder that already holds outside suites; see [`suites`] |
//! | `TRUNKLINE_WHOLE_SUITES` | Run all of mpi4py's suite, and everything on each provider of libfabric, as `cargo xtask suites` does |
//! | `CI` | A missing tool fails its test |

mod cargo;
mod collectives;
mod fabric;
mod guest;
pub mod hosts;
mod imb;
mod job;
mod plugin;
mod point_to_point;
mod prefix;
mod process;
mod programs;
mod release;
mod repository;
pub mod suites;
mod symbols;
mod workspace;

pub use cargo::{Cargo, write_manifest, xtask};
pub use collectives::check_collectives;
pub use fabric::Fabric;
pub use guest::{Guest, quoted};
pub use imb::{check_imb, check_imb_program};
pub use job::Job;
pub use nix::sys::signal::Signal;
pub use plugin::Plugin;
pub use point_to_point::check_point_to_point;
pub use prefix::{copy_prefix, is_optimised, isolated, prefix, tool};
pub use process::{
    DEADLINE, Outcome, Running, await_text, have, is_available, run, run_within, wait_until,
};
pub use programs::{compile, compile_under, compile_with, program_source};
pub use release::release;
pub use repository::Repository;
pub use symbols::{Symbol, symbols};
pub use workspace::{lock, root, scratch, setting, target};

/// The values of `btl` under which everything must work on one host.
pub const TRANSPORTS: [&str; 2] = ["self,sm", "self,tcp"];

/// Defines a test for each line of `name: call;`.
#[macro_export]
macro_rules! tests {
    ($($name:ident: $call:expr;)*) => {
        $(#[test] fn $name() { $call; })*
    };
}
