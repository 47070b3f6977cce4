//! Conversions between languages, and what the library says about its ABI.

use std::ptr;

use trunkline::raw::{Info, Result};

use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Call, Input};
use crate::kinds::ConstStatus;

/// Every handle fits 32 bits, so its integer form is the same bits.
pub fn same_handle(handle: Arg) -> Word {
    Word::from(handle.word as u32)
}

/// C and both Fortran interfaces lay a status out alike.
pub fn copy_status(from: Arg, to: Arg) -> Result<()> {
    ConstStatus::read(from)?;
    ConstStatus::read(to)?;
    let length = from.abi().value(F_STATUS_SIZE) as usize;
    // SAFETY: neither is ignored, so by the contract of `Arg` both are statuses.
    unsafe { ptr::copy(from.pointer::<i32>(), to.pointer(), length) };
    Ok(())
}

pub fn abi_version(call: Call) -> (i32, i32) {
    match call.abi {
        Abi::Mpich => (-1, -1),
        Abi::Standard => (1, 0),
    }
}

pub fn abi_info() -> Info {
    let sizes = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"];
    sizes
        .into_iter()
        .map(|key| (key, size_of::<Word>().to_string()))
        .collect()
}
