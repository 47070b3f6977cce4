//! `trunkline-run`, which is `mpirun`'s redirection alone, for the ranks of other launchers.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::Parser;
use mca_params::Launch;

use crate::local::{NOT_EXECUTABLE, NOT_FOUND, prefix, set_or_remove};
use crate::redirect::Redirect;

const NAME: &str = "trunkline-run";

/// Run a program on Trunkline's libraries under another launcher: srun trunkline-run ./app
#[derive(Parser)]
#[command(name = NAME, version, arg_required_else_help = true)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn is_called(first_word: Option<&OsString>) -> bool {
    first_word.is_some_and(|word| Path::new(word).ends_with(NAME))
}

/// Becomes the program, or returns the status with which a shell would fail.
pub fn exec(words: Vec<OsString>) -> Result<u8> {
    let Arguments { command: words } = Arguments::parse_from(words);
    let prefix = prefix();
    let launch = Launch::new(std::iter::empty::<(&str, &str)>(), &[])?;
    let redirect = Redirect::new(&mut launch.registry(prefix.as_deref())?)?;
    let mut command = Command::new(&words[0]);
    let variables = redirect.variables(prefix.as_deref(), |name| env::var_os(name));
    set_or_remove(&mut command, &variables);
    let error = command.args(&words[1..]).exec();
    eprintln!("{NAME}: cannot run {:?}: {error}", words[0]);
    Ok(match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    })
}
