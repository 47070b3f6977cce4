//! The tool information interface. The control variables are the MCA parameters, and their
//! frameworks are categories. The performance variables, in `pvars`, have the first category. There
//! are no events or enumerations.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard};

use trunkline::raw::controls::{self, Parameter, Value};
use trunkline::raw::counters::{Meter, VARIABLES};
use trunkline::raw::datatype::Predefined;
use trunkline::raw::{Error, Result, ThreadLevel};

use crate::abi::constants::*;
use crate::abi::{Constant, Word};
use crate::argument::{Arg, Array, Call, Input, Kind, Output, Slot};
use crate::handles::lock;
use crate::kinds::{self, Int, Size, SizedTextOut, TextOut};

/// The least room that a tool is asked to give a text variable.
const TEXT_CAPACITY: usize = 4096;

const PVAR_CATEGORY: &str = "traffic";

pub(super) struct Tools {
    /// How many calls of `init` have not been matched by `finalize`.
    users: usize,
    last_handle: Word,
    /// The index and the count of each handle of a control variable.
    variables: BTreeMap<Word, (usize, usize)>,
    /// The handles of performance variables in each session.
    pub sessions: BTreeMap<Word, BTreeMap<Word, Meter>>,
}

static TOOLS: Mutex<Tools> = Mutex::new(Tools {
    users: 0,
    // That is `MPI_T_PVAR_ALL_HANDLES`.
    last_handle: 1,
    variables: BTreeMap::new(),
    sessions: BTreeMap::new(),
});

impl Tools {
    pub fn new_handle(&mut self) -> Word {
        self.last_handle += 1;
        self.last_handle
    }
}

pub(super) fn failure(call: Call, code: Constant) -> Error {
    Error::from_code(call.abi.value(code) as i32)
}

pub(super) fn tools(call: Call) -> Result<MutexGuard<'static, Tools>> {
    let running = Some(lock(&TOOLS)).filter(|tools| tools.users > 0);
    running.ok_or_else(|| failure(call, T_ERR_NOT_INITIALIZED))
}

pub fn variables(call: Call) -> Result<Vec<Parameter>> {
    tools(call).map(|_| controls::all())
}

fn nth<T>(call: Call, items: Vec<T>, index: i32) -> Result<T> {
    let found = usize::try_from(index).map(|index| items.into_iter().nth(index));
    (found.ok().flatten()).ok_or_else(|| failure(call, T_ERR_INVALID_INDEX))
}

/// Whether the first tool came when MPI had read its parameters. It is fixed, since the standard
/// lets no variable's scope change.
static READ_ONLY: LazyLock<bool> = LazyLock::new(|| !controls::are_writable());

/// Stores a result that the tool may decline by passing null.
pub(super) fn offer<K: Kind + Output<T>, T>(slot: Slot<K>, value: T) -> Result<()> {
    match slot.pointer().word {
        0 => Ok(()),
        _ => slot.set(value),
    }
}

pub fn init(call: Call, required: ThreadLevel) -> Result<ThreadLevel> {
    let mut tools = lock(&TOOLS);
    if tools.users == 0 {
        controls::discover().map_err(|_| failure(call, T_ERR_CANNOT_INIT))?;
    }
    LazyLock::force(&READ_ONLY);
    tools.users += 1;
    Ok(required)
}

pub fn finalize(call: Call) -> Result<()> {
    let mut tools = tools(call)?;
    tools.users -= 1;
    if tools.users == 0 {
        tools.variables.clear();
        tools.sessions.clear();
    }
    Ok(())
}

pub fn variable_index(call: Call, name: &str) -> Result<usize> {
    let found = variables(call)?.iter().position(|each| each.name == name);
    found.ok_or_else(|| failure(call, T_ERR_INVALID_NAME))
}

#[allow(clippy::too_many_arguments, reason = "the standard's signature")]
pub fn variable_info(
    call: Call,
    index: i32,
    name: SizedTextOut,
    verbosity: Slot<Int>,
    datatype: Slot<kinds::Datatype>,
    enumeration: Slot<kinds::Enumtype>,
    description: SizedTextOut,
    binding: Slot<Int>,
    scope: Slot<Int>,
) -> Result<()> {
    let variable = nth(call, variables(call)?, index)?;
    let element = match variable.value {
        Value::Bool(_) => Predefined::Int,
        Value::Integer(_) => Predefined::Count,
        Value::Size(_) => Predefined::UnsignedLongLong,
        Value::Text(_) | Value::List(_) => Predefined::Char,
    };
    let number = |constant| call.abi.value(constant) as i32;
    name.write(&variable.name)?;
    description.write(&variable.help)?;
    offer(verbosity, number(T_VERBOSITY_USER_BASIC))?;
    offer(datatype, element.datatype().clone())?;
    offer(enumeration, call.abi.value(T_ENUM_NULL))?;
    offer(binding, number(T_BIND_NO_OBJECT))?;
    let reach = if *READ_ONLY {
        T_SCOPE_READONLY
    } else {
        T_SCOPE_ALL_EQ
    };
    offer(scope, number(reach))
}

pub fn open_variable(call: Call, index: i32, _object: Arg) -> Result<(Word, usize)> {
    let count = match nth(call, variables(call)?, index)?.value {
        text @ (Value::Text(_) | Value::List(_)) => TEXT_CAPACITY.max(text.to_string().len() + 1),
        _ => 1,
    };
    let mut tools = tools(call)?;
    let handle = tools.new_handle();
    tools.variables.insert(handle, (index as usize, count));
    Ok((handle, count))
}

