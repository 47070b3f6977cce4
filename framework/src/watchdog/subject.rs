//! What a wait is for.

use super::Entry;
use crate::pml::{Pattern, RequestId};

/// What a wait is for. It is asked for only once the wait has become long.
#[derive(Clone, Copy)]
pub struct WaitReason(pub(crate) Topic);

#[derive(Clone, Copy)]
pub(crate) enum Topic {
    Anything,
    Outside,
    Finalize,
    Request(RequestId),
    /// The blocking receive that has no request.
    DirectReceive,
    Probe(Pattern),
    /// With its communicator's context.
    Collective(u32, Entry),
}

impl WaitReason {
    /// Something that only other ranks can bring about.
    pub const ANYTHING: Self = Self(Topic::Anything);
    /// Something that may happen although all ranks wait.
    pub const OUTSIDE: Self = Self(Topic::Outside);
}
