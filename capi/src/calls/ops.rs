//! Operations that programs define.

use trunkline::raw::Result;
use trunkline::raw::datatype::{Datatype, Op};

use crate::abi::Word;
use crate::argument::Arg;
use crate::extra_state::ExtraState;
use crate::kinds::{OPS, callback_handle};

/// Both variants of `MPI_User_function`, in every ABI: the count and the handle are passed by
/// address, and on a little-endian machine a narrow value starts where its wide form does.
type UserFunction = unsafe extern "C" fn(*const u8, *mut u8, *mut Word, *mut Word);

/// `MPIX_User_function_x`, whose handle travels in a register whatever its width.
type FunctionWithState = unsafe extern "C" fn(*const u8, *mut u8, Word, Word, Word);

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

/// For Open MPI's `MPI::Op::Init`, which creates the operation before it gives the function.
pub fn set_function(op: Arg, function: Arg, state: Arg) -> Result<()> {
    let commutative = OPS.get(op)?.is_commutative();
    OPS.replace(op, with_state(function, None, commutative, state)?)
}

pub fn with_state(
    function: Arg,
    destructor: Option<Arg>,
    commutative: bool,
    state: Arg,
) -> Result<Op> {
    let abi = function.abi();
    // SAFETY: by the contract of `Arg` this is an `MPIX_User_function_x`.
    let function: FunctionWithState = unsafe { function.required_function() }?;
    let state = ExtraState::new(state, destructor);
    Ok(Op::user(
        commutative,
        move |input, inout, count, datatype: &Datatype| {
            let handle = callback_handle(abi, datatype);
            // SAFETY: the reducer supplies `count` elements of each operand.
            unsafe { function(input, inout, count as Word, handle, state.word()) };
        },
    ))
}
