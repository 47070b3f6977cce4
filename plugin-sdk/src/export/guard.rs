//! Keeps a plugin's errors and panics on its own side of the ABI.

use crate::abi::{self, Status};
use crate::{Error, Host, Result, Scope};
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a plugin's code, and turns an error or a panic into `FAILED`.
#[inline(always)]
pub(super) fn guard(host: &Host, call: impl FnOnce() -> Result<Status>) -> Status {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => fail(host, error),
        Err(panic) => fail(host, panic_error(panic)),
    }
}

#[cold]
fn fail(host: &Host, error: Error) -> Status {
    host.set_error(&error);
    abi::FAILED
}

#[cold]
fn panic_error(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message");
    Error::new(Scope::Rail, format!("the plugin panicked: {text}"))
}
