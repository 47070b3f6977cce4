//! Ranks, tags and statuses in Rust's terms.

use super::Element;
use crate::raw::{self, ANY_SOURCE, ANY_TAG, PROC_NULL};

/// Any source, or any tag.
#[derive(Debug, Clone, Copy)]
pub struct Any;

/// Where a message goes: a rank, or an `Option` of one, in which `None` is `MPI_PROC_NULL`.
#[derive(Debug, Clone, Copy)]
pub struct Destination(pub(crate) i32);

/// Where a message comes from: as [`Destination`], or [`Any`].
#[derive(Debug, Clone, Copy)]
pub struct Source(pub(crate) i32);

/// The tag that a receive wants: a number below 2<sup>31</sup>, or [`Any`].
#[derive(Debug, Clone, Copy)]
pub struct Tag(pub(crate) i32);

/// A number too large for a rank must not wrap round to a valid one.
#[inline]
pub(crate) fn raw_rank(rank: usize) -> i32 {
    i32::try_from(rank).unwrap_or(i32::MAX)
}

/// A number too large for a tag must not become the wildcard.
#[inline]
pub(crate) fn raw_tag(tag: u32) -> i32 {
    i32::try_from(tag).unwrap_or(i32::MIN)
}

macro_rules! conversions {
    ($($target:ident from $source:ty = $convert:expr;)*) => {$(
        impl From<$source> for $target {
            #[inline]
            fn from(value: $source) -> Self {
                let convert: fn($source) -> i32 = $convert;
                Self(convert(value))
            }
        }
    )*};
}

conversions! {
    Destination from usize = raw_rank;
    Destination from Option<usize> = |rank| rank.map_or(PROC_NULL, raw_rank);
    Source from usize = raw_rank;
    Source from Option<usize> = |rank| rank.map_or(PROC_NULL, raw_rank);
    Source from Any = |_| ANY_SOURCE;
    Tag from u32 = raw_tag;
    Tag from Any = |_| ANY_TAG;
}

/// What is known about a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status(pub(crate) raw::Status);

impl Status {
    /// The sender; `None` after a receive from nobody.
    pub fn source(&self) -> Option<usize> {
        self.0.source.try_into().ok()
    }

    /// The tag; `None` after a receive from nobody.
    pub fn tag(&self) -> Option<u32> {
        self.0.tag.try_into().ok()
    }

    /// The number of elements; `None` if the message is not a whole number of them.
    pub fn count<T: Element>(&self) -> Option<usize> {
        self.0.count(&T::datatype())
    }

    /// Whether the operation was cancelled instead of completing.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled
    }
}
