//! Says which ends of ranks and hosts fail the job, with which exit status and which message.

use std::io;

use nix::sys::resource::{Resource, getrlimit};
use trunkline_bootstrap::ranges;

use crate::protocol::{ExitCause, FAILURE, Failure, RankId, Stage, WorldId};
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

/// The loss of a host that ran these ranks of each world.
pub fn lost(ranks: &[(WorldId, Vec<u32>)], cause: String) -> Failure {
    let describe = |(world, ranks): &(WorldId, Vec<u32>)| {
        let ranks = ranges::label(&ranges::format(ranks.iter().map(|&rank| rank..rank + 1)));
        match world {
            0 => ranks,
            _ => format!("{ranks} of spawned world {world}"),
        }
    };
    match Vec::from_iter(ranks.iter().map(describe))
        .join(" and ")
        .as_str()
    {
        "" => Failure::new(cause),
        ranks => Failure::new(format!("lost {ranks}: {cause}")),
    }
}

/// Whether a rank has died, as opposed to having ended its program, well or badly.
pub fn is_death(exit: ExitCause, stage: Stage) -> bool {
    !matches!(
        (exit, stage),
        (ExitCause::Exited(_), Stage::Finalized) | (ExitCause::Exited(0), Stage::Started)
    )
}

/// The deaths that a job has outlived.
#[derive(Default)]
pub struct Deaths {
    first_status: Option<u8>,
    has_survivor: bool,
}

impl Deaths {
    /// Returns what to tell the user.
    pub fn note(&mut self, death: Failure) -> String {
        self.first_status.get_or_insert(death.status);
        format!("going on after a death: {}", death.message)
    }

    /// Notes that a rank has reached the end of its program.
    pub fn note_survivor(&mut self) {
        self.has_survivor = true;
    }

    /// Once all ranks have ended: the job's failure, if they have all died.
    pub fn failure(&self) -> Option<Failure> {
        let status = self.first_status.filter(|_| !self.has_survivor)?;
        Some(Failure::with_status(status, "no rank has survived".into()))
    }
}
