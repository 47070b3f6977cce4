//! Start-up, sessions and the environment.

use trunkline::raw::{self, Class, Config, Error, Info, Result, Session, ThreadLevel};

use super::not_negative;
use crate::abi::Abi;
use crate::abi::constants::*;
use crate::argument::{Arg, Call, Slot};
use crate::kinds::{self, PointerOut, SESSIONS, Size, TextOut};

pub fn init(argc: Arg, argv: Arg) -> Result<()> {
    init_thread(argc, argv, ThreadLevel::Single).map(drop)
}

pub fn init_thread(argc: Arg, _argv: Arg, threads: ThreadLevel) -> Result<ThreadLevel> {
    let provided = raw::init(Config {
        threads,
        ..Config::default()
    })?;
    raw::world()?.set_handle(argc.abi().value(COMM_WORLD) as usize);
    raw::comm_self()?.set_handle(argc.abi().value(COMM_SELF) as usize);
    Ok(provided)
}

/// The whole job ends even if `comm` is invalid.
pub fn abort(comm: Arg, code: i32) {
    let message = "the program called MPI_Abort";
    match kinds::find_comm(comm.abi(), comm.word) {
        Some(comm) => comm.abort(code, message),
        None => raw::abort(code, message),
    }
}

pub fn thread_level() -> Result<ThreadLevel> {
    raw::thread_level()
        .ok_or_else(|| Error::new(Class::Other, "MPI is not initialised; call MPI_Init first"))
}

pub fn finalize_session(session: Slot<kinds::Session>) -> Result<()> {
    session.get()?.finalize()?;
    SESSIONS.free(session)
}

pub fn nth_pset(
    _: &Session,
    _: &Info,
    index: usize,
    length: Slot<Size>,
    name: TextOut,
) -> Result<()> {
    let count = Session::PSETS.len();
    let beyond = || {
        Error::new(
            Class::Arg,
            format!("argument 'n' is {index}, but there are {count} process sets"),
        )
    };
    let pset = Session::PSETS.get(index).ok_or_else(beyond)?;
    name.write(pset, length.get()?)?;
    length.set(pset.len() + 1)
}

pub fn version(call: Call) -> (i32, i32) {
    match call.abi {
        Abi::Mpich => raw::VERSION,
        _ => (
            call.abi.value(VERSION) as i32,
            call.abi.value(SUBVERSION) as i32,
        ),
    }
}

pub fn allocate(size: isize, info: &Info, memory: PointerOut) -> Result<()> {
    const CACHE_LINE: usize = 64;
    let size = not_negative("size", size, Class::Arg)?;
    let wanted = info
        .get("mpi_minimum_memory_alignment")
        .and_then(|text| text.parse().ok());
    let alignment = wanted
        .filter(|bytes: &usize| bytes.is_power_of_two())
        .unwrap_or(0)
        .max(CACHE_LINE);
    let mut address = std::ptr::null_mut();
    // SAFETY: `address` is writable, and the alignment is a power of two above a pointer's size.
    if unsafe { libc::posix_memalign(&mut address, alignment, size) } != 0 {
        return Err(Error::no_memory(format!(
            "{size} bytes cannot be allocated"
        )));
    }
    memory.set(address as usize);
    Ok(())
}

/// # Safety
/// `memory` must have come from [`allocate`].
pub unsafe fn deallocate(memory: Arg) {
    // SAFETY: the caller's promise.
    unsafe { libc::free(memory.pointer()) }
}

/// The standard has the library itself ignore the level; the call is there for profilers.
pub fn profiling_level(_: i32) {}
