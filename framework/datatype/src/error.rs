//! What can be wrong with a datatype or an operation.

use crate::Builtin;

/// How many constructors may be nested; each dimension of an array type counts as one.
pub const MAX_NESTING: usize = 256;

/// The result of building or using a datatype.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a datatype could not be built, decoded or reduced.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A constructor's argument is out of range.
    #[error("{0}")]
    Argument(String),
    /// A size or a bound does not fit an address.
    #[error("the datatype's size or extent exceeds 2^63 bytes; check its counts and strides")]
    Overflow,
    /// Constructors are nested deeper than [`MAX_NESTING`].
    #[error("datatypes nest at most {MAX_NESTING} deep; build this one with fewer levels")]
    TooDeep,
    /// The operation is not defined on the datatype.
    #[error("{} is not defined on {datatype}; use another type or a user operation", op.name())]
    Undefined {
        /// The operation.
        op: Builtin,
        /// A description of the datatype.
        datatype: &'static str,
    },
    /// The bytes did not come from [`Datatype::serialize`](crate::Datatype::serialize).
    #[error("the description of a datatype is damaged")]
    Malformed,
}
