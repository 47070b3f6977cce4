//! What messages are matched by: a send has an [`Envelope`], and a receive a [`Pattern`].
//!
//! Both hold the source rank and the tag in one word, the *key*, so that a match is one comparison.

use crate::frame::{self, Kind, halves, pair};
use trunkline_plugin_sdk::Header;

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
    pub fn header(self, kind: Kind) -> Header {
        kind.header(self.context, pair(self.source, self.tag as u32))
    }

    /// The four patterns that accept it.
    pub fn patterns(self) -> [Pattern; 4] {
        Pattern::of(self.header(Kind::Eager)).with_wildcards()
    }
}

/// What a receive accepts. A wildcard is a half of `key` with every bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub context: u32,
    pub key: u64,
}

impl Pattern {
    /// The masks that turn a message's key into each pattern's that accepts it.
    const WILDCARDS: [u64; 4] = [0, u32::MAX as u64, (u32::MAX as u64) << 32, u64::MAX];

    /// `source` and `tag` may be -1, for any.
    #[inline(always)]
    pub fn new(context: u32, source: i32, tag: i32) -> Self {
        Self {
            context,
            key: pair(source as u32, tag as u32),
        }
    }

    /// The context and the key in a frame's header.
    #[inline(always)]
    pub fn of(header: Header) -> Self {
        Self {
            context: frame::slot(header),
            key: header.high,
        }
    }

    /// The patterns that accept what this one, which has no wildcard, does, in the order of shapes.
    #[inline]
    pub fn with_wildcards(self) -> [Self; 4] {
        Self::WILDCARDS.map(|wildcards| Self {
            key: self.key | wildcards,
            ..self
        })
    }

    /// Which of [`Self::WILDCARDS`] this pattern uses.
    #[inline(always)]
    pub fn shape(self) -> usize {
        Self::shape_of(self.key)
    }

    #[inline(always)]
    fn shape_of(key: u64) -> usize {
        ((key >> 63) << 1 | (key >> 31) & 1) as usize
    }

    #[inline(always)]
    pub fn accepts(self, key: u64) -> bool {
        Self::key_accepts(self.key, key)
    }

    /// Whether a pattern's key accepts a message's, in the same context.
    #[inline(always)]
    pub fn key_accepts(wanted: u64, key: u64) -> bool {
        key == wanted || key | Self::WILDCARDS[Self::shape_of(wanted)] == wanted
    }

    pub fn source(self) -> Option<u32> {
        Some(halves(self.key).0).filter(|&source| source != u32::MAX)
    }

    /// -1 for any.
    pub fn tag(self) -> i32 {
        self.key as i32
    }
}
