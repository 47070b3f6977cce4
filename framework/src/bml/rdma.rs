//! RDMA: direct copies between the memory of two processes.
//!
//! The owner of a buffer registers it and sends [`Keys`] to the peer. The peer then starts an [`Rdma`]
//! operation, which ends with `Event::Received` or `Event::Copied`. For a part of a message to which
//! it has no key, it sends a [`PieceRequest`].

use super::keys::Keys;
use crate::frame::{self, Kind, PIECE, chunk_parts, chunk_word, halves, pair};
use crate::loader::Module;
use std::ops::Range;
use trunkline_plugin_sdk::abi::Bytes;
use trunkline_plugin_sdk::{Header, Registration};

/// How many pieces a link has under way: the sender registers one, the receiver another, and a third
/// moves.
pub(super) const PIPELINE_DEPTH: usize = 3;
/// Frames give a piece's length in 32 bits.
pub(super) const LONGEST_PIECE: usize = 1 << 30;

/// Registers a part of a buffer.
///
/// # Safety
/// The part must be within the memory, which must stay mapped until it is deregistered.
pub(super) unsafe fn register(
    module: &Module,
    memory: Bytes,
    part: &Range<usize>,
    access: u32,
) -> Option<Registration> {
    let base = memory.data.cast_mut().wrapping_add(part.start);
    // SAFETY: the caller's promise is the same.
    unsafe { module.register(base, part.len(), access) }?.ok()
}

/// Who waits for an operation.
#[derive(Clone, Copy)]
pub(crate) enum RdmaOwner {
    /// A receive, which reads its message over the chosen links that are up.
    Receive {
        receive: u32,
        /// The sender's number for the message.
        send: u32,
        /// What the data must have under `csum`.
        checksum: u32,
    },
    /// The request of a one-sided get or put, which takes the primary link.
    Get(u32),
    Put(u32),
}

/// An operation, as the PML asks for it.
pub(crate) struct Rdma {
    pub owner: RdmaOwner,
    pub local: Bytes,
    pub remote: u64,
    pub keys: Keys,
}

/// A receiver's word to the sender about a piece of a message.
#[derive(Clone, Copy)]
pub(crate) struct PieceRequest {
    pub send: u32,
    /// The sender's module.
    pub(super) module: u8,
    pub(super) start: usize,
    /// To have it registered: its length, and the receiver's number for it. Otherwise it has been
    /// read, and is to be deregistered.
    pub(super) wanted: Option<(u32, u32)>,
}

impl PieceRequest {
    pub(super) fn encode(self) -> (Header, u64) {
        let header = match self.wanted {
            Some((len, piece)) => Kind::Cts.header(piece, pair(self.send, len)),
            None => Kind::Fin.header(0, pair(self.send, 0)),
        };
        let word = chunk_word(self.module.into(), self.start);
        (frame::stamped(header, PIECE, 0), word)
    }

    pub(super) fn decode(header: Header, word: u64) -> Self {
        let ((send, len), (module, start)) = (halves(header.high), chunk_parts(word));
        Self {
            send,
            module: module as u8,
            start,
            wanted: (Kind::of(header) == Kind::Cts).then_some((len, frame::slot(header))),
        }
    }
}
