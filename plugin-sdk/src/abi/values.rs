//! Plain values that cross the ABI.

use abi_stable::StableAbi;

/// The outcome of a call: [`OK`], [`AGAIN`], [`PENDING`] or [`FAILED`].
pub type Status = i32;
/// Done.
pub const OK: Status = 0;
/// Nothing happened for want of a resource; the host calls `progress` and tries again.
pub const AGAIN: Status = 1;
/// Accepted; exactly one `complete` upcall follows.
pub const PENDING: Status = 2;
/// Failed; the plugin has passed the cause to the host's `set_error`.
pub const FAILED: Status = -1;

/// Names a process uniquely, across jobs too.
pub type PeerId = u64;
/// A module's own handle for one peer: an index or a pointer, as it likes.
pub type Endpoint = u64;
/// The host's handle for one pending operation.
pub type Token = u64;

/// Borrowed bytes or UTF-8 text, without a terminator.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Bytes {
    /// The first byte; may be null if `len` is 0.
    pub data: *const u8,
    /// How many bytes there are.
    pub len: usize,
}

impl Bytes {
    /// No bytes.
    pub const EMPTY: Self = Self::new(&[]);

    /// Lends `bytes`.
    pub const fn new(bytes: &[u8]) -> Self {
        Self {
            data: bytes.as_ptr(),
            len: bytes.len(),
        }
    }

    /// Lends `text`.
    pub const fn text(text: &str) -> Self {
        Self::new(text.as_bytes())
    }

    /// Borrows the bytes.
    ///
    /// # Safety
    /// They must be readable and unchanged for `'a`.
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the caller vouches for the range.
        unsafe { std::slice::from_raw_parts(self.data, self.len) }
    }

    /// Copies the bytes as text.
    ///
    /// # Safety
    /// They must be readable.
    pub unsafe fn to_text(self) -> String {
        // SAFETY: the borrow ends within this call.
        String::from_utf8_lossy(unsafe { self.as_slice() }).into_owned()
    }
}

/// The 16 bytes that start every frame. Only the host gives them meaning.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Header {
    /// The first word.
    pub low: u64,
    /// The second word.
    pub high: u64,
}

impl Header {
    /// The length of a header on a wire.
    pub const LEN: usize = 16;

    /// The header in little-endian order.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_le_bytes()
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    #[inline]
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self {
            low: both as u64,
            high: (both >> 64) as u64,
        }
    }
}

/// Only this operation failed, or this peer or module is declined.
pub const SCOPE_OPERATION: u32 = 0;
/// The path to the peer broke. It may come back, and other paths may work.
pub const SCOPE_RAIL: u32 = 1;
/// The peer's process is gone.
pub const SCOPE_PEER: u32 = 2;
/// The user's settings or limits are at fault, so the job must stop.
pub const SCOPE_SETTINGS: u32 = 3;

/// Why something failed.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct ErrorInfo {
    /// One of the `SCOPE_` values.
    pub scope: u32,
    /// The system's error number, or 0.
    pub os_error: i32,
    /// The cause and, where there is one, the remedy.
    pub text: Bytes,
}

/// Every peer so far is on this host, so nothing should listen on a network before `expose`.
pub const PROCESS_SINGLE_HOST: u32 = 1;
/// The ranks of this host outnumber its processors.
pub const PROCESS_OVERSUBSCRIBED: u32 = 2;
/// The job goes on when a rank dies, which any peer may do at any instruction. The host then fences it.
pub const PROCESS_SURVIVES_DEATHS: u32 = 4;

/// The identity of a process.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Process {
    /// Its name.
    pub id: PeerId,
    /// Equal for two processes exactly if they are on one host.
    pub host: u64,
    /// Its job's secret. Whoever connects to it proves knowledge of this, and never sends it.
    pub secret: [u8; 32],
    /// `PROCESS_` flags; 0 for a peer.
    pub flags: u32,
    /// How many ranks of its job share its host; 0 for a peer.
    pub local_size: u32,
}

/// What the host ranks a module by, and the sizes at which it changes protocol.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Figures {
    /// One-way time of a small frame, in nanoseconds.
    pub latency_ns: u64,
    /// Bandwidth in Mbit/s.
    pub bandwidth_mbps: u64,
    /// Only the modules with the highest value carry traffic; the others stand by.
    pub exclusivity: u64,
    /// Messages up to this size are sent without waiting for the receiver.
    pub eager_limit: u64,
    /// The largest payload that `send_inline` takes; at least 256.
    pub max_inline: u64,
    /// The largest payload that `send` takes; unused without `send`.
    pub max_send: u64,
    /// Contiguous messages of at least this size use the RDMA extension, if there is one.
    pub rdma_threshold: u64,
}
