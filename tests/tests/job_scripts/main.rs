//! Job scripts that were written for Open MPI, Hydra and batch schedulers.

mod files;
mod output;
mod placement;
mod schedulers;
mod settings;

use std::fs;
use std::path::Path;
use std::process::Command;

use trunkline_tests::{Outcome, run, tool};

/// Prints a rank's number and host.
const PLACE: [&str; 3] = ["sh", "-c", "echo $PMI_RANK $(hostname)"];

/// `mpirun` in `folder`, with `options` split at spaces.
fn mpirun(folder: &Path, options: &str) -> Command {
    let mut command = tool("mpirun");
    command.current_dir(folder).args(options.split_whitespace());
    command
}

/// Runs `script` in every rank's shell.
#[track_caller]
fn shell(folder: &Path, options: &str, script: &str) -> Outcome {
    run(mpirun(folder, options).args(["sh", "-c", script]))
}

fn write(folder: &Path, name: &str, text: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// The number of each rank's host, in the order of the ranks, from the output of [`PLACE`].
fn hosts_of(outcome: &Outcome) -> String {
    let lines = outcome.sorted_lines().into_iter();
    lines.filter_map(|line| line.chars().last()).collect()
}
