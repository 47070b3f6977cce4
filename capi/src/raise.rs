//! Handing a failure to the right error handler.

use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Call, Slot};
use crate::failure::Failure;
use crate::kinds;

/// The object whose error handler a failed call invokes.
#[allow(dead_code, reason = "only the default handlers exist so far")]
pub enum Owner {
    Comm(Word),
    Errhandler(Word),
    File(Word),
    Session(Word),
    Win(Word),
    /// The default handler of files.
    Files,
    /// The tool interface, which only returns its errors.
    Tool,
    /// The handler of `MPI_COMM_SELF`.
    Nobody,
}

/// The handle at `address`, or zero if that is null.
///
/// # Safety
/// As for [`Arg::new`].
pub unsafe fn peek(call: Call, address: Word, wide: bool) -> Word {
    // SAFETY: the caller's promise.
    let address = unsafe { Arg::new(call, "", address, wide) };
    Slot::<kinds::Op>::new(address)
        .current()
        .map_or(0, |handle| handle.word)
}

/// Invokes the error handler, and gives the code that `function` then returns.
#[cold]
pub fn raise(abi: Abi, function: &str, owner: Owner, failure: Failure) -> i32 {
    let (class, message) = *failure.0;
    let code = abi.value(class) as i32;
    if !matches!(owner, Owner::Tool | Owner::File(_) | Owner::Files) {
        eprintln!("{function}: {message} ({})", class.name);
        std::process::exit(code);
    }
    code
}

#[cold]
pub fn unsupported(abi: Abi, function: &str, owner: Owner) -> i32 {
    let message = "Trunkline does not support this function; see its page of supported functions";
    raise(
        abi,
        function,
        owner,
        Failure::new(ERR_UNSUPPORTED_OPERATION, message),
    )
}
