//! The runtime under Trunkline's MPI: it loads transports, ranks them per peer, and matches and
//! moves messages.
//!
//! A message travels down `api`, `pml` (matching and protocols), `bml` (rails and failover) and
//! `loader` (the plugin's tables), and comes back up the same way; `progress` drives them all.
//! Everything is one per process, and its locks are nearly free until a second thread calls in.

mod api;
mod barrier;
mod bml;
pub mod dpm;
mod error;
mod inventory;
mod launcher;
mod loader;
mod local;
mod lock;
mod machine;
mod parameters;
mod pml;
mod progress;
mod released;
mod runtime;
pub mod watchdog;

pub use api::{
    ANY, Context, Message, Mode, Peer, PmlComm, RegisteredMemory, Request, SharedRegion, Subcontext,
};
pub use bml::{Rail, Route};
pub use error::Error;
pub use inventory::{ComponentEntry, Inventory, inventory};
pub use launcher::{abort, notice};
pub use local::RuntimeLocal;
pub use lock::{Guarded, is_threaded};
pub use parameters::{check_parameters, with_parameters};
pub use pml::{Fault, Status};
pub use progress::{
    about_to_sleep, block_on, block_on_as, flush, generation, note_activity, polled_always,
    progress, progress_for, spawn, spawn_woken, tick, tick_in_burst, wait_as, wait_at_most,
    wait_for,
};
pub use released::*;
pub use runtime::{Job, Options, finalize, init, job, leave, stop};
pub use trunkline_bootstrap::CpuMask;
pub use trunkline_plugin_sdk::Figures;
#[cfg(fuzzing)]
pub use {
    bml::fuzz_card, machine::fuzz_system_files, pml::simulation::junk::take_frames as fuzz_frames,
};
