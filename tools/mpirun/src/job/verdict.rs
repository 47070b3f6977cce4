//! Which ends are failures, with which status and words.

use std::io;

use nix::sys::resource::{Resource, getrlimit};
use trunkline_bootstrap::ranges;

use crate::protocol::{Failure, Fate, HostId, RankId, Stage};
use crate::{FAILURE, signals};

/// `None` if the rank ended well.
pub fn judge(rank: RankId, host: &str, fate: Fate, stage: Stage) -> Option<Failure> {
    let (status, cause) = match (fate, stage) {
        (Fate::Exited(0), Stage::Joined) => (FAILURE, "exited without calling MPI_Finalize".into()),
        (Fate::Exited(0), _) => return None,
        (Fate::Exited(status), _) => (status, format!("exited with status {status}")),
        (Fate::Signalled(signal), _) => {
            let hint = memory_hint(signal);
            (
                signals::status(signal),
                format!("was killed by {}{hint}", signals::describe(signal)),
            )
        }
        (Fate::Vanished, _) => (
            FAILURE,
            "ended inside its wrapper without calling MPI_Finalize".into(),
        ),
    };
    Some(Failure {
        status,
        message: format!("rank {rank} on {host} {cause}"),
    })
}

/// The kernel kills for want of memory, and a program that is refused any aborts or crashes.
fn memory_hint(signal: i32) -> String {
    const HINT: &str = ", perhaps for lack of memory";
    match (signal, getrlimit(Resource::RLIMIT_AS)) {
        (libc::SIGKILL, _) => HINT.to_owned(),
        (libc::SIGABRT | libc::SIGSEGV, Ok((limit, _))) if limit != libc::RLIM_INFINITY => {
            format!("{HINT}: ulimit -v is {} KiB", limit >> 10)
        }
        _ => String::new(),
    }
}

pub fn absent(rank: RankId, host: &str) -> Failure {
    Failure::new(format!(
        "rank {rank} on {host} exited without calling MPI_Init, but others wait for it"
    ))
}

pub fn not_rejoined(rank: RankId, host: &str) -> Failure {
    Failure::new(format!(
        "rank {rank} on {host} has exited, but others start MPI again and wait for it; \
         after MPI_Finalize, all ranks must open a session or none"
    ))
}

/// A closed pipe ends the job in silence, as it would end any other command.
pub fn output_failure(error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure {
            status: signals::status(libc::SIGPIPE),
            message: String::new(),
        },
        _ => Failure::new("the job was ended because its output is being lost"),
    }
}

/// `hosts` gives each rank's host.
pub fn lost(host: HostId, hosts: &[HostId], cause: String) -> Failure {
    let there = (0..).zip(hosts).filter(|(_, other)| **other == host);
    match ranges::format(there.map(|(rank, _)| rank..rank + 1)).as_str() {
        "" => Failure::new(cause),
        ranks => Failure::new(format!("lost {}: {cause}", ranges::label(ranks))),
    }
}
