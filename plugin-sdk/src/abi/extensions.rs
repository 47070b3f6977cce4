//! Optional capabilities of a module. Each function takes the module's `state` first.

use super::{Bytes, Endpoint, Header, Status, Token};
use abi_stable::StableAbi;

/// Selects a [`PackingTable`].
pub const EXTENSION_PACKING: u32 = 1;
/// Selects an [`RdmaTable`].
pub const EXTENSION_RDMA: u32 = 2;
/// Selects a [`RegionTable`].
pub const EXTENSION_REGIONS: u32 = 3;
/// Selects a [`WithdrawalTable`].
pub const EXTENSION_WITHDRAWAL: u32 = 5;
/// Selects a [`PipelineTable`].
pub const EXTENSION_PIPELINE: u32 = 7;
/// Selects a [`DescriptionTable`].
pub const EXTENSION_DESCRIPTION: u32 = 8;

/// A payload that the host writes on demand.
#[repr(C)]
#[derive(StableAbi)]
pub struct Filler {
    /// The payload's length, at most `max_inline`.
    pub len: usize,
    /// The host's own state.
    pub context: *mut (),
    /// Writes `len` bytes to `buffer`.
    pub fill: unsafe extern "C" fn(context: *mut (), buffer: *mut u8),
}

/// Lets the host pack scattered data straight into the module's buffer.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct PackingTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Like `send_inline`; calls the filler once if it takes the frame.
    pub send_packed: unsafe extern "C" fn(
        state: *mut (),
        endpoint: Endpoint,
        header: Header,
        filler: *const Filler,
        flags: u32,
    ) -> Status,
}

/// Memory in the host's address space; the only kind so far.
pub const MEMORY_HOST: u32 = 0;
/// Peers and transfers only read the memory, which may be mapped read-only.
pub const ACCESS_READ: u32 = 0;
/// Peers and transfers may also write the memory.
pub const ACCESS_WRITE: u32 = 1;

/// Memory made ready for transfers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, StableAbi)]
pub struct Registration {
    /// The module's own handle.
    pub handle: u64,
    /// What a peer needs to reach the memory.
    pub key: u64,
}

/// A copy between registered memory here and at a peer.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Transfer {
    /// The local memory, valid until the transfer completes.
    pub local: *mut u8,
    /// The handle of a registration that covers it.
    pub local_handle: u64,
    /// The address in the peer's process.
    pub remote: u64,
    /// The key of the peer's registration.
    pub remote_key: u64,
    /// How many bytes to copy; any number.
    pub len: usize,
    /// Completed if the call returns `PENDING`.
    pub token: Token,
}

/// Copies to and from a peer's memory. After a failure the host moves the data in frames instead.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct RdmaTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Registers memory of a `MEMORY_` kind for an `ACCESS_` mode.
    pub register_memory: unsafe extern "C" fn(
        state: *mut (),
        base: *mut u8,
        len: usize,
        memory: u32,
        access: u32,
        registration: *mut Registration,
    ) -> Status,
    /// Ends a registration.
    pub deregister_memory: unsafe extern "C" fn(state: *mut (), handle: u64),
    /// Reads the peer's memory. `OK` means that the data is already here.
    pub get: unsafe extern "C" fn(
        state: *mut (),
        endpoint: Endpoint,
        transfer: *const Transfer,
    ) -> Status,
    /// Writes the peer's memory; complete once the data is there.
    pub put: unsafe extern "C" fn(
        state: *mut (),
        endpoint: Endpoint,
        transfer: *const Transfer,
    ) -> Status,
}

/// Lets a module whose registrations pin memory have long transfers registered piece by piece.
///
/// The host then registers the next pieces while one moves, and holds at most three for each peer
/// and direction. It also registers up to four pieces in all for sends that await their receive.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct PipelineTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Returns the longest piece for a transfer of `len` bytes, or 0 to have it registered whole.
    pub piece_len: unsafe extern "C" fn(state: *mut (), len: usize) -> usize,
}

/// One process's mapping of shared memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Region {
    /// Where it is mapped, aligned to a page.
    pub base: *mut u8,
    /// Its length in bytes.
    pub len: usize,
    /// What a peer passes to `attach` while the creator still holds the region.
    pub key: u64,
}

/// Memory that peers load and store directly.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct RegionTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Maps `region.len` zeroed bytes and sets the base and the key.
    pub create: unsafe extern "C" fn(state: *mut (), region: *mut Region) -> Status,
    /// Maps the peer's region of this length and key, and sets the base. May return `AGAIN`.
    pub attach:
        unsafe extern "C" fn(state: *mut (), endpoint: Endpoint, region: *mut Region) -> Status,
    /// Unmaps a created or attached region. `close` should leave unreleased ones mapped.
    pub release: unsafe extern "C" fn(state: *mut (), region: *const Region),
    /// Ends the peer's sleep, if it has armed this module.
    pub wake: unsafe extern "C" fn(state: *mut (), endpoint: Endpoint),
}

/// Lets a module with regions free what only `attach` needs, such as a descriptor.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct WithdrawalTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Says that no further peer will attach a region. All its mappings stay until their `release`.
    pub withdraw: unsafe extern "C" fn(state: *mut (), region: *const Region),
}

/// Lets a module tell the user what it has chosen, and why.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct DescriptionTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Returns lines of the form `name: value`, valid until the next call. `--explain` shows only
    /// the first line of a module that stands by, and never a line named `address`.
    pub describe: unsafe extern "C" fn(state: *mut ()) -> Bytes,
}
