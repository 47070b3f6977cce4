//! Error handlers. Objects only store theirs; a binding invokes it when a call returns an error.

use std::sync::Arc;

use trunkline_framework::abort_on_error;

use super::Error;

/// The policy of a communicator, window, file or session.
#[derive(Clone, Default)]
pub enum Errhandler {
    /// `MPI_ERRORS_ARE_FATAL`.
    #[default]
    Fatal,
    /// `MPI_ERRORS_ABORT`, which ends the whole job too.
    Abort,
    /// `MPI_ERRORS_RETURN`.
    Return,
    /// The program's own function.
    User(Arc<dyn UserHandler>),
}

/// A program's error handler. A binding finds its own type again through [`Any`](std::any::Any).
pub trait UserHandler: std::any::Any + Send + Sync {
    /// Handles `error`, raised on the object that the binding calls `owner`.
    fn handle(&self, owner: usize, error: &Error);
}

impl Errhandler {
    /// Applies the policy to an error of the function `call`. A fatal one ends the job with
    /// `exit_code`.
    pub fn invoke(&self, owner: usize, call: &str, error: &Error, exit_code: i32) {
        match self {
            Self::Fatal | Self::Abort => abort_on_error(exit_code, call, &error.to_string()),
            Self::Return => {}
            Self::User(handler) => handler.handle(owner, error),
        }
    }
}
