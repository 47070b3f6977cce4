//! A rank's side of the watchdog, by which `mpirun` shows what a job waits for and proves deadlocks.
//!
//! The layers above say what they are doing: [`enter`] names the MPI function, a [`CommRecord`]
//! describes a communicator, and a [`WaitReason`] a wait. A rank tells `mpirun` when it has stalled,
//! and answers with a snapshot of its waits and queues when `mpirun` asks.

mod call;
mod comm_record;
mod snapshot;
mod stacks;
mod threads;
mod waits;

pub use crate::pml::WaitReason;
pub use call::enter;
pub(crate) use call::{note_latest, note_own};
pub use comm_record::CommRecord;
pub(crate) use comm_record::CommRecords;
pub(crate) use snapshot::{take_snapshot, transfers_of};
pub(crate) use stacks::{waiting_threads, with_own_stack};
#[cfg(fuzzing)]
pub use threads::fuzz_task_files;
pub(crate) use threads::is_own_thread;
pub use trunkline_bootstrap::snapshot::{Entry, Kind};
pub(crate) use waits::Watchdog;
