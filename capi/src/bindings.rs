//! The generated bindings, and the names that the rows of the table may use.

#![allow(unused, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]
#![allow(clippy::undocumented_unsafe_blocks)]

use trunkline::raw::datatype::Constructor::*;
use trunkline::raw::file::Direction::{Read, Write};
use trunkline::raw::file::Place;
use trunkline::raw::{self, Cartesian, Comm, Datatype, File, Group, Info, Op, Partitioned, Result};
use trunkline::raw::{SendBuffer, SendMode, Session, Window, user_errors};

use crate::abi::constants::*;
use crate::abi::{Abi, HandleType, Word};
use crate::addresses::{handle_of, number_of};
use crate::argument::{Arg, Array, Call, Input, Slot};
use crate::calls::collectives::Form;
use crate::calls::*;
use crate::codes;
use crate::kinds::{self, Family, NewKey};
use crate::profile;
use crate::raise::{Owner, abort_on_panic, blame, peek, raise, set_null, unsupported};

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
