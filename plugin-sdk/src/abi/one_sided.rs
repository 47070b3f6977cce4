//! The extension by which windows lock and update a peer's memory without the peer's help.

use super::{Endpoint, Registration, Status, Token};
use abi_stable::StableAbi;

/// Selects a [`OneSidedTable`]. The module must have an [`RdmaTable`](super::RdmaTable) too.
pub const EXTENSION_ONE_SIDED: u32 = 6;

/// The module has no atomic operations.
pub const ATOMICITY_NONE: u32 = 0;
/// Atomic operations are atomic against those that enter the target through the same module.
pub const ATOMICITY_MODULE: u32 = 1;
/// They are also atomic against those of other modules and of processors.
pub const ATOMICITY_GLOBAL: u32 = 2;

/// Copies the remote bytes to `local`.
pub const OPERATION_READ: u32 = 0;
/// Copies `local` to the remote bytes. The module reads `local` only during the call.
pub const OPERATION_WRITE: u32 = 1;
/// Adds `operand` to an aligned word of 8 bytes, whose previous value goes to `local`.
pub const OPERATION_FETCH_ADD: u32 = 2;
/// Replaces such a word by `operand` if it equals `compare`. Its previous value goes to `local`.
pub const OPERATION_COMPARE_SWAP: u32 = 3;

/// A short access to a peer's memory. Words are in the byte order of the processor.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Operation {
    /// An `OPERATION_` value.
    pub kind: u32,
    /// Memory that need be neither registered nor aligned. It stays writable until the operation
    /// completes, except for a write.
    pub local: *mut u8,
    /// Its length: from 1 to the table's `max_len`, and 8 for an atomic operation.
    pub len: usize,
    /// The address in the peer's process.
    pub remote: u64,
    /// The key from the peer's `register_window`.
    pub remote_key: u64,
    /// What an atomic operation adds or stores.
    pub operand: u64,
    /// What a compare-and-swap expects.
    pub compare: u64,
    /// Completed if the call returns `PENDING`.
    pub token: Token,
}

/// Short operations that need no call in the peer.
///
/// An operation takes effect only after every write that was started on its endpoint before it, and
/// that has not completed as failed by then. Reads and atomic operations may pass each other. One
/// that completes as failed may have taken effect, wholly or in part, but takes none afterwards.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct OneSidedTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// An `ATOMICITY_` value.
    pub atomicity: u32,
    /// The longest read or write; at least 256.
    pub max_len: usize,
    /// Registers writable host memory for these operations and for `get` and `put`. Writes to it
    /// become visible in their order. `deregister_memory` ends the registration.
    pub register_window: unsafe extern "C" fn(
        state: *mut (),
        base: *mut u8,
        len: usize,
        registration: *mut Registration,
    ) -> Status,
    /// Returns `OK` if operations on the endpoint need nothing more of the peer. Otherwise it starts
    /// to connect and returns `AGAIN`, or fails if no connection is to be had. It must be cheap.
    pub connect: unsafe extern "C" fn(state: *mut (), endpoint: Endpoint) -> Status,
    /// Starts an operation. After `AGAIN` or `FAILED` nothing has been started.
    pub start: unsafe extern "C" fn(
        state: *mut (),
        endpoint: Endpoint,
        operation: *const Operation,
    ) -> Status,
    /// Gives the endpoint that leads back to this module, the same each time. It serves only for
    /// `connect` and `start`, and its failures cause no `failed` upcall.
    pub loopback: unsafe extern "C" fn(state: *mut (), endpoint: *mut Endpoint) -> Status,
}
