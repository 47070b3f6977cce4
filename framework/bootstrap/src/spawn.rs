//! Asking the launcher for another world.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use crate::wire::{self, Message};
use crate::{Bootstrap, Error, Result, helper};

/// One program of a world to be spawned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spawn {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// How many ranks run it.
    pub count: u32,
    /// A list as for `mpirun -H`, of hosts that the job already has.
    pub hosts: Option<String>,
    /// The working directory; by default the caller's.
    pub directory: Option<PathBuf>,
    /// Directories to search for the program before `PATH`.
    pub search_path: Option<OsString>,
    /// Variables to set, on top of those that `mpirun` gives every rank.
    pub variables: Vec<(OsString, OsString)>,
}

impl Spawn {
    fn encode(&self, request: Message) -> Message {
        let here = std::env::current_dir().ok();
        let directory = match (&here, &self.directory) {
            (Some(here), Some(directory)) => Some(here.join(directory)),
            _ => self.directory.clone().or(here),
        };
        let variables = self.variables.iter();
        let fields = (self.command.iter().map(|word| ("word", word.as_bytes())))
            .chain(self.hosts.iter().map(|hosts| ("hosts", hosts.as_bytes())))
            .chain(
                directory
                    .iter()
                    .map(|path| ("directory", path.as_os_str().as_bytes())),
            )
            .chain(
                self.search_path
                    .iter()
                    .map(|path| ("path", path.as_bytes())),
            )
            .chain(variables.flat_map(|(name, value)| {
                [("name", name.as_bytes()), ("value", value.as_bytes())]
            }));
        fields.fold(
            request.with("count", self.count),
            |request, (key, bytes)| request.with_bytes(key, bytes),
        )
    }

    /// The programs in a request, for the launcher. `None` if it is malformed.
    pub fn decode(request: &Message) -> Option<Vec<Self>> {
        let mut programs = Vec::<Self>::new();
        for (key, text) in request.fields().skip_while(|&(key, _)| key != "count") {
            if key == "count" {
                programs.push(Self::default());
            }
            let (program, value) = (
                programs.last_mut()?,
                OsString::from_vec(wire::unescape(text)),
            );
            match key {
                "count" => program.count = text.parse().ok()?,
                "word" => program.command.push(value),
                "hosts" => program.hosts = Some(value.into_string().ok()?),
                "directory" => program.directory = Some(value.into()),
                "path" => program.search_path = Some(value),
                "name" => program.variables.push((value, OsString::new())),
                "value" => program.variables.last_mut()?.1 = value,
                _ => return None,
            }
        }
        are_runnable(&programs).then_some(programs)
    }
}

fn are_runnable(programs: &[Spawn]) -> bool {
    programs.iter().all(|program| !program.command.is_empty())
        && programs.iter().any(|program| program.count > 0)
}

impl Bootstrap {
    /// Starts `programs` as a new world, with its own job id and secret, and returns once its
    /// processes exist. Its ranks find `port` in [`parent_port`](Self::parent_port).
    ///
    /// If any cannot start, none is left and the error says why. Afterwards, the failure of any rank
    /// ends the whole job. Without our launcher, the new ranks run on the caller's host.
    pub fn spawn(&mut self, programs: &[Spawn], port: &str) -> Result<()> {
        if !are_runnable(programs) {
            return Err(Error::Refused(
                "a spawn needs a command and at least one process".into(),
            ));
        }
        let request = Message::new("spawn_world").with_text("parent", port);
        let request = programs
            .iter()
            .fold(request, |request, program| program.encode(request));
        if self.helper.is_none() && !self.server.as_ref().is_some_and(|server| server.is_ours()) {
            self.helper = Some(helper::start()?);
            for (service, port) in std::mem::take(&mut self.names) {
                self.publish_name(&service, &port)?;
            }
        }
        self.ask(&request, "spawn_result").transpose().map(drop)
    }

    /// In a spawned world, the port that was given to [`spawn`](Self::spawn).
    pub fn parent_port(&self) -> Option<&str> {
        self.place.parent.as_deref()
    }
}
