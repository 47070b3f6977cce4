//! How a request ended.

use crate::frame;
use crate::proc::Peer;

/// Why a request failed. `Display` gives the full cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The message was longer than the receive buffer.
    Truncated,
    /// The peer has no route, has died, or its data stays damaged.
    Peer(Peer),
}

impl Fault {
    /// The communicator has been revoked. It is a `Peer`, since it ends all that a peer's failure does.
    pub const REVOKED: Self = Self::Peer(Peer(u32::MAX));
    /// A process that could have sent to a [resumable](crate::PmlComm::irecv_resumable) receive has
    /// died. The request has not ended, and the status's `bytes` give its raw number.
    pub const PENDING: Self = Self::Peer(Peer(u32::MAX - 1));
}

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
    /// How many bytes were received, or for a probe would be.
    pub bytes: usize,
    /// Whether the request was withdrawn.
    pub cancelled: bool,
    /// What went wrong, if anything.
    pub fault: Option<Fault>,
}

impl Status {
    pub(crate) const EMPTY: Self = Self {
        source: 0,
        tag: 0,
        bytes: 0,
        cancelled: false,
        fault: None,
    };
    pub(crate) const CANCELLED: Self = Self {
        cancelled: true,
        ..Self::EMPTY
    };

    /// For a message of `total` bytes with this matching key, in a buffer of `room` bytes.
    #[inline(always)]
    pub(crate) fn received(key: u64, total: usize, room: usize) -> Self {
        let (source, tag) = frame::halves(key);
        Self {
            source: source as i32,
            tag: tag as i32,
            bytes: total.min(room),
            cancelled: false,
            fault: (total > room).then_some(Fault::Truncated),
        }
    }

    pub(crate) fn failed(peer: u32) -> Self {
        Self::of(Fault::Peer(Peer(peer)))
    }

    pub(crate) fn of(fault: Fault) -> Self {
        Self {
            fault: Some(fault),
            ..Self::EMPTY
        }
    }
}
