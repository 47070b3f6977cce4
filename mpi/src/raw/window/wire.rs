//! The messages between the origin and the target of a window whose memory is not mapped.
//!
//! An operation is a header, the target's datatype and the data, and one message holds a batch of
//! them. If an operation does not fit in a message, its header ends the batch and the rest follows
//! as payloads. A target executes each origin's operations, and replies to them, in the order of
//! their sending.

use bytemuck::{CheckedBitPattern, NoUninit};
use trunkline_datatype::Builtin;

pub(super) const BATCH: i32 = 0;
pub(super) const PAYLOAD: i32 = 1;
pub(super) const REPLY: i32 = 2;
/// The tags of `MPI_Win_post` and `MPI_Win_complete`.
pub(super) const POSTED: i32 = 3;
pub(super) const COMPLETED: i32 = 4;
/// Replies to a request for a lock. It is empty, or names a holder that has failed.
pub(super) const GRANT: i32 = 5;
/// The rounds of `MPI_Win_free`.
pub(super) const FREEING: i32 = 6;
/// Replies to [`Opcode::Describe`].
pub(super) const DESCRIPTION: i32 = 7;
/// Tells a target that the ranks of its host have left its lock free.
pub(super) const LOCK_FREED: i32 = 8;
/// The first of the tags that say that a lock in mapped memory is free, one for each slot.
pub(super) const RELEASED: i32 = 9;
/// Replies to [`Opcode::RelayRead`] and [`Opcode::RelayWrite`]. A refusal is empty.
pub(super) const RELAYED: i32 = 1 << 30;

/// The longest message of operations. A target takes one at a time, so an origin that stopped in
/// the middle of one would hold up all others; its progress thread prevents that.
pub(super) const LONG_BATCH: usize = 60 << 10;
/// The same if some rank has no progress thread, or belongs to a job that may run the first release.
pub(super) const SHORT_BATCH: usize = 2048;
pub(super) const HEADER_LEN: usize = size_of::<Header>();

/// The reply that confirms a flush. A refusal is empty.
pub(super) static ACK: [u8; 1] = [1];

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u64)]
pub(super) enum Opcode {
    Put,
    Get,
    Accumulate,
    FetchAndAccumulate,
    /// The data is the new value and then the expected one.
    CompareAndSwap,
    Flush,
    LockShared,
    LockExclusive,
    /// Also flushes.
    Unlock,
    /// The origin has waited `count` milliseconds for a shared lock.
    StillWaiting,
    /// Ends an epoch of `MPI_Win_start`, in place of a flush and a `COMPLETED`.
    Complete,
    /// Asks for a shared lock. The origin's later operations wait at the target until it is granted.
    LockLazily,
    /// Asks for the target's `Description`, with `count` entries in its lock tables.
    Describe,
    /// The lock of the rank `count` may be free for a sleeper here.
    Wake,
    /// These stand in for an adapter's operations on `count` bytes, at the target's own address.
    RelayRead,
    RelayWrite,
}

impl Opcode {
    pub fn updates(self) -> bool {
        matches!(
            self,
            Self::Accumulate | Self::FetchAndAccumulate | Self::CompareAndSwap
        )
    }

    /// Whether it passes the origin's operations that wait, which it may be holding up.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Wake | Self::RelayRead | Self::RelayWrite)
    }

    pub fn fetches(self) -> bool {
        matches!(
            self,
            Self::Get | Self::FetchAndAccumulate | Self::CompareAndSwap
        )
    }
}

#[derive(Clone, Copy, Debug, CheckedBitPattern, NoUninit)]
#[repr(C)]
pub(super) struct Header {
    pub opcode: Opcode,
    /// An index in [`Builtin::ALL`].
    pub op: usize,
    /// It counts from the base in the target's `Description`.
    pub address: usize,
    /// Elements of the datatype; bytes if there is none.
    pub count: usize,
    pub type_len: usize,
    pub data_len: usize,
}

impl Header {
    pub fn new(opcode: Opcode) -> Self {
        Self {
            opcode,
            op: Builtin::Replace as usize,
            address: 0,
            count: 0,
            type_len: 0,
            data_len: 0,
        }
    }

    /// Whether the datatype and the data are in the same message, which has at most `max_batch` bytes.
    pub fn is_inline(&self, max_batch: usize) -> bool {
        self.type_len.saturating_add(self.data_len) <= max_batch - HEADER_LEN
    }

    /// How many bytes follow it in its own message.
    pub fn inline_len(&self, max_batch: usize) -> usize {
        match self.is_inline(max_batch) {
            true => self.type_len + self.data_len,
            false => 0,
        }
    }
}

/// The operations in a message, each with its datatype and data unless those are payloads.
pub(super) fn operations(
    mut message: &[u8],
    max_batch: usize,
) -> impl Iterator<Item = (Header, &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (header, rest) = message.split_at_checked(HEADER_LEN)?;
        let header: Header = bytemuck::checked::try_pod_read_unaligned(header).ok()?;
        let inline;
        (inline, message) = rest.split_at_checked(header.inline_len(max_batch))?;
        let (description, data) = inline.split_at(header.type_len.min(inline.len()));
        Some((header, description, data))
    })
}
