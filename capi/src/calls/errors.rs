//! Error handlers, classes, codes and strings.

use trunkline::raw::user_errors::{self, Parent};
use trunkline::raw::{Class, Comm, Errhandler, Error, Result};

use crate::abi::Abi;
use crate::abi::constants::*;
use crate::argument::{Arg, Call, Input, Slot};
use crate::codes;
use crate::kinds::{self, Handler, NameOut, Null};

pub fn free_handler(handler: Slot<kinds::Errhandler>) -> Result<()> {
    handler.get()?;
    Handler::release(handler.current()?.word);
    handler.set(Null)
}

/// Invokes `handler` on a program's behalf, for the `call_errhandler` of a type of `object`.
pub fn invoke(handler: Errhandler, owner: usize, object: &str, code: i32) {
    let function = format!("MPI_{object}_call_errhandler");
    handler.invoke(owner, &function, &Error::from_code(code), code);
}

pub fn call_handler_of(comm: &Comm, object: &str, code: i32) {
    invoke(comm.errhandler(), comm.handle(), object, code);
}

pub fn call_session_handler(session: Arg, code: i32) -> Result<()> {
    let handler = kinds::Session::read(session)?.errhandler();
    invoke(handler, session.word as usize, "Session", code);
    Ok(())
}

pub fn added(abi: Abi, code: i32) -> Result<u32> {
    let complaint = || format!("{code} is not an error class or code that the program added");
    codes::added(abi, code).ok_or_else(|| Error::new(Class::Arg, complaint()))
}

pub fn class(Call { abi, .. }: Call, code: i32) -> Result<i32> {
    if codes::name(abi, code).is_some() {
        return Ok(code);
    }
    Ok(match user_errors::class_of(added(abi, code)?)? {
        Parent::Standard(class) => codes::of_class(abi, class),
        Parent::Added(number) => codes::of_added(abi, number),
    })
}

pub fn string(Call { abi, .. }: Call, code: i32, string: NameOut) -> Result<()> {
    let description = (codes::class(abi, code).map(Class::description))
        .or_else(|| Some(codes::ft_class(abi, code)?.description()));
    let text = match (codes::name(abi, code), description) {
        (None, _) => user_errors::string(added(abi, code)?)?,
        (Some(name), None) => name.to_owned(),
        (Some(name), Some(description)) => {
            format!(
                "{name}: {}",
                codes::detail(code).as_deref().unwrap_or(description)
            )
        }
    };
    string.write(&text, MAX_ERROR_STRING)
}

pub fn add_code(Call { abi, .. }: Call, class: i32) -> Result<i32> {
    let parent = match codes::class(abi, class) {
        Some(class) => Parent::Standard(class),
        None => Parent::Added(added(abi, class)?),
    };
    Ok(codes::of_added(abi, user_errors::add_code(parent)?))
}
