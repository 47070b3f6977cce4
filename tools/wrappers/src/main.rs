//! The compiler wrappers. One program serves every language, by the name that it is called under,
//! and finds the prefix from its own place in it.

#![forbid(unsafe_code)]

mod flags;
mod language;
mod probe;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use crate::flags::Flags;
use crate::language::Language;
use crate::probe::Probe;

fn main() -> ExitCode {
    let mut arguments = env::args_os();
    let called_as = arguments.next().unwrap_or_default();
    let language = Language::for_wrapper(Path::new(&called_as));
    trunkline_manual::write_if_asked(|| probe::command(language));
    match wrap(language, arguments.collect()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}: {error:#}", language.wrapper);
            ExitCode::FAILURE
        }
    }
}

fn wrap(language: &'static Language, mut arguments: Vec<OsString>) -> Result<()> {
    if arguments == ["--help"] {
        return Ok(probe::command(language).print_help()?);
    }
    let program = env::current_exe().context("cannot find this program's own path")?;
    let prefix = program
        .ancestors()
        .nth(2)
        .context("this program is not in a prefix's bin/")?;
    let compiler = language.compiler(&mut arguments)?;
    let probe = Probe::take(&mut arguments)?;
    let flags = Flags::new(language, prefix, compiler, arguments)?;
    if let Some(probe) = probe {
        println!("{}", probe.answer(&flags));
        return Ok(());
    }
    let command = flags.command();
    let cause = Command::new(&command[0]).args(&command[1..]).exec();
    bail!(
        "cannot run the {} compiler {:?}: {cause}; install it, or name another in {}",
        language.name,
        command[0],
        language.variables[0]
    )
}
