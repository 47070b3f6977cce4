//! Handles of info objects.

use std::sync::{LazyLock, Mutex, MutexGuard};

use trunkline::raw::{self, Class, Result};

use crate::abi::Word;
use crate::abi::constants::*;
use crate::argument::{Arg, Input, Output};
use crate::handles::{Table, lock};

handle_kind!(
    Info,
    Mutex<raw::Info>,
    INFO_NULL,
    Class::Info,
    "info object"
);

pub static INFOS: Table<Mutex<raw::Info>> = Table::new();

/// The object behind a handle that must not be null.
pub fn open_info(handle: Arg) -> Result<MutexGuard<'static, raw::Info>> {
    static ENVIRONMENT: LazyLock<Mutex<raw::Info>> =
        LazyLock::new(|| Mutex::new(raw::Info::environment()));
    Ok(lock(if handle.is(INFO_ENV) {
        &ENVIRONMENT
    } else {
        INFOS.get(handle)?
    }))
}

/// Reads hints, of which `MPI_INFO_NULL` has none.
impl Input for Info {
    type Value = raw::Info;

    fn read(arg: Arg) -> Result<raw::Info> {
        if arg.is(INFO_NULL) {
            Ok(raw::Info::new())
        } else {
            Ok(open_info(arg)?.clone())
        }
    }
}

impl Output<raw::Info> for Info {
    fn word(_: Arg, info: raw::Info) -> Result<Word> {
        INFOS.insert(Mutex::new(info))
    }
}
