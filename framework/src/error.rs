//! The error of everything that is not on a message's path.

use std::fmt;

/// A failure, in words that give the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

macro_rules! convert {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(cause: $source) -> Self {
                Self(cause.to_string())
            }
        }
    )*};
}

convert!(
    mca_params::Error,
    trunkline_bootstrap::Error,
    trunkline_plugin_sdk::Error
);
