//! The payload of an RTS frame, which announces a message that takes more than one frame, or whose
//! sender waits for the match.

use crate::bml::Keys;
use crate::frame::{PIECE, SEQUENCED};
use arrayvec::ArrayVec;
use trunkline_plugin_sdk::Header;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Rts {
    pub total: usize,
    /// How many bytes follow unasked, in FRAG frames.
    pub eager: usize,
    /// The sender's handle, if it waits for an answer.
    pub send: Option<u32>,
    /// Where the receiver may read the message itself, if there are keys.
    pub address: u64,
    pub checksum: u32,
    pub keys: Keys,
    /// Its frame was sequenced, so the sender may have to repeat chunks, and waits for a FIN.
    pub may_resend: bool,
}

impl Rts {
    /// With one key, this fills the rest of a cache line of sm.
    const FIXED: usize = 28;

    /// The flags of its frame.
    pub fn flags(&self) -> u64 {
        if self.keys.are_stripes() { PIECE } else { 0 }
    }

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

    pub fn decode(header: Header, bytes: &[u8]) -> Option<Self> {
        let (total, rest) = bytes.split_first_chunk()?;
        let (eager, rest) = rest.split_first_chunk()?;
        let (send, rest) = rest.split_first_chunk()?;
        let (address, rest) = rest.split_first_chunk()?;
        let (checksum, keys) = rest.split_first_chunk()?;
        let rts = Self {
            total: u64::from_le_bytes(*total) as usize,
            eager: u32::from_le_bytes(*eager) as usize,
            send: Some(u32::from_le_bytes(*send)).filter(|&send| send != u32::MAX),
            address: u64::from_le_bytes(*address),
            checksum: u32::from_le_bytes(*checksum),
            keys: match header.low & PIECE {
                0 => Keys::decode(keys),
                _ => Keys::decode_stripes(keys),
            },
            may_resend: header.low & SEQUENCED != 0,
        };
        let complete = rts.eager == rts.total || rts.send.is_some();
        (rts.eager <= rts.total && complete).then_some(rts)
    }
}
