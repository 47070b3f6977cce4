//! MPI datatypes and reduction operations, free of any ABI and of communication.
//!
//! A [`Datatype`] describes memory. It is compiled into a [`Layout`]: nested copy loops that can
//! start at any byte of the *packed stream*, which is the data of successive elements without
//! gaps. A [`Buffer`] ties a layout to an address and is what protocols move. An [`Op`] resolved
//! for a datatype is a [`Reducer`].
//!
//! ```
//! use trunkline_datatype::{Buffer, Datatype};
//!
//! let mut matrix = [1u8, 2, 3, 4, 5, 6];
//! let column = Datatype::vector(2, 1, 3, &Datatype::BYTE)?;
//! let buffer = Buffer::typed(matrix.as_mut_ptr(), 1, &column);
//! let mut packed = [0; 2];
//! // SAFETY: the column lies inside `matrix`.
//! unsafe { buffer.pack(0, &mut packed) };
//! assert_eq!(packed, [1, 4]);
//! # Ok::<(), trunkline_datatype::Error>(())
//! ```

#![deny(unsafe_code)]

mod array;
mod bounds;
#[allow(unsafe_code)]
mod buffer;
mod builtin;
mod constructor;
mod datatype;
mod error;
mod external32;
#[allow(unsafe_code)]
mod layout;
#[allow(unsafe_code)]
mod op;
mod predefined;
mod typemap;
mod wire;

pub use array::{Distribution, Order, Partition, Slice};
pub use buffer::Buffer;
pub use builtin::Builtin;
pub use constructor::Constructor;
pub use datatype::Datatype;
pub use error::{Error, MAX_NESTING, Result};
pub use layout::{Layout, Run, Runs};
pub use op::{Op, Reducer, UserFunction};
pub use predefined::{Predefined, TypeClass};
