//! What a completed operation reports.

use trunkline_framework as framework;

use super::{ANY_SOURCE, ANY_TAG, Datatype, Error, PROC_NULL, Result};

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
    pub fn count(&self, datatype: &Datatype) -> Option<usize> {
        match datatype.size() {
            0 => (self.bytes == 0).then_some(0),
            size => self.bytes.is_multiple_of(size).then(|| self.bytes / size),
        }
    }

    /// The framework's status, or its fault as an error.
    #[inline(always)]
    pub(crate) fn check(status: framework::Status) -> Result<Self> {
        let framework::Status {
            source,
            tag,
            bytes,
            cancelled,
            fault,
        } = status;
        let status = Self {
            source,
            tag,
            bytes,
            cancelled,
        };
        match fault {
            None => Ok(status),
            Some(fault) => Err(status.failed(fault)),
        }
    }

    #[cold]
    fn failed(self, fault: framework::Fault) -> Error {
        let error = match fault {
            framework::Fault::Truncated => {
                let Self {
                    source, tag, bytes, ..
                } = self;
                let message = format!(
                    "the message from rank {source} with tag {tag} is longer than the receive \
                     buffer of {bytes} bytes; receive with a larger count"
                );
                Error::new(super::Class::Truncate, message)
            }
            fault => fault.into(),
        };
        error.with_status(self)
    }
}

impl Default for Status {
    fn default() -> Self {
        Self::EMPTY
    }
}
