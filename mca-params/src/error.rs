//! What can be wrong with a setting.

use std::path::PathBuf;

use crate::{Kind, Setting, Source};

/// A problem that stops the job. Each names the value, its origin and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value that its parameter cannot take.
    #[error("parameter {name} = {value:?} (from {origin}): {reason}")]
    Value {
        /// The parameter, as the user spelt it.
        name: String,
        /// The text that was given.
        value: String,
        /// Where it was given.
        origin: Source,
        /// What is wrong, and what would be right.
        reason: String,
    },
    /// A file that cannot be read, or is past a limit.
    #[error("cannot read {}: {reason}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// Why not.
        reason: String,
    },
    /// A malformed line in a file.
    #[error("{}:{line}: {reason}", path.display())]
    Line {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
        /// What is wrong, and what would be right.
        reason: String,
    },
    /// The launcher's hand-over is damaged or too large.
    #[error("{variable}: {0}", variable = crate::FORWARD_VARIABLE)]
    Forward(String),
    /// Two pieces of code disagree about a parameter's type.
    #[error("parameter {name} is declared both as {first} and as {second}; rename one of them")]
    Redeclared {
        /// The parameter.
        name: String,
        /// Its type in the first declaration.
        first: Kind,
        /// Its type in the second.
        second: Kind,
    },
}

impl Error {
    pub(crate) fn invalid(setting: &Setting, reason: impl Into<String>) -> Self {
        Self::Value {
            name: setting.name.clone(),
            value: setting.value.clone(),
            origin: setting.source.clone(),
            reason: reason.into(),
        }
    }
}
