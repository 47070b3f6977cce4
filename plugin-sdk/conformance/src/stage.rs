//! Runs a check in processes of its own.

use crate::checks::Check;
use crate::node::Node;
use anyhow::{Context, Result};
use mca_params::Registry;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use std::io::{PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

/// The checks' own waits are shorter, so only a call that blocks runs into this.
const DEADLINE: Duration = Duration::from_secs(60);
/// How long to look for a crash that explains the other process's complaint.
const CRASH_GRACE: Duration = Duration::from_millis(100);

/// The processes that take part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cast {
    Pair,
    /// One, which is its own peer.
    Alone,
}

/// A process's place in one run of a check.
pub(crate) struct Role {
    pub rank: usize,
    /// Fresh for each run; the names and the secret derive from it.
    pub seed: u64,
    /// The index of the module under test.
    pub module: usize,
    /// The line to the other process, if there is one.
    pub partner: Option<UnixStream>,
}

pub(crate) struct Stage<'a> {
    pub file: &'a Path,
    pub parameters: &'a Registry,
}

struct Actor {
    /// `None` once it is reaped.
    pid: Option<Pid>,
    report: PipeReader,
}

impl Actor {
    /// Reads what the process said, or else how it died.
    fn listen(&mut self) -> Result<String, String> {
        let mut text = String::new();
        let _ = self.report.read_to_string(&mut text);
        match text.split_at_checked(1) {
            Some(("+", remark)) => Ok(remark.to_owned()),
            Some((_, cause)) => Err(cause.to_owned()),
            None => Err(match self.pid.take().map(|pid| waitpid(pid, None)) {
                Some(Ok(WaitStatus::Signaled(_, signal, _))) => {
                    format!("the plugin crashed with {signal}")
                }
                _ => "the plugin ended its process".to_owned(),
            }),
        }
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill(pid, Signal::SIGKILL);
            let _ = waitpid(pid, None);
        }
    }
}

/// The position of an actor that has reported or died within `time`.
fn next_to_speak(actors: &[Actor], time: Duration) -> Option<usize> {
    let reports = actors.iter().map(|actor| actor.report.as_fd());
    let mut fds: Vec<_> = reports
        .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    poll(&mut fds, PollTimeout::try_from(time).ok()?).ok()?;
    fds.iter().position(|fd| fd.any() == Some(true))
}

impl Stage<'_> {
    /// Returns the check's remark, or how the plugin failed it.
    pub fn perform(&self, cast: Cast, module: usize, check: &Check) -> Result<String, String> {
        let mut remark = String::new();
        for _ in 0..check.runs {
            let started = self.start(cast, module, check);
            let mut actors = started.map_err(|cause| format!("{cause:#}"))?;
            // They all stay alive until the last has spoken, so that none sees its peer vanish.
            let mut finished = Vec::new();
            while !actors.is_empty() {
                let position = next_to_speak(&actors, DEADLINE)
                    .ok_or_else(|| format!("a call did not return in {DEADLINE:?}"))?;
                let mut actor = actors.remove(position);
                remark = actor.listen().map_err(|complaint| {
                    let other = next_to_speak(&actors, CRASH_GRACE).map(|at| &mut actors[at]);
                    let crash = other.and_then(|other| Some((other.listen().err()?, other.pid)));
                    match crash {
                        Some((crash, None)) => crash,
                        _ => complaint,
                    }
                })?;
                finished.push(actor);
            }
        }
        Ok(remark)
    }

    fn start(&self, cast: Cast, module: usize, check: &Check) -> Result<Vec<Actor>> {
        let partners = match cast {
            Cast::Pair => <[_; 2]>::from(UnixStream::pair()?).map(Some).into(),
            Cast::Alone => vec![None],
        };
        let seed = fastrand::u64(..);
        let roles = partners
            .into_iter()
            .enumerate()
            .map(|(rank, partner)| Role {
                rank,
                seed,
                module,
                partner,
            });
        roles.map(|role| self.spawn(role, check)).collect()
    }

    fn spawn(&self, role: Role, check: &Check) -> Result<Actor> {
        let (report, mut writer) = std::io::pipe()?;
        // SAFETY: `check_plugin` asks for a process without other threads, and the child never
        // returns to its caller.
        if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot fork")? {
            let pid = Some(child);
            return Ok(Actor { pid, report });
        }
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        let act = || {
            let mut node = Node::start(self.file, self.parameters, role)?;
            let remark = (check.run)(&mut node)?;
            node.finish().map(|()| remark)
        };
        let _ = match catch_unwind(AssertUnwindSafe(act)) {
            Ok(Ok(remark)) => write!(writer, "+{remark}"),
            Ok(Err(cause)) => write!(writer, "-{cause:#}"),
            Err(_) => write!(writer, "-the check panicked"),
        };
        drop(writer);
        loop {
            nix::unistd::pause();
        }
    }
}
