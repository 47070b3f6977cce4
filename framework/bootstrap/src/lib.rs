//! This crate connects a rank to whatever launched it.
//!
//! [`Bootstrap::connect`] finds Trunkline's `mpirun`, any PMI-1 server (Hydra, Slurm) or a PMIx
//! server; without one the process is a job of one. Ranks then exchange one modex entry each, which
//! holds their addresses as opaque bytes, and meet in a fence before they end.
//!
//! ```
//! let mut launcher = trunkline_bootstrap::Bootstrap::connect()?;
//! launcher.publish(b"my addresses")?;
//! assert_eq!(launcher.modex_entry(launcher.rank())?, b"my addresses");
//! launcher.begin_fence()?;
//! while !launcher.poll_fence()? { /* make progress, or sleep on `fd()` */ }
//! launcher.finalize()?;
//! # Ok::<(), trunkline_bootstrap::Error>(())
//! ```

mod affinity;
mod bootstrap;
mod cpu_mask;
mod detect;
mod error;
mod identity;
pub mod limits;
mod liveness;
mod names;
mod pmi;
mod pmix;
mod private_mpirun;
mod process_mapping;
pub mod processes;
pub mod profile;
pub mod ranges;
mod released;
pub mod report_folder;
mod server;
pub mod snapshot;
mod spawn;
pub mod stacks;
pub mod stdio;
pub mod traffic;
pub mod wire;

pub use bootstrap::{Bootstrap, MAX_FULLY_EXPLAINED, abort_status, describe_abort, host_name};
pub use cpu_mask::CpuMask;
pub use detect::{
    ADDRESS_VARIABLE, F_SETSIG, LAUNCHER_VARIABLES, LIFELINE_VARIABLE, SOCKET_VARIABLE,
};
pub use error::{Error, MAX_MODEX_ENTRY, Result};
pub use identity::Identity;
pub use liveness::{Liveness, VERDICT, Verdict};
pub use names::{NameError, NameTable};
#[cfg(fuzzing)]
pub use pmi::fuzz_replies;
pub use private_mpirun::PRIVATE_MPIRUN_FLAG;
pub use process_mapping::ProcessMapping;
pub use released::*;
pub use server::{Place, Server};
pub use spawn::Spawn;
