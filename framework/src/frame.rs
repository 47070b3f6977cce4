//! The frames that processes exchange: their kinds, and the layout of their 16-byte header.
//!
//! A header's low word holds the kind (bits 0-3), flags (4-7), a 24-bit `slot` and a 32-bit
//! sequence number. The high word and the slot depend on the kind.

use trunkline_plugin_sdk::Header;

/// The largest context or transfer that a header can name, plus one.
pub(crate) const SLOTS: usize = 1 << 24;

/// The frame has a sequence number, and its sender keeps it until it is acknowledged.
pub(crate) const SEQUENCED: u64 = 1 << 4;
/// On a chunk or an acknowledgement: the sender wants an answer.
pub(crate) const WANTS_ANSWER: u64 = 1 << 5;
/// On a chunk: it may be received in place.
pub(crate) const IN_PLACE: u64 = 1 << 6;
/// The frame is about registered parts of a message that is read by RDMA.
///
/// - `Rts`: its keys stand for stripes.
/// - `Cts`: register a piece. Slot: its number. High: send and length. Payload: module and offset.
/// - `Frag`: the answer. Slot: the piece's number. Payload: its key, or none if that has failed.
/// - `Fin`: deregister a piece. High and payload: as for `Cts`, with length 0.
pub(crate) const PIECE: u64 = 1 << 7;

/// What a frame is. All but `Chunk` and `Ack` are ordered, on the peer's primary link.
///
/// The kinds from `Credit` to `Ack` belong to the BML, `Disconnect` to remote jobs, the rest to ob1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// A whole message. Slot: context. High: source and tag.
    Eager = 0,
    /// Request to send. Like `Eager`, but the payload only describes the message.
    Rts,
    /// The next bytes of the eager part of the latest RTS.
    Frag,
    /// Clear to send the rest. Slot: bulk receive. High: send and stamp. Payload: where it ends.
    Cts,
    /// The receiver needs the sender's buffer no more. High: send.
    Fin,
    /// Withdraws a message that is not matched yet. High: send.
    Cancel,
    /// The message is withdrawn. High: send.
    Cancelled,
    /// High: bytes granted, and the next sequence number expected.
    Credit,
    /// Confirms a chunk. High: the chunk's. Payload: its stamp.
    Receipt,
    /// Chunks sent before the damage report in the high word, and not confirmed by now, are lost.
    /// It queues behind the receipts, so chunks are never repeated faster than those return.
    Resend,
    /// Part of a bulk transfer. Slot: bulk receive. Sequence: stamp. High: link and offset.
    Chunk,
    /// Sequence: the next one expected. High: the latest damage report made, and the latest seen.
    Ack,
    /// Between jobs: a step of the protocol by which two processes forget each other. High: which.
    Disconnect,
    /// To a sender that is held back: a receive wants such a message. Slot and high: the pattern.
    Want,
    /// Answers a `Want`: such a message is queued. Slot and high: the same pattern.
    Found,
    /// Likewise, but the message was next, and has been sent without credit.
    Passed,
}

impl Kind {
    #[inline]
    pub fn of(header: Header) -> Self {
        use Kind::*;
        const ALL: [Kind; 16] = [
            Eager, Rts, Frag, Cts, Fin, Cancel, Cancelled, Credit, Receipt, Resend, Chunk, Ack,
            Disconnect, Want, Found, Passed,
        ];
        ALL[(header.low & 0xf) as usize]
    }

    #[inline(always)]
    pub fn header(self, slot: u32, high: u64) -> Header {
        Header {
            low: self as u64 | u64::from(slot) << 8,
            high,
        }
    }
}

#[inline(always)]
pub(crate) fn slot(header: Header) -> u32 {
    header.low as u32 >> 8
}

#[inline(always)]
pub(crate) fn sequence(header: Header) -> u32 {
    (header.low >> 32) as u32
}

#[inline(always)]
pub(crate) fn stamped(header: Header, flags: u64, sequence: u32) -> Header {
    Header {
        low: header.low | flags | u64::from(sequence) << 32,
        ..header
    }
}

#[inline(always)]
pub(crate) fn pair(upper: u32, lower: u32) -> u64 {
    u64::from(upper) << 32 | u64::from(lower)
}

#[inline(always)]
pub(crate) fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// The high word of a chunk.
pub(crate) fn chunk_word(link: usize, offset: usize) -> u64 {
    (link as u64) << 56 | offset as u64
}

/// The link and the offset in the high word of a chunk.
pub(crate) fn chunk_parts(word: u64) -> (usize, usize) {
    ((word >> 56) as usize, (word % (1 << 56)) as usize)
}

/// The length of the checksum that ends every payload under `csum`.
pub(crate) const CHECKSUM_LEN: usize = 4;

pub(crate) fn checksum(header: Header, payload: &[u8]) -> [u8; CHECKSUM_LEN] {
    crc32c::crc32c_append(crc32c::crc32c(&header.to_bytes()), payload).to_le_bytes()
}

/// The payload without its checksum, if that is right.
pub(crate) fn verified(header: Header, payload: &[u8]) -> Option<&[u8]> {
    let (body, sum) = payload.split_last_chunk()?;
    (checksum(header, body) == *sum).then_some(body)
}
