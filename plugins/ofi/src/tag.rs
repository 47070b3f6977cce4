//! How a label fits libfabric's 64-bit tag: two flags, the context, the source and the tag.

use trunkline_plugin_sdk::abi::Label;
use trunkline_plugin_sdk::{Error, Result};

/// The receiver must acknowledge the message. Receives ignore this bit.
pub const SYNCHRONOUS: u64 = 1 << 63;
/// An acknowledgement, which no receive of the program matches.
const ACKNOWLEDGEMENT: u64 = 1 << 62;
const TAG: u64 = (1 << 31) - 1;
const RANKS: u64 = 1 << 18;
const SOURCE: u64 = (RANKS - 1) << 31;
const CONTEXT_SHIFT: u32 = 49;
const CONTEXTS: u32 = 1 << 13;

/// The tag, and the bits of it that a receive ignores.
pub fn encode(label: Label) -> Result<(u64, u64)> {
    if label.context >= CONTEXTS || i64::from(label.source) >= RANKS as i64 {
        return Err(Error::declined(format!(
            "ofi serves {} communicators of {RANKS} ranks; free some, or use the PML ob1",
            CONTEXTS / 2
        )));
    }
    let wild = |value: i32, field: u64| if value < 0 { field } else { 0 };
    let ignore = SYNCHRONOUS | wild(label.source, SOURCE) | wild(label.tag, TAG);
    let fields = (label.source as u64) << 31 & SOURCE | label.tag as u64 & TAG;
    Ok((
        u64::from(label.context) << CONTEXT_SHIFT | fields & !ignore,
        ignore,
    ))
}

pub fn decode(tag: u64) -> Label {
    Label {
        context: (tag >> CONTEXT_SHIFT) as u32 % CONTEXTS,
        source: ((tag & SOURCE) >> 31) as i32,
        tag: (tag & TAG) as i32,
    }
}

/// The tag with which `receiver` acknowledges a message. Messages with equal tags match in order,
/// so their acknowledgements need not be told apart.
pub fn acknowledgement(tag: u64, receiver: u32) -> u64 {
    ACKNOWLEDGEMENT | tag & !(SYNCHRONOUS | SOURCE) | u64::from(receiver) << 31 & SOURCE
}
