//! The frames that ob1 puts on a rail.
//!
//! A header's low word holds the kind (bits 0-3), flags (4-7), a 24-bit `slot` and a 32-bit
//! sequence number. The high word and the slot depend on the kind.

use super::rdma::Keys;
use arrayvec::ArrayVec;
use trunkline_plugin_sdk::Header;

/// The largest context or transfer that a header can name, plus one.
pub(super) const SLOTS: usize = 1 << 24;

/// The frame has a sequence number, and its sender keeps it until it is acknowledged.
pub(super) const SEQUENCED: u64 = 1 << 4;
/// On a chunk or an acknowledgement: the sender wants an answer.
pub(super) const WANTS_ANSWER: u64 = 1 << 5;
/// On a chunk: it may be received in place.
pub(super) const IN_PLACE: u64 = 1 << 6;

/// What a frame is. All but `Chunk` and `Ack` are ordered, on the peer's primary link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Kind {
    /// A whole message. Slot: context. High: source and tag.
    Eager = 0,
    /// Like `Eager`, but the payload is a [`Start`].
    Start,
    /// The next bytes of the unsolicited part of the latest `Start`.
    More,
    /// Asks for the rest of a message. Slot: receive. High: send and stamp. Payload: the end.
    Clear,
    /// The receiver needs the sender's buffer no more. High: send.
    Done,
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
    /// Part of a cleared message. Slot: receive. Sequence: stamp. High: link and offset.
    Chunk,
    /// Sequence: the next one expected. High: the latest damage report made, and the latest seen.
    Ack,
    /// Between jobs: a hello, a goodbye or its retraction. High: which.
    Courtesy,
    /// To a sender that is held back: a receive wants such a message. Slot and high: the pattern.
    Want,
    /// Answers a `Want`: such a message is queued. Slot and high: the same pattern.
    Found,
    /// Likewise, but the message was next, and has been sent without credit.
    Passed,
}

impl Kind {
    #[inline]
    pub fn of(header: Header) -> Option<Self> {
        use Kind::*;
        const ALL: [Kind; 16] = [
            Eager, Start, More, Clear, Done, Cancel, Cancelled, Credit, Receipt, Resend, Chunk,
            Ack, Courtesy, Want, Found, Passed,
        ];
        ALL.get((header.low & 0xf) as usize).copied()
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
pub(super) fn slot(header: Header) -> u32 {
    header.low as u32 >> 8
}

#[inline(always)]
pub(super) fn sequence(header: Header) -> u32 {
    (header.low >> 32) as u32
}

#[inline(always)]
pub(super) fn stamped(header: Header, flags: u64, sequence: u32) -> Header {
    Header {
        low: header.low | flags | u64::from(sequence) << 32,
        ..header
    }
}

#[inline(always)]
pub(super) fn pair(upper: u32, lower: u32) -> u64 {
    u64::from(upper) << 32 | u64::from(lower)
}

#[inline(always)]
pub(super) fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// The high word of a chunk.
pub(super) fn chunk_word(link: usize, offset: usize) -> u64 {
    (link as u64) << 56 | offset as u64
}

/// The link and the offset in the high word of a chunk.
pub(super) fn chunk_parts(word: u64) -> (usize, usize) {
    ((word >> 56) as usize, (word % (1 << 56)) as usize)
}

/// Where a message goes and what it is matched by.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub peer: u32,
    /// The receiver's context.
    pub context: u32,
    /// The sender's.
    pub home: u32,
    pub source: u32,
    pub tag: i32,
}

impl Envelope {
    #[inline(always)]
    pub(super) fn header(self, kind: Kind) -> Header {
        kind.header(self.context, pair(self.source, self.tag as u32))
    }
}

/// What a receive accepts. A wildcard is a half of `key` with every bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub context: u32,
    pub(super) key: u64,
}

impl Pattern {
    /// The masks that turn a message's key into each pattern's that accepts it.
    pub(super) const WILDCARDS: [u64; 4] = [0, u32::MAX as u64, (u32::MAX as u64) << 32, u64::MAX];

    /// `source` and `tag` may be -1, for any.
    #[inline(always)]
    pub fn new(context: u32, source: i32, tag: i32) -> Self {
        Self {
            context,
            key: pair(source as u32, tag as u32),
        }
    }

    /// Which of [`Self::WILDCARDS`] this pattern uses.
    #[inline(always)]
    pub(super) fn shape(self) -> usize {
        ((self.key >> 63) << 1 | (self.key >> 31) & 1) as usize
    }

    #[inline(always)]
    pub(super) fn accepts(self, key: u64) -> bool {
        key == self.key || key | Self::WILDCARDS[self.shape()] == self.key
    }

    pub(super) fn source(self) -> Option<u32> {
        Some(halves(self.key).0).filter(|&source| source != u32::MAX)
    }
}

/// Announces a message that takes more than one frame, or whose sender waits for the match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Start {
    pub total: usize,
    /// How many bytes follow unasked, in `More` frames.
    pub eager: usize,
    /// The sender's handle, if it waits for an answer.
    pub send: Option<u32>,
    /// Where the receiver may read the message itself, if there are keys.
    pub address: u64,
    pub checksum: u32,
    pub keys: Keys,
}

impl Start {
    /// With one key, this fills the rest of a cache line of sm.
    const FIXED: usize = 28;

    pub fn encode(&self) -> ArrayVec<u8, { Self::FIXED + Keys::ENCODED }> {
        let mut fixed = [0; Self::FIXED];
        fixed[..8].copy_from_slice(&(self.total as u64).to_le_bytes());
        fixed[8..12].copy_from_slice(&(self.eager as u32).to_le_bytes());
        fixed[12..16].copy_from_slice(&self.send.unwrap_or(u32::MAX).to_le_bytes());
        fixed[16..24].copy_from_slice(&self.address.to_le_bytes());
        fixed[24..].copy_from_slice(&self.checksum.to_le_bytes());
        let mut bytes = ArrayVec::new();
        let _fits = bytes.try_extend_from_slice(&fixed);
        bytes.extend(self.keys.bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (total, rest) = bytes.split_first_chunk()?;
        let (eager, rest) = rest.split_first_chunk()?;
        let (send, rest) = rest.split_first_chunk()?;
        let (address, rest) = rest.split_first_chunk()?;
        let (checksum, keys) = rest.split_first_chunk()?;
        let start = Self {
            total: u64::from_le_bytes(*total) as usize,
            eager: u32::from_le_bytes(*eager) as usize,
            send: Some(u32::from_le_bytes(*send)).filter(|&send| send != u32::MAX),
            address: u64::from_le_bytes(*address),
            checksum: u32::from_le_bytes(*checksum),
            keys: Keys::decode(keys),
        };
        let complete = start.eager == start.total || start.send.is_some();
        (start.eager <= start.total && complete).then_some(start)
    }
}

/// The length of the checksum that ends every payload under `csum`.
pub(super) const CHECKSUM_LEN: usize = 4;

pub(super) fn checksum(header: Header, payload: &[u8]) -> [u8; CHECKSUM_LEN] {
    crc32c::crc32c_append(crc32c::crc32c(&header.to_bytes()), payload).to_le_bytes()
}

/// The payload without its checksum, if that is right.
pub(super) fn verified(header: Header, payload: &[u8]) -> Option<&[u8]> {
    let (body, sum) = payload.split_last_chunk()?;
    (checksum(header, body) == *sum).then_some(body)
}
