//! The variables that all ranks get, on every host.

use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::{Result, ensure};
use mca_params::{FORWARD_VARIABLE, Launch};
use trunkline_bootstrap::LAUNCHER_VARIABLES;

use crate::cli::{Options, values};
use crate::protocol::Variables;

/// What `-genvall` leaves out, because it describes this host or this login.
const HOST_SPECIFIC: &[&str] = &[
    "HOSTNAME",
    "HOST",
    "PWD",
    "DISPLAY",
    "SSH_*",
    "SLURM*",
    "XDG_*",
    "OMPI_COMM_WORLD_*",
    "MPI_LOCAL*",
];

/// Later entries win.
pub fn shared(options: &Options, launch: &Launch) -> Result<Variables> {
    let mut variables = Vec::new();
    if options.genvall {
        let is_portable = |(name, _): &(OsString, OsString)| {
            let mut excluded = HOST_SPECIFIC.iter().chain(LAUNCHER_VARIABLES);
            !excluded.any(|pattern| matches(pattern.as_ref(), name))
        };
        variables.extend(env::vars_os().filter(is_portable));
    }
    for (name, value) in launch.exports() {
        match value {
            Some(value) => variables.push((name.into(), value.into())),
            None => variables.extend(inherited(name.as_ref())),
        }
    }
    for word in options.export.iter().chain(&options.genvlist) {
        match values::assignment(word) {
            Some(variable) => variables.push(variable),
            None => variables.extend(inherited(word)),
        }
    }
    variables.extend(pairs(&options.genv));
    variables.push((FORWARD_VARIABLE.into(), launch.forwarded()?.into()));
    ensure!(
        variables.iter().all(|(name, _)| !name.is_empty()),
        "a variable has no name; write -x NAME or -x NAME=VALUE"
    );
    Ok(variables)
}

/// Reads `NAME VALUE NAME VALUE ...`.
pub fn pairs(words: &[OsString]) -> impl Iterator<Item = (OsString, OsString)> {
    words
        .chunks_exact(2)
        .map(|pair| (pair[0].clone(), pair[1].clone()))
}

/// Our own variables that match `pattern`. An unset one is no error: scripts export just in case.
fn inherited(pattern: &OsStr) -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(move |(name, _)| matches(pattern, name))
}

fn matches(pattern: &OsStr, name: &OsStr) -> bool {
    match pattern.as_encoded_bytes().strip_suffix(b"*") {
        Some(start) => name.as_encoded_bytes().starts_with(start),
        None => name == pattern,
    }
}
