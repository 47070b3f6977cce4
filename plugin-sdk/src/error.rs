//! The error that a plugin hands to the host.

use crate::abi::{self, Bytes, ErrorInfo};
use std::{fmt, io};

/// The result of a plugin's call.
pub type Result<T> = std::result::Result<T, Error>;

/// How far a failure reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Scope {
    /// Only this operation failed, or this peer or module is declined.
    Operation = abi::SCOPE_OPERATION,
    /// The path to the peer broke. It may come back, and other paths may work.
    Rail = abi::SCOPE_RAIL,
    /// The peer's process is gone.
    Peer = abi::SCOPE_PEER,
    /// The user's settings or limits are at fault, so the job must stop.
    Settings = abi::SCOPE_SETTINGS,
}

/// A failure with its cause. One pointer wide, to keep hot results in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    scope: Scope,
    os_error: i32,
    text: String,
}

impl Error {
    /// A failure whose `text` gives the cause and, where there is one, the remedy.
    #[cold]
    pub fn new(scope: Scope, text: impl Into<String>) -> Self {
        Self(Box::new(Details {
            scope,
            os_error: 0,
            text: text.into(),
        }))
    }

    /// Declines one operation or peer.
    pub fn declined(text: impl Into<String>) -> Self {
        Self::new(Scope::Operation, text)
    }

    /// The system's `cause` for failing at `action`.
    #[cold]
    pub fn os(scope: Scope, action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self::new(scope, format!("{action}: {cause}")).with_os_error(cause.raw_os_error())
    }

    /// How far the failure reaches.
    pub fn scope(&self) -> Scope {
        self.0.scope
    }

    /// Lends the error to the other side of the ABI.
    pub fn as_info(&self) -> ErrorInfo {
        ErrorInfo {
            scope: self.0.scope as u32,
            os_error: self.0.os_error,
            text: Bytes::text(&self.0.text),
        }
    }

    /// Copies an error from the other side of the ABI.
    ///
    /// # Safety
    /// `info.text` must be readable.
    pub unsafe fn from_info(info: &ErrorInfo) -> Self {
        let scope = match info.scope {
            abi::SCOPE_RAIL => Scope::Rail,
            abi::SCOPE_PEER => Scope::Peer,
            abi::SCOPE_SETTINGS => Scope::Settings,
            _ => Scope::Operation,
        };
        // SAFETY: the caller vouches for the text.
        Self::new(scope, unsafe { info.text.to_text() }).with_os_error(Some(info.os_error))
    }

    fn with_os_error(mut self, number: Option<i32>) -> Self {
        self.0.os_error = number.unwrap_or(0);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.text)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::new(Scope::Rail, cause.to_string()).with_os_error(cause.raw_os_error())
    }
}
