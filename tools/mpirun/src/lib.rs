//! This crate is Trunkline's launcher.
//!
//! Every host of a job runs a `node`: `mpirun` itself, or the same executable as a `daemon`. A node
//! runs its host's ranks (`local`) and starts further daemons (`remote`). Orders travel down this
//! tree and reports travel up (`protocol`); all decisions are taken at the root (`job`). Each node
//! also has a part of the ranks' key-value `store`.

mod cli;
mod cpu_list;
mod daemon;
mod deadlock;
mod debugger;
mod events;
pub mod hosts;
mod job;
#[cfg(test)]
mod large_job;
mod local;
mod node;
mod params;
mod pattern;
mod placement;
mod private_mpirun;
mod protocol;
mod range_set;
mod redirect;
mod remote;
mod resources;
mod run;
mod scheduler;
mod signals;
pub mod slurm;
mod stacks;
mod status;
mod store;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use trunkline_bootstrap::stacks::SERVE_FLAG;
use trunkline_bootstrap::{PRIVATE_MPIRUN_FLAG, limits};

pub use cli::command;
pub use params::PARAMETERS;
#[cfg(fuzzing)]
pub use placement::fuzz_placement;
use protocol::Failure;
#[cfg(fuzzing)]
pub use {cli::fuzz_command_line, deadlock::fuzz_snapshots, job::fuzz_traffic, remote::fuzz_link};

/// The command line of the command that this process was started as.
pub fn called_command() -> clap::Command {
    if run::is_called(std::env::args_os().next().as_ref()) {
        <run::Arguments as clap::CommandFactory>::command()
    } else {
        command()
    }
}

/// Runs `mpirun` with a command line, whose first word is the program's name.
///
/// This takes over the process's signals and children, so call it from a `main` that has started no
/// thread and does nothing else.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let mut arguments = arguments.into_iter().peekable();
    if run::is_called(arguments.peek()) {
        let words = Vec::from_iter(arguments);
        let outcome = match &words[1..] {
            [flag, socket] if flag.as_encoded_bytes() == SERVE_FLAG.to_bytes() => {
                stacks::print_for_other_launcher(socket).map(|()| 0)
            }
            _ => run::exec(words),
        };
        return ExitCode::from(outcome.unwrap_or_else(complain));
    }
    if let Err(error) = limits::check_address_space() {
        return ExitCode::from(complain(resources::with_limit(error)));
    }
    resources::share_one_heap();
    let arguments: Vec<OsString> = arguments.skip(1).collect();
    let outcome = match arguments.as_slice() {
        [flag, starter_key] if flag == remote::DAEMON_FLAG => {
            daemon::serve(starter_key).map(|()| 0)
        }
        [flag, starter_key, file] if flag == remote::DAEMON_FLAG => {
            let redirected = remote::redirect_output(file.as_ref());
            redirected.and_then(|()| daemon::serve(starter_key).map(|()| 0))
        }
        [flag] if flag == PRIVATE_MPIRUN_FLAG => {
            private_mpirun::arguments().and_then(|words| run_job(&words))
        }
        [flag] if flag == private_mpirun::RELAY_FLAG => private_mpirun::relay().map(|()| 0),
        words => run_job(words),
    };
    ExitCode::from(outcome.unwrap_or_else(complain))
}

fn complain(error: anyhow::Error) -> u8 {
    Failure::from(error).print()
}

fn run_job(words: &[OsString]) -> anyhow::Result<u8> {
    let command_line = cli::parse(words).unwrap_or_else(|error| error.exit());
    let options = &command_line.options;
    if let Some(folder) = &options.merge_report {
        return job::merge(folder, options.report.clone(), options.await_ranks).map(|()| 0);
    }
    match (options.status, options.list_ranks) {
        (Some(pid), _) => status::show(pid, status::Part::Summary).map(|()| 0),
        (_, Some(pid)) => status::show(pid, status::Part::List).map(|()| 0),
        (None, None) => job::run(command_line),
    }
}
