//! Conversions between languages, and what the library says about its ABI.

use std::ptr;

use trunkline::raw::datatype::Predefined;
use trunkline::raw::{Class, Error, Info, Result};

use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Call, Input, Slot};
use crate::kinds::{self, ConstStatus, Null};

/// Every handle's number fits 32 bits, and is its integer form.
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
        Abi::Standard => (1, 0),
        _ => (-1, -1),
    }
}

pub fn abi_info() -> Info {
    let sizes = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"];
    sizes
        .into_iter()
        .map(|key| (key, size_of::<Word>().to_string()))
        .collect()
}

/// The other ABIs have no answer: their headers differ in which optional types have a handle.
pub fn fortran_info(call: Call, info: Slot<kinds::Info>) -> Result<()> {
    match call.abi {
        Abi::Standard => info.set(fortran_types()),
        _ => info.set(Null),
    }
}

/// The sizes of Fortran's default types, and which of its optional types exist.
fn fortran_types() -> Info {
    const SIZED: &str = "logical integer real double_precision";
    const OPTIONAL: &str = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 \
        integer4 integer8 integer16 real2 real4 real8 real16 complex4 complex8 complex16 \
        complex32 double_complex";
    let find = |name: &str| {
        let name = format!("MPI_{}", name.to_uppercase());
        Predefined::ALL.iter().find(|each| each.name() == name)
    };
    let size = |name| Some((format!("mpi_{name}_size"), find(name)?.size().to_string()));
    let support = |name| {
        (
            format!("mpi_{name}_supported"),
            find(name).is_some().to_string(),
        )
    };
    let sizes = SIZED.split(' ').filter_map(size);
    sizes.chain(OPTIONAL.split(' ').map(support)).collect()
}

/// Stores `.TRUE.` and `.FALSE.`, which are one and zero, as logicals of `size` bytes.
pub fn fortran_booleans(size: usize, yes: Arg, no: Arg) -> Result<bool> {
    if !size.is_power_of_two() || size > size_of::<u128>() {
        let complaint = format!("argument 'logical_size' is {size}, but must be 1, 2, 4, 8 or 16");
        return Err(Error::new(Class::Arg, complaint));
    }
    for (destination, value) in [(yes, 1_u128), (no, 0)] {
        destination.require_address()?;
        // SAFETY: by the contract of `Arg` the destination holds `size` bytes, as does the source.
        unsafe { ptr::copy(value.to_le_bytes().as_ptr(), destination.pointer(), size) };
    }
    Ok(true)
}

/// The standard lets Fortran be described once, and this library is built with a description.
pub fn fortran_is_known(_: Call) -> Result<()> {
    let complaint = "Fortran's types are already set, to gfortran's defaults, and cannot change";
    Err(Error::new(Class::Abi, complaint))
}
