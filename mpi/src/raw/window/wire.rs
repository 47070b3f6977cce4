//! The messages of a window that peers cannot load from and store to.
//!
//! An order is a header, the target's datatype and the data. If they do not fit in one message,
//! the last two follow as bodies. A target obeys and answers each origin's orders in turn.

use trunkline_datatype::{Buffer, Builtin};

pub(super) const ORDER: i32 = 0;
pub(super) const BODY: i32 = 1;
pub(super) const ANSWER: i32 = 2;
/// The tags of `MPI_Win_post` and `MPI_Win_complete`.
pub(super) const POSTED: i32 = 3;
pub(super) const COMPLETED: i32 = 4;
/// The first of the tags that say that a mapped window's lock is free, one for each rank.
pub(super) const RELEASED: i32 = 5;

/// The longest order.
pub(super) const ORDER_CAPACITY: usize = 2048;
pub(super) const HEADER_LEN: usize = size_of::<[u64; 6]>();

/// The answer that grants a lock or confirms a flush. A refusal is empty.
pub(super) static CONFIRMATION: [u8; 1] = [1];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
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
}

impl Action {
    const ALL: [Self; 9] = [
        Self::Put,
        Self::Get,
        Self::Accumulate,
        Self::FetchAndAccumulate,
        Self::CompareAndSwap,
        Self::Flush,
        Self::LockShared,
        Self::LockExclusive,
        Self::Unlock,
    ];

    pub fn fetches(self) -> bool {
        matches!(
            self,
            Self::Get | Self::FetchAndAccumulate | Self::CompareAndSwap
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub action: Action,
    pub op: Builtin,
    /// In the target's address space.
    pub address: usize,
    /// Elements of the datatype; bytes if there is none.
    pub count: usize,
    pub type_len: usize,
    pub data_len: usize,
}

impl Header {
    pub fn new(action: Action) -> Self {
        Self {
            action,
            op: Builtin::Replace,
            address: 0,
            count: 0,
            type_len: 0,
            data_len: 0,
        }
    }

    /// Whether the datatype and the data are in the same message.
    pub fn is_whole(&self) -> bool {
        self.type_len.saturating_add(self.data_len) <= ORDER_CAPACITY - HEADER_LEN
    }

    pub fn encode(&self, message: &mut Vec<u8>) {
        let Self {
            action,
            op,
            address,
            count,
            type_len,
            data_len,
        } = *self;
        for word in [
            action as usize,
            op as usize,
            address,
            count,
            type_len,
            data_len,
        ] {
            message.extend((word as u64).to_le_bytes());
        }
    }

    pub fn decode(message: &[u8]) -> Option<Self> {
        let mut words = message
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_le_bytes(word) as usize);
        Some(Self {
            action: *Action::ALL.get(words.next()?)?,
            op: *Builtin::ALL.get(words.next()?)?,
            address: words.next()?,
            count: words.next()?,
            type_len: words.next()?,
            data_len: words.next()?,
        })
    }
}

/// A buffer for sending `bytes`.
pub(super) fn outgoing(bytes: &[u8]) -> Buffer {
    Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len())
}

/// A buffer for receiving into `bytes`.
pub(super) fn incoming(bytes: &mut [u8]) -> Buffer {
    Buffer::contiguous(bytes.as_mut_ptr(), bytes.len())
}
