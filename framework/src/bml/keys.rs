//! The keys with which a peer reaches a buffer, and how a message is divided into stripes.
//!
//! Either each key opens the whole buffer, or each stands for one stripe of a message.

use arrayvec::ArrayVec;
use std::ops::Range;

/// How many links one operation is striped over.
pub(super) const MAX_RAILS: usize = 4;

/// Starts both halves of an encoded stripe. A release that knows no stripes takes it for the index
/// of a module that it has no link to, and asks for chunks.
const NO_MODULE: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Key {
    /// The index of the module that made it.
    pub module: u8,
    pub value: u64,
    /// Otherwise there is no value, and the reader must ask for one.
    pub is_registered: bool,
    /// The weight of its stripe, or 0 if it opens the whole buffer.
    pub share: u16,
    /// Unless this is 0, it opens only so much of its stripe, and the reader asks for the rest in
    /// pieces that are no longer.
    pub piece_len: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Keys(pub(super) ArrayVec<Key, MAX_RAILS>);

impl Keys {
    pub const MOST: usize = MAX_RAILS;
    /// A key to the whole buffer takes one such group of bytes, and a stripe two.
    const GROUP: usize = 9;
    pub const ENCODED: usize = 2 * Self::GROUP * MAX_RAILS;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_stripes(&self) -> bool {
        self.0.first().is_some_and(|key| key.share > 0)
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let mut bytes = ArrayVec::<u8, { Self::ENCODED }>::new();
        let mut add = |first, word: u64| {
            bytes.push(first);
            let _fits = bytes.try_extend_from_slice(&word.to_le_bytes());
        };
        for key in &self.0 {
            if key.share == 0 {
                add(key.module, key.value);
                continue;
            }
            let stripe = u64::from(key.piece_len) << 32
                | u64::from(key.share) << 16
                | u64::from(key.is_registered) << 8
                | u64::from(key.module);
            add(NO_MODULE, key.value);
            add(NO_MODULE, stripe);
        }
        bytes.into_iter()
    }

    /// Reads keys to a whole buffer.
    pub fn decode(bytes: &[u8]) -> Self {
        let (groups, _) = bytes.as_chunks::<{ Self::GROUP }>();
        (groups.iter())
            .map(|&[module, value @ ..]| (module, u64::from_le_bytes(value)))
            .collect()
    }

    pub fn decode_stripes(bytes: &[u8]) -> Self {
        let (groups, _) = bytes.as_chunks::<{ Self::GROUP }>();
        let key = |&[[_, value @ ..], [_, stripe @ ..]]: &[[u8; Self::GROUP]; 2]| {
            let stripe = u64::from_le_bytes(stripe);
            Key {
                module: stripe as u8,
                value: u64::from_le_bytes(value),
                is_registered: stripe >> 8 & 1 != 0,
                share: ((stripe >> 16) as u16).max(1),
                piece_len: (stripe >> 32) as u32,
            }
        };
        Self(
            groups
                .as_chunks()
                .0
                .iter()
                .take(MAX_RAILS)
                .map(key)
                .collect(),
        )
    }

    /// A module's key to the whole buffer.
    pub fn of(&self, module: u8) -> Option<u64> {
        let key = (self.0.iter()).find(|key| key.module == module && key.share == 0);
        key.map(|key| key.value)
    }

    /// The stripes of a message of `len` bytes, in the order of their keys.
    pub(super) fn stripes(&self, len: usize) -> ArrayVec<Range<usize>, MAX_RAILS> {
        divide(len, self.0.iter().map(|key| key.share.into()))
    }
}

/// Collects keys to a whole buffer, each with the index of its module.
impl FromIterator<(u8, u64)> for Keys {
    fn from_iter<T: IntoIterator<Item = (u8, u64)>>(keys: T) -> Self {
        let key = |(module, value)| Key {
            module,
            value,
            is_registered: true,
            ..Key::default()
        };
        Self(keys.into_iter().take(MAX_RAILS).map(key).collect())
    }
}

/// Divides `len` bytes by at most [`MAX_RAILS`] weights.
pub(super) fn divide(
    len: usize,
    weights: impl Iterator<Item = u64> + Clone,
) -> ArrayVec<Range<usize>, MAX_RAILS> {
    let (mut start, mut left) = (0, weights.clone().map(u128::from).sum::<u128>());
    let stripe = |weight| {
        let len = match left == weight {
            true => len - start,
            false => ((len - start) as u128 * weight / left) as usize,
        };
        (start, left) = (start + len, left - weight);
        start - len..start
    };
    weights.map(u128::from).map(stripe).collect()
}

/// What to register for a stripe. It starts up to a quarter earlier, at a round offset, so that a
/// module's cache also serves the stripes of somewhat shorter messages from the same buffer.
pub(super) fn with_margin(stripe: &Range<usize>) -> Range<usize> {
    let step = 1 << (stripe.len() / 4).max(1).ilog2();
    stripe.start & !(step - 1)..stripe.end
}
