//! Handing a failure to the right error handler.

use trunkline::raw::{self, Class, Errhandler, Error};

use crate::abi::constants::{FILE_NULL, T_ERR_INVALID};
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Call, Slot};
use crate::{codes, kinds};

/// The object whose error handler a failed call invokes.
#[derive(Clone, Copy)]
pub enum Owner {
    Comm(Word),
    Session(Word),
    /// The handler given to a call that was to create its object.
    Errhandler(Word),
    File(Word),
    Win(Word),
    /// The default handler of files.
    Files,
    /// The tool interface, which only returns its errors.
    Tool,
    /// The handler of `MPI_COMM_SELF`.
    Nobody,
}

impl Owner {
    /// The handler and the handle to give it, unless the object does not exist.
    fn handler(self, abi: Abi) -> Option<(Errhandler, usize)> {
        match self {
            Owner::Comm(handle) => kinds::find_comm(abi, handle).map(|comm| of_comm(comm)),
            Owner::Session(handle) => {
                Some((kinds::SESSIONS.find(handle)?.errhandler(), handle as usize))
            }
            Owner::Errhandler(handle) => Some((kinds::find_errhandler(abi, handle)?, 0)),
            Owner::File(handle) => match kinds::FILES.find(handle) {
                Some(file) => Some((file.errhandler(), handle as usize)),
                None => Owner::Files.handler(abi),
            },
            Owner::Files => Some((
                raw::File::default_errhandler(),
                abi.value(FILE_NULL) as usize,
            )),
            Owner::Tool => Some((Errhandler::Return, 0)),
            Owner::Win(handle) => Some(of_comm(kinds::WINDOWS.find(handle)?.comm())),
            Owner::Nobody => None,
        }
    }
}

fn of_comm(comm: &raw::Comm) -> (Errhandler, usize) {
    (comm.errhandler(), comm.handle())
}

/// The handle at `address`, or zero if that is null.
///
/// # Safety
/// As for [`Arg::new`].
pub unsafe fn peek(call: Call, address: Word, wide: bool) -> Word {
    // SAFETY: the caller's promise.
    let address = unsafe { Arg::new(call, "", address, wide) };
    Slot::<kinds::Comm>::new(address)
        .current()
        .map_or(0, |handle| handle.word)
}

/// Names the argument at fault in a failure from `raw`, which does not know C's names.
#[cold]
#[inline(never)]
pub fn blame(error: Error, suspects: &[(Class, &str)]) -> Error {
    match suspects.iter().find(|(class, _)| *class == error.class()) {
        Some((_, names)) if !error.message().contains("argument '") => error.about(names),
        _ => error,
    }
}

/// Invokes the error handler, and gives the code that `function` then returns.
#[cold]
#[inline(never)]
pub fn raise(abi: Abi, function: &str, owner: Owner, error: Error) -> i32 {
    let code = match (owner, error.code()) {
        (Owner::Tool, None) => abi.value(T_ERR_INVALID) as i32,
        _ => codes::of_error(abi, &error),
    };
    codes::remember(code, format!("{function}: {}", error.message()));
    let (handler, handle) = (error.comm().map(|comm| of_comm(comm)))
        .or_else(|| owner.handler(abi))
        .or_else(|| raw::comm_self().ok().map(|comm| of_comm(comm)))
        .unwrap_or_default();
    handler.invoke(handle, function, &error, code);
    code
}

#[cold]
#[inline(never)]
pub fn unsupported(abi: Abi, function: &str, owner: Owner) -> i32 {
    let message =
        "Trunkline does not support this function; docs/mpi-support.md lists those it does";
    raise(
        abi,
        function,
        owner,
        Error::new(Class::UnsupportedOperation, message),
    )
}
