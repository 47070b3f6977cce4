//! Says which ends of ranks and hosts fail the job, with which exit status and which message.

use std::io;

use nix::sys::resource::{Resource, getrlimit};
use trunkline_bootstrap::ranges;

use crate::protocol::{ExitCause, FAILURE, Failure, HostId, RankId, Stage};
use crate::signals;

/// `None` if the rank ended well.
pub fn of_exit(rank: RankId, host: &str, exit: ExitCause, stage: Stage) -> Option<Failure> {
    let (status, cause) = match (exit, stage) {
        (ExitCause::Exited(0), Stage::Joined) => {
            (FAILURE, "exited without calling MPI_Finalize".into())
        }
        (ExitCause::Exited(0), _) => return None,
        (ExitCause::Exited(status), _) => (status, format!("exited with status {status}")),
        (ExitCause::Signalled(signal), _) => {
            let (name, hint) = (signals::describe(signal), memory_hint(signal));
            let cause = format!("was killed by {name}{hint}");
            (signals::status(signal), cause)
        }
        (ExitCause::Vanished, _) => (
            FAILURE,
            "ended inside its wrapper without calling MPI_Finalize".into(),
        ),
    };
    Some(Failure::with_status(
        status,
        format!("rank {rank} on {host} {cause}"),
    ))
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

/// A closed pipe ends the job in silence, as it would end any other command.
pub fn output_failure(error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => {
            Failure::with_status(signals::status(libc::SIGPIPE), String::new())
        }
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
