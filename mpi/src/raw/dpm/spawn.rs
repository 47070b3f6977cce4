//! Starting another job, which connects to its parents as it initialises.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use trunkline_framework::dpm::{self, Spawn};
use trunkline_framework::{die, notice, survives_deaths};

use super::hints::{hint, timeout};
use super::ports::new_port;
use crate::raw::comm::set_parent;
use crate::raw::error::as_class;
use crate::raw::group_comm::stable_hash;
use crate::raw::{Class, Comm, Error, Info, Result};

/// How long spawned processes may take to initialise MPI, unless a hint says otherwise.
const START_PATIENCE: Duration = Duration::from_secs(300);

/// One program of a job to be spawned.
#[derive(Clone, Default)]
pub struct Program {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// How many ranks run it.
    pub count: u32,
    /// `host`, `wdir`, `path`, `env` and `timeout`.
    pub info: Info,
}

impl Program {
    fn request(&self) -> Result<Spawn> {
        let variables = hint(&self.info, "env", "lines of NAME=VALUE", |text| {
            let owned = |(name, value): (&str, &str)| (name.into(), value.into());
            let pairs = text.lines().map(|line| line.split_once('=').map(owned));
            pairs.collect()
        })?;
        Ok(Spawn {
            command: self.command.clone(),
            count: self.count,
            hosts: self.info.get("host").map(Into::into),
            directory: self.info.get("wdir").map(Into::into),
            search_path: self.info.get("path").map(Into::into),
            variables: variables.unwrap_or_default(),
        })
    }
}

impl Comm {
    /// Starts a job and joins it. Only `root` calls `programs`.
    pub fn spawn(
        &self,
        root: i32,
        programs: impl FnOnce() -> Result<Vec<Program>>,
    ) -> Result<Arc<Self>> {
        self.require_root(root)?;
        let call_id = self.next_call_id();
        let label = stable_hash((call_id.hash, self.group().peer(root)?.id()));
        let joined = self.join_as(root, call_id, || {
            let programs = programs()?;
            let requests = programs.iter().map(Program::request);
            let requests = requests.collect::<Result<Vec<_>>>()?;
            let info = programs.first().map(|first| first.info.clone());
            let info = info.unwrap_or_default();
            let patience = timeout(&info)?.unwrap_or(START_PATIENCE);
            let mut port = new_port(&info)?;
            let accepted = dpm::spawn_and_accept(&requests, &mut port, label, patience);
            accepted.map_err(as_class(Class::Spawn))?.map_err(|cause| {
                let message = format!("{cause}; every spawned process must initialise MPI");
                Error::new(Class::Spawn, message)
            })
        });
        // The new processes, and the parents that have not failed, must not wait for this one.
        if joined.is_err() && survives_deaths() {
            dpm::cancel_spawn(label);
        }
        joined
    }
}

/// Connects a spawned job to its parents.
pub fn connect_to_parent(world: &Comm) -> Result<()> {
    if let Some(port) = dpm::parent_port()? {
        let comm = world.connect(0, || Ok((port, Info::new())));
        // The error would be fatal, and end the parents too.
        if let Err(error) = &comm
            && survives_deaths()
        {
            notice(
                "spawn",
                &format!("a spawned process cannot join its parents, and ends: {error}"),
            );
            die(1);
        }
        let comm = comm?;
        comm.set_name("MPI_COMM_PARENT");
        set_parent(comm);
    }
    Ok(())
}
