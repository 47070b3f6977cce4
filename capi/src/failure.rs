//! What makes a call fail.

use crate::abi::Constant;
use crate::abi::constants::*;

/// The result of a call.
pub type Result<T> = std::result::Result<T, Failure>;

/// An error class and a message. It is one pointer, so that results fit in registers.
pub struct Failure(pub Box<(Constant, String)>);

impl Failure {
    #[cold]
    pub fn new(class: Constant, message: impl Into<String>) -> Self {
        Self(Box::new((class, message.into())))
    }
}

impl From<trunkline_datatype::Error> for Failure {
    #[cold]
    fn from(error: trunkline_datatype::Error) -> Self {
        Self::new(ERR_ARG, error.to_string())
    }
}
