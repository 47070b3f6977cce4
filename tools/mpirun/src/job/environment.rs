//! Gathers the variables that all ranks get on every host, from `-x`, `-genv` and the parameters.

use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::{Result, ensure};
use mca_params::{FORWARD_VARIABLE, Launch, Registry};
use trunkline_bootstrap::LAUNCHER_VARIABLES;

use crate::cli::{Options, values};
use crate::protocol::{Agent, Variables};
use crate::{params, slurm};

/// What `-genvall` leaves out, because it describes this host or this login.
const HOST_SPECIFIC: &str =
    "HOSTNAME HOST PWD DISPLAY SSH_* SLURM* XDG_* OMPI_COMM_WORLD_* MPI_LOCAL*";

/// What PBS sets for each host.
const PBS_SPECIFIC: &[&str] = &["PBS_*", "NCPUS", "CUDA_VISIBLE_DEVICES"];

/// Later entries win.
pub fn shared(
    options: &Options,
    launch: &Launch,
    agent: Option<&Agent>,
    registry: &mut Registry,
) -> Result<Variables> {
    let mut variables = Vec::new();
    if agent == Some(&Agent::Slurm) {
        // The daemons do not get these, but scripts expect them on every host.
        variables.extend(slurm::step_variables());
    }
    // The other schedulers pass the environment on themselves, and scripts count on that.
    let is_pbs = matches!(agent, Some(Agent::TaskManager { .. }));
    if options.environment.genvall || (is_pbs && !options.environment.genvnone) {
        let others = [LAUNCHER_VARIABLES, if is_pbs { PBS_SPECIFIC } else { &[] }].concat();
        let is_portable = |(name, _): &(OsString, OsString)| {
            let mut excluded = HOST_SPECIFIC.split(' ').chain(others.iter().copied());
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
    let listed = registry.register(params::VARIABLES)?.to_string();
    let listed = listed.split(';').map(str::trim).filter(|it| !it.is_empty());
    let listed: Vec<OsString> = listed.map(Into::into).collect();
    let given = &options.environment;
    for word in listed.iter().chain(&given.export).chain(&given.genvlist) {
        match values::assignment(word) {
            Some(variable) => variables.push(variable),
            None => variables.extend(inherited(word)),
        }
    }
    variables.extend(pairs(&options.environment.genv));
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
