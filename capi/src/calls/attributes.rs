//! The attributes of communicators, windows and datatypes, and the names of datatypes.

use std::sync::atomic::{AtomicI32, Ordering};

use trunkline::raw::datatype::Constructor;
use trunkline::raw::{self, Comm, Datatype, Result, user_errors};

use crate::abi::Constant;
use crate::abi::constants::*;
use crate::argument::{Arg, Input, Slot};
use crate::codes;
use crate::handles::lock;
use crate::kinds::{self, AttributeOut, Family, KeyNumber, Keyval, NameOut, Null, TypeNotes};

pub fn free_key(family: Family, key: Slot<Keyval>) -> Result<()> {
    key.get()?.free(family)?;
    key.set(Null)
}

/// A window keeps its attributes in its communicator, so this and `delete` serve both.
pub fn set(family: Family, comm: &Comm, key: KeyNumber, value: Arg) -> Result<()> {
    key.set(family, comm.attributes(), comm.handle(), value)
}

pub fn delete(family: Family, comm: &Comm, key: KeyNumber) -> Result<()> {
    comm.attributes().delete(comm.handle(), &key.of(family)?)
}

pub fn get_from_comm(comm: &Comm, key: KeyNumber, value: AttributeOut) -> Result<bool> {
    let found = match predefined(key.0)? {
        Some(address) => Some(address),
        None => key.get(Family::Comm, comm.attributes())?,
    };
    Ok(found.map(|found| value.set(found)).is_some())
}

/// The address of the integer that a predefined key stands for.
fn predefined(key: Arg) -> Result<Option<usize>> {
    const KEYS: [Constant; 8] = [
        TAG_UB,
        HOST,
        IO,
        WTIME_IS_GLOBAL,
        APPNUM,
        UNIVERSE_SIZE,
        MPIX_FT,
        LASTUSEDCODE,
    ];
    static VALUES: [AtomicI32; KEYS.len()] = [const { AtomicI32::new(0) }; KEYS.len()];
    let Some(index) = KEYS.iter().position(|&constant| key.is(constant)) else {
        return Ok(None);
    };
    let (abi, job) = (key.abi(), raw::job()?);
    let value = match KEYS[index] {
        TAG_UB => raw::max_tag(),
        HOST => abi.value(PROC_NULL) as i32,
        IO => abi.value(ANY_SOURCE) as i32,
        WTIME_IS_GLOBAL => job.single_host.into(),
        APPNUM => job.appnum.max(0),
        MPIX_FT => raw::survives_deaths().into(),
        UNIVERSE_SIZE => job.universe_size as i32,
        _ => user_errors::last_used().map_or(abi.value(ERR_LASTCODE) as i32, |last| {
            codes::of_added(abi, last)
        }),
    };
    // The caller reads it next, on this thread.
    VALUES[index].store(value, Ordering::Relaxed);
    Ok(Some(VALUES[index].as_ptr() as usize))
}

pub fn set_on_type(datatype: Arg, key: KeyNumber, value: Arg) -> Result<()> {
    let attributes = &TypeNotes::of(datatype)?.attributes;
    key.set(Family::Type, attributes, datatype.word as usize, value)
}

pub fn get_from_type(datatype: Arg, key: KeyNumber, value: AttributeOut) -> Result<bool> {
    let found = key.get(Family::Type, &TypeNotes::of(datatype)?.attributes)?;
    Ok(found.map(|found| value.set(found)).is_some())
}

pub fn delete_from_type(datatype: Arg, key: KeyNumber) -> Result<()> {
    TypeNotes::of(datatype)?
        .attributes
        .delete(datatype.word as usize, &key.of(Family::Type)?)
}

pub fn dup_type(old: Arg, new: Slot<kinds::Datatype>) -> Result<()> {
    let duplicate: Datatype = kinds::Datatype::read(old)?.derive(Constructor::Dup)?;
    let attributes = TypeNotes::of(old)?
        .attributes
        .duplicate(old.word as usize)?;
    new.set(duplicate)?;
    TypeNotes::start(new.current()?, attributes);
    Ok(())
}

pub fn set_type_name(datatype: Arg, name: &str) -> Result<()> {
    *lock(&TypeNotes::of(datatype)?.name) = Some(name.trim_end_matches(' ').to_owned());
    Ok(())
}

pub fn get_type_name(datatype: Arg, name: NameOut) -> Result<()> {
    if datatype.is(DATATYPE_NULL) {
        return name.write(DATATYPE_NULL.name, MAX_OBJECT_NAME);
    }
    let given = lock(&TypeNotes::of(datatype)?.name).clone();
    let default = kinds::predefined(datatype).map_or("", |named| named.name());
    name.write(given.as_deref().unwrap_or(default), MAX_OBJECT_NAME)
}
