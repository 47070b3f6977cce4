//! One usable instance of a transport, and the upcalls that it makes.
//!
//! A module carries frames: a [`Header`] and a payload. Frames to one endpoint arrive whole, once
//! and in order until the module reports a failure. A frame may arrive from a peer that the host
//! has not added yet. No call blocks.

use super::{Bytes, Endpoint, ErrorInfo, Figures, Header, PeerId, Process, Status, Token};
use abi_stable::StableAbi;

/// A path may break while both processes live. The host then keeps frames until they are
/// acknowledged, and resends them.
pub const MODULE_CAN_FAIL: u32 = 1;

/// Another send or a `flush` is likely soon, so the frame may be held back briefly. It must leave
/// within milliseconds even if neither comes.
pub const SEND_MORE: u32 = 1;

/// Also do the costly checks that most `progress` calls skip. The host sets this every so often
/// and after every sleep.
pub const PROGRESS_THOROUGH: u32 = 1;

/// The result of `deliver` when the host wants more frames.
pub const FLOW_CONTINUE: u32 = 0;
/// The result of `deliver` when the host has what it waited for; `progress` may return early.
pub const FLOW_ENOUGH: u32 = 1;

/// The upcalls, valid only during `progress`. They never call back into a module.
#[repr(C)]
#[derive(StableAbi)]
pub struct SinkTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// The host's own state.
    pub context: *mut (),
    /// Lends the host a whole frame. Returns a `FLOW_` value.
    pub deliver:
        unsafe extern "C" fn(context: *mut (), from: PeerId, header: Header, payload: Bytes) -> u32,
    /// Asks where a payload of `len` bytes belongs; null means "use `deliver`". The place stays
    /// writable until `placed`, `failed` for this peer, or `fence`. One at a time per connection.
    pub place:
        unsafe extern "C" fn(context: *mut (), from: PeerId, header: Header, len: usize) -> *mut u8,
    /// Says that the payload is in the place that `place` gave.
    pub placed: unsafe extern "C" fn(context: *mut (), from: PeerId, header: Header, len: usize),
    /// Ends an operation that returned `PENDING`, with `OK` or `FAILED`.
    pub complete: unsafe extern "C" fn(context: *mut (), token: Token, status: Status),
    /// Reports that the path to a peer broke or could not be made. The module has fenced it. A
    /// later send to the same endpoint tries to connect afresh.
    pub failed: unsafe extern "C" fn(context: *mut (), peer: PeerId, error: *const ErrorInfo),
}

/// A peer to add, and the module's answer.
#[repr(C)]
#[derive(StableAbi)]
pub struct PeerTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// Who the peer is.
    pub process: Process,
    /// The addresses of the peer's modules of this component.
    pub addresses: *const Bytes,
    /// How many addresses there are; at least one.
    pub address_count: usize,
    /// Set by the module: its handle for the peer.
    pub endpoint: Endpoint,
    /// Set by the module: the index of the address whose keys its RDMA transfers use.
    pub remote: usize,
    /// The module's figures, which it may adjust for this peer.
    pub figures: Figures,
}

/// What the host waits for while it sleeps.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct WaitInfo {
    /// A descriptor that becomes readable when `progress` has work, or -1.
    pub fd: i32,
    /// Milliseconds after which `progress` must run anyway, or -1.
    pub timeout_ms: i32,
}

/// A module. Each function takes `state` first; those marked optional may be null.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct ModuleTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// `MODULE_` flags.
    pub flags: u32,
    /// The module's own state.
    pub state: *mut (),
    /// The interface or port, such as `eth0`; empty if the component has only one module.
    pub name: Bytes,
    /// Its figures; the user's parameters override them.
    pub figures: Figures,
    /// Returns what peers need to reach this module, valid until the next call.
    pub address: Option<unsafe extern "C" fn(state: *mut ()) -> Bytes>,
    /// Makes an endpoint without connecting, or fails with the reason why the peer is out of reach.
    pub add_peer: Option<unsafe extern "C" fn(state: *mut (), peer: *mut PeerTable) -> Status>,
    /// Copies a whole frame and returns `OK`, or takes nothing and returns `AGAIN`, as it also does
    /// while it connects. `FAILED` counts as a `failed` upcall. Takes `SEND_` flags.
    pub send_inline: Option<
        unsafe extern "C" fn(
            state: *mut (),
            endpoint: Endpoint,
            header: Header,
            payload: Bytes,
            flags: u32,
        ) -> Status,
    >,
    /// Makes the upcalls that are due. Returns how many things happened, or `FAILED` if the whole
    /// module is lost. Takes `PROGRESS_` flags.
    pub progress:
        Option<unsafe extern "C" fn(state: *mut (), sink: *const SinkTable, flags: u32) -> i32>,
    /// Optional. Frees the module.
    pub close: Option<unsafe extern "C" fn(state: *mut ())>,
    /// Optional. Fences an endpoint and forgets it.
    pub remove_peer: Option<unsafe extern "C" fn(state: *mut (), endpoint: Endpoint)>,
    /// Optional. Prepares for sleep and returns `OK`, or `AGAIN` if `progress` has work already.
    /// Other calls may come before `disarm`. Without it the host sleeps in short naps.
    pub arm: Option<unsafe extern "C" fn(state: *mut (), wait: *mut WaitInfo) -> Status>,
    /// Optional. Follows every `arm` that returned `OK`.
    pub disarm: Option<unsafe extern "C" fn(state: *mut ())>,
    /// Optional. Like `send_inline` and in order with it, but may return `PENDING` and read the
    /// payload until it completes `token`.
    pub send: Option<
        unsafe extern "C" fn(
            state: *mut (),
            endpoint: Endpoint,
            header: Header,
            payload: Bytes,
            token: Token,
        ) -> Status,
    >,
    /// Optional. Sends the frames held back under `SEND_MORE`.
    pub flush: Option<unsafe extern "C" fn(state: *mut ())>,
    /// Optional. Drops the connections with a peer. Afterwards nothing more is written to its
    /// places, and its pending operations complete as failed. Needed with `place`.
    pub fence: Option<unsafe extern "C" fn(state: *mut (), endpoint: Endpoint)>,
    /// Optional. Lifts `PROCESS_SINGLE_HOST`; the host then asks for the address again.
    pub expose: Option<unsafe extern "C" fn(state: *mut ()) -> Status>,
    /// Optional. Returns the table for an `EXTENSION_` value, which outlives the module, or null.
    pub extension: Option<unsafe extern "C" fn(state: *mut (), id: u32) -> *const ()>,
}
