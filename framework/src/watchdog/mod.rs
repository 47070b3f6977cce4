//! What the layers above say about themselves, so that `mpirun` can show what a rank waits for and
//! where its traffic goes.

mod call;
mod label;
mod subject;
pub(crate) mod threads;
pub(crate) mod traffic;

pub use call::enter;
pub(crate) use call::{latest_call, own_call};
pub use label::CommRecord;
pub(crate) use label::{histories, label_of};
pub(crate) use subject::Topic;
pub use subject::WaitReason;
#[cfg(fuzzing)]
pub(crate) use threads::fuzz_task_files;
pub use traffic::{WaitTimer, is_counting};
pub use trunkline_bootstrap::snapshot::{Entry, Kind};
