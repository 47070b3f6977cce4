//! Hands a failure to the right error handler. An entry point whose call has failed passes the
//! error and its [`Owner`] to [`raise`], and returns the code that it gets.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, process, thread};

use trunkline::raw::{self, Class, Errhandler, Error};

use crate::abi::constants::{FILE_NULL, T_ERR_INVALID};
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Call, Output, Slot};
use crate::handles::lock;
use crate::{codes, kinds};

/// Whether the program gave `MPI_COMM_SELF` a handler. It orders nothing.
static SELF_HAS_HANDLER: AtomicBool = AtomicBool::new(false);

/// The handlers and handles of freed communicators, whose requests may yet fail. They are kept by
/// id, and ids are used again, which bounds the map.
static FREED: Mutex<BTreeMap<u32, (Errhandler, usize)>> = Mutex::new(BTreeMap::new());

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
    /// The handler of `MPI_COMM_SELF` or `MPI_COMM_WORLD`.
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

/// The handler for errors that belong to no object. MPI 4 moved it from `MPI_COMM_WORLD` to
/// `MPI_COMM_SELF`, so a program that leaves the latter alone is taken for an older one.
fn default_handler() -> Option<(Errhandler, usize)> {
    let comm = match SELF_HAS_HANDLER.load(Relaxed) {
        true => raw::comm_self(),
        false => raw::world(),
    };
    comm.ok().map(|comm| of_comm(comm))
}

/// The handler of the communicator on which a request failed.
fn request_handler(error: &Error) -> Option<(Errhandler, usize)> {
    match error.comm() {
        Some(comm) => Some(of_comm(comm)),
        None => lock(&FREED).get(&error.comm_id()?).cloned(),
    }
}

pub fn set_comm_handler(comm: &raw::Comm, handler: Errhandler) {
    if raw::comm_self().is_ok_and(|alone| alone.id() == comm.id()) {
        SELF_HAS_HANDLER.store(true, Relaxed);
    }
    comm.set_errhandler(handler);
}

/// Keeps the handler of a communicator that is being freed, for its pending requests.
pub fn keep_handler(comm: &raw::Comm) {
    let replaced = lock(&FREED).insert(comm.id(), of_comm(comm));
    // This may run a program's destructor, so the lock is released first.
    drop(replaced);
}

/// Runs the body of an entry point. A panic ends the process here, but an exception that a
/// program's error handler throws passes on to the caller.
#[inline(always)]
pub fn abort_on_panic<R>(body: impl FnOnce() -> R) -> R {
    struct Guard;

    impl Drop for Guard {
        #[cold]
        #[inline(never)]
        fn drop(&mut self) {
            if thread::panicking() {
                process::abort();
            }
        }
    }

    let guard = Guard;
    let result = body();
    mem::forget(guard);
    result
}

/// Leaves the null handle at `address`, where a failed call was to put a new one.
///
/// # Safety
/// As for [`Arg::new`].
#[cold]
#[inline(never)]
pub unsafe fn set_null<K: Output<kinds::Null>>(call: Call, address: Word, wide: bool) {
    // SAFETY: the caller's promise.
    let address = unsafe { Arg::new(call, "", address, wide) };
    let _no_address = Slot::<K>::new(address).set(kinds::Null);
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
    let (handler, handle) = request_handler(&error)
        .or_else(|| owner.handler(abi))
        .or_else(default_handler)
        .unwrap_or_default();
    if let Some(own) = kinds::Handler::behind(&handler) {
        let Some(class) = error.ft_cause() else {
            return own.call(handle, code);
        };
        // Handlers that recover go by the request's own class, and often leave by `longjmp`.
        raw::profile::leave();
        let cause = codes::of_ft_class(abi, class).unwrap_or(code);
        let changed = own.call(handle, cause);
        return if changed == cause { code } else { changed };
    }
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
