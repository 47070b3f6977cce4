//! The messages of a window that peers cannot load from and store to.
//!
//! An order is a header, the target's datatype and the data, and a message holds one or more. If an
//! order does not fit in a message, its header ends one and the rest follows as bodies. A target
//! obeys and answers each origin's orders in turn.

use trunkline_datatype::{Buffer, Builtin};

pub(super) const ORDER: i32 = 0;
pub(super) const BODY: i32 = 1;
pub(super) const ANSWER: i32 = 2;
/// The tags of `MPI_Win_post` and `MPI_Win_complete`.
pub(super) const POSTED: i32 = 3;
pub(super) const COMPLETED: i32 = 4;
/// Answers a request for a lock. It is empty, or names a holder that has failed.
pub(super) const GRANT: i32 = 5;
/// The rounds of `MPI_Win_free`.
pub(super) const FREEING: i32 = 6;
/// The first of the tags that say that a mapped window's lock is free, one for each rank.
pub(super) const RELEASED: i32 = 7;

/// The longest message of orders.
pub(super) const ORDER_CAPACITY: usize = 2048;
pub(super) const HEADER_LEN: usize = size_of::<[u64; 6]>();

/// The answer that confirms a flush. A refusal is empty.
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
    /// The origin has waited `count` milliseconds for a shared lock.
    Remind,
}

impl Action {
    const ALL: [Self; 10] = [
        Self::Put,
        Self::Get,
        Self::Accumulate,
        Self::FetchAndAccumulate,
        Self::CompareAndSwap,
        Self::Flush,
        Self::LockShared,
        Self::LockExclusive,
        Self::Unlock,
        Self::Remind,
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

    /// How many bytes follow it in its own message.
    pub fn inline_len(&self) -> usize {
        match self.is_whole() {
            true => self.type_len + self.data_len,
            false => 0,
        }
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

    fn decode(message: &[u8]) -> Option<Self> {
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

/// The orders in a message, each with its datatype and data unless those are bodies.
pub(super) fn orders(mut message: &[u8]) -> impl Iterator<Item = (Header, &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::decode(message)?;
        let inline;
        (inline, message) = message[HEADER_LEN..].split_at_checked(header.inline_len())?;
        let (description, data) = inline.split_at(header.type_len.min(inline.len()));
        Some((header, description, data))
    })
}

/// A buffer for sending `bytes`.
pub(super) fn outgoing(bytes: &[u8]) -> Buffer {
    Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len())
}

/// A buffer for receiving into `bytes`.
pub(super) fn incoming(bytes: &mut [u8]) -> Buffer {
    Buffer::contiguous(bytes.as_mut_ptr(), bytes.len())
}
