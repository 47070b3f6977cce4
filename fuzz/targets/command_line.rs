//! The command line of `mpirun`, its app files, and the values of its options.

#![no_main]

use std::sync::{LazyLock, Mutex};

use trunkline_mpirun::{command, fuzz_command_line};

/// Defining the options takes far longer than parsing them.
static COMMAND: LazyLock<Mutex<clap::Command>> = LazyLock::new(|| command().into());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz_command_line(&mut COMMAND.lock().unwrap(), bytes));
