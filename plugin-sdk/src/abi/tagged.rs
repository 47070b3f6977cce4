//! The capability of `mtl` modules, whose fabric matches messages itself.
//!
//! The host sends such a module no frames, and adds every peer before the first message, unless the
//! module's [`TaggedLimits`] excuse it. Messages from one sender match in order. Each function takes
//! the module's `state` first.

use super::{Bytes, Endpoint, Status, Token};
use abi_stable::StableAbi;

/// Selects a [`TaggedTable`].
pub const EXTENSION_TAGGED: u32 = 4;
/// Selects a [`TaggedLimitsTable`].
pub const EXTENSION_TAGGED_LIMITS: u32 = 12;
/// A `PROCESS_` flag: the user asked for the PML cm, so a software fabric will do.
pub const PROCESS_WANTS_TAGGED: u32 = 1 << 8;

/// What a message is matched by.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct Label {
    /// The receiver's matching space.
    pub context: u32,
    /// The sender's rank in its job; in a receive or probe, -1 for any.
    pub source: i32,
    /// The tag; in a receive or probe, -1 for any.
    pub tag: i32,
}

/// What a receive or a probe found.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct Found {
    /// The message's label.
    pub label: Label,
    /// Whether the receive was cancelled instead.
    pub cancelled: bool,
    /// The message's whole length, which may exceed the buffer's.
    pub len: usize,
    /// The module's handle for a claimed message, which is not 0.
    pub claim: u64,
}

/// A receive to post.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Receive {
    /// What it accepts.
    pub label: Label,
    /// The claimed message to take instead, or 0.
    pub claim: u64,
    /// Where the data goes; writable until the token completes.
    pub buffer: *mut u8,
    /// The buffer's length.
    pub len: usize,
    /// Filled before the token completes with `OK`.
    pub found: *mut Found,
    /// Completed during `progress`.
    pub token: Token,
}

/// Matched messages. The module queues what the fabric cannot take yet.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct TaggedTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Returns `OK`, or `PENDING` and reads the payload until it completes `token`. A synchronous
    /// send completes only after it has been matched.
    pub send: unsafe extern "C" fn(
        state: *mut (),
        endpoint: Endpoint,
        label: Label,
        payload: Bytes,
        synchronous: bool,
        token: Token,
    ) -> Status,
    /// Returns `PENDING`.
    pub receive: unsafe extern "C" fn(state: *mut (), receive: *const Receive) -> Status,
    /// Describes the message that a receive would get, or returns `AGAIN`. No receive matches a
    /// message that is claimed.
    pub probe: unsafe extern "C" fn(
        state: *mut (),
        label: Label,
        claim: bool,
        found: *mut Found,
    ) -> Status,
    /// Tries to withdraw a receive, which completes either way.
    pub cancel: unsafe extern "C" fn(state: *mut (), token: Token),
}

/// The labels that a module can tell apart. All ranks of a job must get the same.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct TaggedLimits {
    /// Contexts lie below this. It is at least 256, and contexts times tags is at least 2^32.
    pub contexts: u32,
    /// The largest tag, which is one less than a power of two and at least 32,767.
    pub max_tag: i32,
    /// Whether messages arrive from a peer on another host that has not been added. The host then
    /// adds one only before it sends to it or names it as a source, and after a receive from it.
    pub adds_on_demand: bool,
}

impl Default for TaggedLimits {
    /// Those of a module that states none.
    fn default() -> Self {
        Self {
            contexts: u32::MAX,
            max_tag: i32::MAX,
            adds_on_demand: false,
        }
    }
}

/// Lets a tagged module fit its labels to the job.
///
/// A host that knows this table makes a label's source the low 24 bits of the sender's id.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct TaggedLimitsTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Called once, before `address`, with the number of ranks in the job and with no limits.
    /// Lowers the `limits`, or fails if it cannot serve so many ranks.
    pub fit: unsafe extern "C" fn(state: *mut (), ranks: u32, limits: *mut TaggedLimits) -> Status,
}
