//! The request behind `MPI_Comm_spawn`. A rank writes it with [`request`], and `mpirun` reads it
//! with [`Spawn::decode`].

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use crate::wire::{self, Message};
use crate::{Error, Result};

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
        let mut fields: Vec<_> = self.command.iter().map(|word| ("word", &**word)).collect();
        fields.extend(self.hosts.as_ref().map(|hosts| ("hosts", hosts.as_ref())));
        fields.extend(directory.as_ref().map(|it| ("directory", it.as_os_str())));
        fields.extend(self.search_path.as_deref().map(|path| ("path", path)));
        for (name, value) in &self.variables {
            fields.extend([("name", &**name), ("value", &**value)]);
        }
        let add =
            |request: Message, (key, text): (_, &OsStr)| request.with_bytes(key, text.as_bytes());
        fields
            .into_iter()
            .fold(request.with("count", self.count), add)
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

/// The request to start `programs`, whose ranks are to be told `port`.
pub fn request(programs: &[Spawn], port: &str, label: u64) -> Result<Message> {
    if !are_runnable(programs) {
        return Err(Error::Refused(
            "a spawn needs a command and at least one process".into(),
        ));
    }
    let request = Message::new("spawn_world").with("label", label);
    let request = request.with_text("parent", port);
    Ok(programs
        .iter()
        .fold(request, |request, program| program.encode(request)))
}
