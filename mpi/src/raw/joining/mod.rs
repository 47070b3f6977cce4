//! Joining other jobs: ports, spawning, published names and disconnection.

mod introductions;
mod ports;
mod spawn;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use trunkline_framework::block_on;
use trunkline_framework::dpm::{self, Line};

#[cfg(fuzzing)]
pub use introductions::fuzz_introductions;
pub(super) use introductions::{Bridge, introduce};
pub use ports::{close_port, look_up_name, open_port, publish_name, unpublish_name};
pub use spawn::Program;
pub(super) use spawn::meet_parent;

use super::error::fail;
use super::meeting::Meeting;
use super::{Class, Comm, Error, Info, Result, comm_self};

/// Gives an error of the framework its class.
fn as_class(class: Class) -> impl Fn(trunkline_framework::Error) -> Error {
    move |cause| Error::new(class, cause.to_string())
}

/// The hint `key`, which must be `expected`.
fn hint<T>(
    info: &Info,
    key: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = info.get(key) else {
        return Ok(None);
    };
    match parse(text.trim()) {
        Some(value) => Ok(Some(value)),
        None => fail!(InfoValue, "the hint {key} is {text:?}; expected {expected}"),
    }
}

fn timeout(info: &Info) -> Result<Option<Duration>> {
    hint(info, "timeout", "a number of seconds", |text| {
        Duration::try_from_secs_f64(text.parse().ok()?).ok()
    })
}

impl Comm {
    /// Joins this group to the one at the far end of the line that `root` makes. If that fails,
    /// every member gets the root's error.
    fn join_by_line(&self, root: i32, line: impl FnOnce() -> Result<Line>) -> Result<Arc<Self>> {
        self.require_intra()?;
        if !(0..self.size() as i32).contains(&root) {
            fail!(Root, "the root {root} is not among {} ranks", self.size());
        }
        let bridge = (self.rank() == root).then(|| line().map(|line| Bridge::Line(line.into())));
        let met = introduce(self.group(), root, self.next_occasion(), bridge)?;
        self.join_group(met.remote, met.occasion)
    }

    /// An intercommunicator with the process at the other end of a connected socket.
    pub fn join_socket(socket: BorrowedFd<'_>) -> Result<Arc<Self>> {
        comm_self()?.join_by_line(0, || Ok(Line::over(socket)?))
    }

    /// Frees it once every member has called this, and forgets the processes of other jobs that
    /// nothing else refers to. Members that have died are no error.
    pub fn disconnect(self: Arc<Self>) -> Result<()> {
        self.free()?;
        self.part()
    }

    /// What [`disconnect`](Self::disconnect) does after [`free`](Self::free).
    pub fn part(self: Arc<Self>) -> Result<()> {
        let remote = self.remote_group().cloned().unwrap_or_default();
        let mut members = self.group().union(&remote).peers().to_vec();
        members.sort_by_cached_key(|peer| peer.id());
        let meeting = Meeting::new(&self.group().derive(members.clone()), self.next_occasion())?;
        let outcome = block_on(meeting.allgather([]));
        drop(self);
        match outcome {
            Ok(_) => dpm::await_departures(&members),
            Err(dead) if dead.class() == Class::ProcAborted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