pub fn close_variable(call: Call, handle: Slot<kinds::CvarHandle>) -> Result<()> {
    let closed = tools(call)?.variables.remove(&handle.get()?);
    closed.ok_or_else(|| failure(call, T_ERR_INVALID_HANDLE))?;
    handle.set(call.abi.value(T_CVAR_HANDLE_NULL))
}

/// The index, count and value of the variable behind `handle`.
fn opened(call: Call, handle: Word) -> Result<(usize, usize, Value)> {
    let found = tools(call)?.variables.get(&handle).copied();
    let (index, count) = found.ok_or_else(|| failure(call, T_ERR_INVALID_HANDLE))?;
    Ok((index, count, controls::all().swap_remove(index).value))
}

pub fn read_variable(call: Call, handle: Word, buffer: Arg) -> Result<()> {
    let (_, count, value) = opened(call, handle)?;
    buffer.require_address()?;
    // SAFETY: by the contract of `Arg`, the buffer has the type that `variable_info` gives.
    unsafe {
        match value {
            Value::Bool(flag) => *buffer.pointer::<i32>() = flag.into(),
            Value::Integer(number) => *buffer.pointer() = number,
            Value::Size(bytes) => *buffer.pointer() = bytes,
            text => _ = TextOut::read(buffer)?.write(&text.to_string(), count)?,
        }
    }
    Ok(())
}

pub fn write_variable(call: Call, handle: Word, buffer: Arg) -> Result<()> {
    let (index, count, value) = opened(call, handle)?;
    buffer.require_address()?;
    if *READ_ONLY {
        return Err(failure(call, T_ERR_CVAR_SET_NEVER));
    }
    if !controls::are_writable() {
        return Err(failure(call, T_ERR_CVAR_SET_NOT_NOW));
    }
    // SAFETY: as in `read_variable`.
    let text = unsafe {
        match value {
            Value::Bool(_) => (*buffer.pointer::<i32>()).to_string(),
            Value::Integer(_) => (*buffer.pointer::<i64>()).to_string(),
            Value::Size(_) => (*buffer.pointer::<u64>()).to_string(),
            Value::Text(_) | Value::List(_) => kinds::String::read(buffer)?,
        }
    };
    if count > 1 && text.len() >= count {
        return Err(failure(call, T_ERR_INVALID));
    }
    controls::write(index, &text)
}

/// Each category's name, and the indices of its control variables.
pub fn categories(call: Call) -> Result<Vec<(String, Vec<usize>)>> {
    let mut categories = vec![(PVAR_CATEGORY.to_owned(), Vec::new())];
    for (index, Parameter { name, .. }) in variables(call)?.iter().enumerate() {
        let framework = name.split_once('_').map_or(&name[..], |(first, _)| first);
        match categories.iter_mut().find(|(name, _)| name == framework) {
            Some((_, members)) => members.push(index),
            None => categories.push((framework.to_owned(), vec![index])),
        }
    }
    Ok(categories)
}

pub fn category_index(call: Call, name: &str) -> Result<usize> {
    let found = categories(call)?.iter().position(|(each, _)| each == name);
    found.ok_or_else(|| failure(call, T_ERR_INVALID_NAME))
}

pub fn category_info(
    call: Call,
    index: i32,
    name: SizedTextOut,
    description: SizedTextOut,
    control_variables: Slot<Size>,
    performance_variables: Slot<Size>,
    subcategories: Slot<Size>,
) -> Result<()> {
    let (framework, members) = nth(call, categories(call)?, index)?;
    name.write(&framework)?;
    description.write(&match &*framework {
        PVAR_CATEGORY => "What the rank has sent, and how long it has waited".to_owned(),
        _ => format!("The MCA parameters that start with {framework}"),
    })?;
    offer(control_variables, members.len())?;
    offer(performance_variables, pvar_count(&framework))?;
    offer(subcategories, 0)
}

pub fn category_variables(call: Call, index: i32, room: usize, into: Array<Size>) -> Result<()> {
    into.write(room, nth(call, categories(call)?, index)?.1)
}

fn pvar_count(category: &str) -> usize {
    usize::from(category == PVAR_CATEGORY) * VARIABLES.len()
}

pub fn category_pvars(call: Call, index: i32, room: usize, into: Array<Size>) -> Result<()> {
    into.write(room, 0..pvar_count(&nth(call, categories(call)?, index)?.0))
}

pub fn category_event_count(call: Call, index: i32) -> Result<usize> {
    nth(call, categories(call)?, index).map(|_| 0)
}

/// Lists what no category has.
pub fn category_others(call: Call, index: i32, _room: usize, _into: Array<Size>) -> Result<()> {
    nth(call, categories(call)?, index).map(drop)
}

/// Counts events or their sources.
pub fn none(call: Call) -> Result<usize> {
    tools(call).map(|_| 0)
}

fn refuse(call: Call, code: Constant) -> Result<()> {
    tools(call).and(Err(failure(call, code)))
}

pub fn no_such_index(call: Call) -> Result<()> {
    refuse(call, T_ERR_INVALID_INDEX)
}

pub fn no_such_name(call: Call) -> Result<()> {
    refuse(call, T_ERR_INVALID_NAME)
}

pub fn no_such_handle(call: Call) -> Result<()> {
    refuse(call, T_ERR_INVALID_HANDLE)
}
