//! Operations that programs define.

use trunkline::raw::Result;
use trunkline::raw::datatype::{Datatype, Op};

use crate::abi::Word;
use crate::argument::{Arg, Slot};
use crate::kinds::{self, Null, OPS, callback_handle};

/// Both variants of `MPI_User_function`, in every ABI: the count and the handle are passed by
/// address, and on a little-endian machine a narrow value starts where its wide form does.
type UserFunction = unsafe extern "C" fn(*const u8, *mut u8, *mut Word, *mut Word);

pub fn create(function: Arg, commutative: bool) -> Result<Op> {
    let call = function.call;
    // SAFETY: by the contract of `Arg` this is an `MPI_User_function`.
    let function: UserFunction = unsafe { function.required_function() }?;
    let most = if call.large {
        usize::MAX
    } else {
        i32::MAX as usize
    };
    Ok(Op::user(
        commutative,
        move |input, inout, count, datatype: &Datatype| {
            for done in (0..count).step_by(most) {
                let offset = done as isize * datatype.extent();
                let (input, inout) = (input.wrapping_offset(offset), inout.wrapping_offset(offset));
                let mut length = most.min(count - done) as Word;
                let mut handle = callback_handle(call.abi, datatype);
                // SAFETY: the reducer supplies `count` elements of each operand.
                unsafe { function(input, inout, &mut length, &mut handle) };
            }
        },
    ))
}

pub fn free(op: Slot<kinds::Op>) -> Result<()> {
    OPS.remove(op.current()?)?;
    op.set(Null)
}
