//! The performance variables of the tool information interface, and their sessions.

use std::collections::BTreeMap;

use trunkline::raw::Result;
use trunkline::raw::counters::{Meter, Unit, VARIABLES, Variable};
use trunkline::raw::datatype::Predefined;

use super::tools::{failure, offer, tools};
use crate::abi::constants::*;
use crate::abi::{Constant, Word};
use crate::argument::{Arg, Call, Slot};
use crate::kinds::{self, Flag, Int, SizedTextOut};

const NANOSECONDS_PER_SECOND: f64 = 1e9;

fn class_and_type(variable: &Variable) -> (Constant, Predefined) {
    match variable.unit {
        Unit::Messages => (T_PVAR_CLASS_COUNTER, Predefined::UnsignedLongLong),
        Unit::Bytes => (T_PVAR_CLASS_AGGREGATE, Predefined::UnsignedLongLong),
        Unit::Nanoseconds => (T_PVAR_CLASS_TIMER, Predefined::Double),
    }
}

pub fn count(call: Call) -> Result<usize> {
    tools(call).map(|_| VARIABLES.len())
}

fn variable(call: Call, index: i32) -> Result<&'static Variable> {
    let found = VARIABLES[..count(call)?].get(index as usize);
    found.ok_or_else(|| failure(call, T_ERR_INVALID_INDEX))
}

pub fn index(call: Call, name: &str, class: i32) -> Result<usize> {
    let has_class = |it| call.abi.value(class_and_type(it).0) == Word::from(class);
    let found = (VARIABLES[..count(call)?].iter()).position(|it| it.name == name && has_class(it));
    found.ok_or_else(|| failure(call, T_ERR_INVALID_NAME))
}

#[allow(clippy::too_many_arguments, reason = "the standard's signature")]
pub fn info(
    call: Call,
    index: i32,
    name: SizedTextOut,
    verbosity: Slot<Int>,
    class: Slot<Int>,
    datatype: Slot<kinds::Datatype>,
    enumeration: Slot<kinds::Enumtype>,
    description: SizedTextOut,
    binding: Slot<Int>,
    is_read_only: Slot<Flag>,
    is_continuous: Slot<Flag>,
    is_atomic: Slot<Flag>,
) -> Result<()> {
    let variable = variable(call, index)?;
    let (own_class, element) = class_and_type(variable);
    let number = |constant| call.abi.value(constant) as i32;
    name.write(variable.name)?;
    description.write(&variable.help())?;
    offer(verbosity, number(T_VERBOSITY_USER_BASIC))?;
    offer(class, number(own_class))?;
    offer(datatype, element.datatype().clone())?;
    offer(enumeration, call.abi.value(T_ENUM_NULL))?;
    offer(binding, number(T_BIND_NO_OBJECT))?;
    offer(is_read_only, false)?;
    offer(is_continuous, false)?;
    offer(is_atomic, true)
}

pub fn create_session(call: Call) -> Result<Word> {
    let mut tools = tools(call)?;
    let session = tools.new_handle();
    tools.sessions.insert(session, BTreeMap::new());
    Ok(session)
}

pub fn free_session(call: Call, session: Slot<kinds::PvarSession>) -> Result<()> {
    let freed = tools(call)?.sessions.remove(&session.get()?);
    freed.ok_or_else(|| failure(call, T_ERR_INVALID_SESSION))?;
    session.set(call.abi.value(T_PVAR_SESSION_NULL))
}

fn with_session<R>(
    call: Call,
    session: Word,
    body: impl FnOnce(&mut BTreeMap<Word, Meter>) -> R,
) -> Result<R> {
    let outcome = tools(call)?.sessions.get_mut(&session).map(body);
    outcome.ok_or_else(|| failure(call, T_ERR_INVALID_SESSION))
}

fn with_meter<R>(
    call: Call,
    session: Word,
    handle: Word,
    body: impl FnOnce(&mut Meter) -> R,
) -> Result<R> {
    let outcome = with_session(call, session, |meters| meters.get_mut(&handle).map(body))?;
    outcome.ok_or_else(|| failure(call, T_ERR_INVALID_HANDLE))
}

pub fn open(call: Call, session: Word, index: i32, _object: Arg) -> Result<(Word, usize)> {
    let variable = variable(call, index)?;
    let count = (variable.count()).ok_or_else(|| failure(call, T_ERR_NOT_ACCESSIBLE))?;
    let meter = Meter::new(variable, count).map_err(|_| failure(call, T_ERR_MEMORY))?;
    let handle = tools(call)?.new_handle();
    with_session(call, session, |meters| meters.insert(handle, meter))?;
    Ok((handle, count))
}

pub fn close(call: Call, session: Word, handle: Slot<kinds::PvarHandle>) -> Result<()> {
    let number = handle.get()?;
    let closed = with_session(call, session, |meters| meters.remove(&number))?;
    closed.ok_or_else(|| failure(call, T_ERR_INVALID_HANDLE))?;
    handle.set(call.abi.value(T_PVAR_HANDLE_NULL))
}

/// Applies `action` to one handle of a session, or to all.
fn each(call: Call, session: Word, handle: Word, action: impl Fn(&mut Meter)) -> Result<()> {
    match handle == call.abi.value(T_PVAR_ALL_HANDLES) {
        true => with_session(call, session, |it| it.values_mut().for_each(action)),
        false => with_meter(call, session, handle, action),
    }
}

pub fn set_running(call: Call, session: Word, handle: Word, is_running: bool) -> Result<()> {
    each(call, session, handle, |meter| meter.set_running(is_running))
}

pub fn reset(call: Call, session: Word, handle: Word) -> Result<()> {
    each(call, session, handle, |meter| drop(meter.take()))
}

pub fn read(call: Call, session: Word, handle: Word, buffer: Arg, resets: bool) -> Result<()> {
    buffer.require_address()?;
    with_meter(call, session, handle, |meter| {
        let values = if resets { meter.take() } else { meter.read() };
        for (index, value) in values.into_iter().enumerate() {
            let bits = match meter.variable.unit {
                Unit::Nanoseconds => (value as f64 / NANOSECONDS_PER_SECOND).to_bits(),
                _ => value,
            };
            // SAFETY: by the contract of `Arg`, the buffer has the handle's count of these words.
            unsafe { *buffer.pointer::<u64>().add(index) = bits };
        }
    })
}

pub fn write(call: Call, session: Word, handle: Word, buffer: Arg) -> Result<()> {
    buffer.require_address()?;
    with_meter(call, session, handle, |meter| {
        // SAFETY: as in `read`.
        let words = unsafe { std::slice::from_raw_parts(buffer.pointer::<u64>(), meter.count()) };
        let values = words.iter().map(|&bits| match meter.variable.unit {
            Unit::Nanoseconds => (f64::from_bits(bits) * NANOSECONDS_PER_SECOND) as u64,
            _ => bits,
        });
        meter.write(values.collect());
    })
}
