//! What a completed operation reports.

use super::Datatype;

/// Receives from any rank.
pub const ANY_SOURCE: i32 = trunkline_framework::ANY;
/// Receives a message with any tag.
pub const ANY_TAG: i32 = trunkline_framework::ANY;
/// A rank with which communication succeeds at once and moves nothing.
pub const PROC_NULL: i32 = -3;
/// The largest tag, unless the fabric lowers it to [`max_tag`](super::max_tag).
pub const TAG_UB: i32 = i32::MAX;

/// The envelope and length of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
    /// The length of the data, without gaps.
    pub bytes: usize,
    /// Whether the operation was cancelled instead of completing.
    pub cancelled: bool,
}

impl Status {
    /// The status of a null or inactive request.
    pub const EMPTY: Self = Self {
        source: ANY_SOURCE,
        tag: ANY_TAG,
        bytes: 0,
        cancelled: false,
    };
    /// The status of a receive from [`PROC_NULL`].
    pub const FROM_NOBODY: Self = Self {
        source: PROC_NULL,
        ..Self::EMPTY
    };

    /// How many whole `datatype`s arrived; `None` if the last is incomplete.
    #[inline]
    pub fn count(&self, datatype: &Datatype) -> Option<usize> {
        match datatype.size() {
            0 => (self.bytes == 0).then_some(0),
            size => self.bytes.is_multiple_of(size).then(|| self.bytes / size),
        }
    }
}

impl Default for Status {
    fn default() -> Self {
        Self::EMPTY
    }
}
