//! What a wait is for, which the watchdog shows to users and flow control takes into account.

use super::envelope::Pattern;
use super::requests::RequestId;
use trunkline_bootstrap::snapshot::Entry;

/// What a wait is for. It is asked for only once the wait has become long.
#[derive(Clone, Copy)]
pub struct WaitReason(pub(crate) Awaited);

#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Anything,
    Outside,
    Finalize,
    Request(RequestId),
    /// The blocking receive that has no request.
    BlockingReceive,
    Probe(Pattern),
    /// With its communicator's context.
    Collective(u32, Entry),
}

impl WaitReason {
    /// Something that only other ranks can bring about.
    pub const ANYTHING: Self = Self(Awaited::Anything);
    /// Something that may happen although all ranks wait.
    pub const OUTSIDE: Self = Self(Awaited::Outside);
}
