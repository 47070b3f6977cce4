//! The generated bindings, and the names that they may use.

#![allow(unused, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks)]

use trunkline::raw::Result;

use crate::abi::{Abi, HandleType, Word};
use crate::addresses::{handle_of, number_of};
use crate::argument::{Arg, Array, Call, Input, Slot};
use crate::calls::*;
use crate::kinds;
use crate::raise::{Owner, abort_on_panic, blame, peek, raise, set_null, unsupported};

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
