//! What the MPI layer calls. Every function here acts on the current [`Runtime`](crate::Runtime).

mod comm;
pub mod counters;
mod deaths;
mod host_fence;
mod local;
mod memory;
mod one_sided;
mod peer;
mod proc_refs;
mod process;
mod request;

pub use comm::{ANY, Context, Mode, PmlComm, Subcontext};
pub use deaths::{can_revoke, die, failed_peers, revoke_freed, survives_deaths};
pub use host_fence::{allow_host_fences, fence_host};
pub use local::RuntimeLocal;
pub use memory::{RegisteredMemory, SharedRegion};
pub use one_sided::{Access, Batch, OneSidedKeys, OneSidedLink, one_sided_support};
pub use proc_refs::ProcRefs;
pub use process::{
    abort, abort_on_error, check_parameters, generation, is_counting, is_process_runtime, job,
    max_tag, notice, with_parameters,
};
pub use request::{Endings, Message, Request, with_requests};
