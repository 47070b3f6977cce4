//! Reading the hints of the calls that open ports, connect and spawn.

use std::time::Duration;

use crate::raw::error::fail;
use crate::raw::{Info, Result};

/// The hint `key`, which must be `expected`.
pub(super) fn hint<T>(
    info: &Info,
    key: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = info.get(key) else {
        return Ok(None);
    };
    match parse(text.trim()) {
        Some(value) => Ok(Some(value)),
        None => fail!(InfoValue, "the hint {key} is {text:?}; expected {expected}"),
    }
}

pub(super) fn timeout(info: &Info) -> Result<Option<Duration>> {
    hint(info, "timeout", "a number of seconds", |text| {
        Duration::try_from_secs_f64(text.parse().ok()?).ok()
    })
}
