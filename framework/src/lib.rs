//! The runtime under Trunkline's MPI: it loads transports, ranks them per peer, and matches and
//! moves messages.
//!
//! Call [`init`], make a [`PmlComm`], send and receive on it, and call [`finalize`]. All state
//! belongs to a [`Runtime`]. A process has one, on which these calls act; a test may make more.
//!
//! The modules are listed from the top down, and each uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `lifecycle`, `inventory`, [`dpm`] | Start-up and shutdown; listing components; joining other jobs |
//! | `api` | What the MPI layer calls |
//! | `progress` | Waiting by spinning, yielding and sleeping; the progress thread |
//! | `runtime`, `worker` | The owner of all state, and the part of it that one lock guards |
//! | [`profile`], `traffic` | The counters for reports: of calls, and of messages |
//! | [`watchdog`], `remote_jobs` | Snapshots of waits; processes of other jobs |
//! | `crash` | Having the stack of a rank that dies printed |
//! | `pml` | Matching and protocols, by ob1 or cm |
//! | `bml` | Ranking, striping and failover |
//! | `loader`, `group`, `proc`, `env` | Plugins; groups; the table of processes; the world outside |

mod api;
mod bml;
mod buffer_pool;
mod crash;
pub mod dpm;
mod env;
mod error;
mod frame;
mod group;
mod inventory;
mod lifecycle;
mod loader;
mod lock;
mod modex;
mod parameters;
mod peer_map;
mod pml;
mod proc;
pub mod profile;
mod progress;
mod released;
mod remote_jobs;
mod runtime;
#[cfg(any(test, fuzzing))]
mod simulation;
mod traffic;
pub mod watchdog;
mod worker;

pub use api::*;
pub use bml::{Rail, Route};
pub use env::{Clock, Environment, Host, Resource};
pub use error::Error;
pub use group::{Members, Placement, RankList, Run};
pub use inventory::{ComponentEntry, Descriptions, Inventory, described_inventory, inventory};
pub use lifecycle::{Options, finalize, init, leave, stop};
pub use lock::{Guarded, is_threaded};
pub use pml::{Fault, Status, may_have_faults};
pub use proc::Peer;
pub use progress::{
    WaitTimer, about_to_sleep, block_on, block_on_as, flush, has_progress_thread, note_activity,
    on_program_threads, polled_always, progress, progress_for, spawn, spawn_async, spawn_woken,
    tick, tick_in_burst, wait_as, wait_at_most, wait_for, yield_now,
};
pub use released::*;
pub use runtime::{Job, Runtime};
pub use trunkline_bootstrap::CpuMask;
pub use trunkline_plugin_sdk::Figures;
#[cfg(fuzzing)]
pub use {
    env::fuzz_cgroup_files, modex::fuzz_modex, simulation::junk::take_frames as fuzz_frames,
    watchdog::fuzz_task_files,
};
