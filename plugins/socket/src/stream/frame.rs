//! The form of a frame on the wire: its payload's length in four little-endian bytes, the host's
//! header, and the payload.

use trunkline_plugin_sdk::Header;

pub(super) const PREFIX_LEN: usize = 4 + Header::LEN;

/// The longest payload that is sent or accepted.
pub(crate) const MAX_PAYLOAD: usize = 1 << 30;

#[inline]
pub(super) fn encode_prefix(header: Header, len: usize) -> [u8; PREFIX_LEN] {
    let mut prefix = [0; PREFIX_LEN];
    prefix[..4].copy_from_slice(&(len as u32).to_le_bytes());
    prefix[4..].copy_from_slice(&header.to_bytes());
    prefix
}

#[inline]
pub(super) fn decode_prefix(prefix: &[u8; PREFIX_LEN]) -> (Header, usize) {
    let [a, b, c, d, header @ ..] = *prefix;
    let len = u32::from_le_bytes([a, b, c, d]);
    (Header::from_bytes(header), len as usize)
}
