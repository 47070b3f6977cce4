//! Runs a check in forked processes, and turns a crash or a hang into a broken rule.
//!
//! Each child writes its result to a pipe and then waits to be killed.

use crate::checks::Check;
use crate::rank::{Rank, Setup};
use anyhow::{Context, Result};
use mca_params::Registry;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

/// The checks' own waits are shorter, so only a call that blocks runs into this.
const DEADLINE: Duration = Duration::from_secs(60);
/// How long to look for a crash that explains the other process's complaint.
const CRASH_GRACE: Duration = Duration::from_millis(100);

/// The plugin to check, and the parameters that it gets.
pub(crate) struct Runner<'a> {
    pub file: &'a Path,
    pub parameters: &'a Registry,
}

struct Child {
    /// `None` once it is reaped.
    pid: Option<Pid>,
    report: PipeReader,
}

impl Child {
    /// Reads what the process said, or else how it died.
    fn read_report(&mut self) -> Result<String, String> {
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

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill(pid, Signal::SIGKILL);
            let _ = waitpid(pid, None);
        }
    }
}

/// The position of a child that has reported or died within `time`.
fn next_to_report(children: &[Child], time: Duration) -> Option<usize> {
    let reports = children.iter().map(|child| child.report.as_fd());
    let mut fds: Vec<_> = reports
        .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    poll(&mut fds, PollTimeout::try_from(time).ok()?).ok()?;
    fds.iter().position(|fd| fd.any() == Some(true))
}

impl Runner<'_> {
    /// Returns the check's remark, or how the plugin failed it. There are two `ranks`, or one that
    /// is its own peer.
    pub fn run(&self, ranks: usize, module: usize, check: &Check) -> Result<String, String> {
        let mut remark = String::new();
        for _ in 0..check.runs {
            let started = self.start(ranks, module, check);
            let mut children = started.map_err(|cause| format!("{cause:#}"))?;
            // They all stay alive until the last has reported, so that none sees its peer vanish.
            let mut finished = Vec::new();
            while !children.is_empty() {
                let position = next_to_report(&children, DEADLINE)
                    .ok_or_else(|| format!("a call did not return in {DEADLINE:?}"))?;
                let mut child = children.remove(position);
                remark = child.read_report().map_err(|complaint| {
                    let Some(other) = next_to_report(&children, CRASH_GRACE) else {
                        return complaint;
                    };
                    match children[other].read_report() {
                        Err(crash) if children[other].pid.is_none() => crash,
                        _ => complaint,
                    }
                })?;
                finished.push(child);
            }
        }
        Ok(remark)
    }

    fn start(&self, ranks: usize, module: usize, check: &Check) -> Result<Vec<Child>> {
        let pipes = (0..ranks).map(|_| io::pipe());
        let pipes: Rc<[_]> = pipes.collect::<io::Result<_>>()?;
        let seed = fastrand::u64(..);
        let setup = |number| Setup {
            number,
            seed,
            module,
            pipes: pipes.clone(),
        };
        (0..ranks)
            .map(|number| self.spawn(setup(number), check))
            .collect()
    }

    fn spawn(&self, setup: Setup, check: &Check) -> Result<Child> {
        let (report, mut writer) = io::pipe()?;
        // SAFETY: `check_plugin` asks for a process without other threads, and the child never
        // returns to its caller.
        if let ForkResult::Parent { child: pid } = unsafe { fork() }.context("cannot fork")? {
            return Ok(Child {
                pid: Some(pid),
                report,
            });
        }
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        let run = || {
            let mut rank = Rank::start(self.file, self.parameters, setup)?;
            let remark = (check.run)(&mut rank)?;
            rank.finish().map(|()| remark)
        };
        let _ = match catch_unwind(AssertUnwindSafe(run)) {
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
