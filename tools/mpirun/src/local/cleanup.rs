//! Forks a process that outlives a killed launcher, to kill what the ranks started.
//!
//! Lifelines reach only the ranks' process groups. This process finds the rest by a mark in their
//! environment.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, setsid};

use super::reaper::{numbers_in, variable_of};

/// The marks of every launcher above a process, separated by commas.
pub const MARKS_VARIABLE: &str = "TRUNKLINE_LAUNCHERS";

/// Bounds the chase after processes that keep forking, or that SIGKILL does not end.
const MAX_PASSES: usize = 100;
const PAUSE: Duration = Duration::from_millis(20);

pub struct CleanupProcess {
    /// The value of [`MARKS_VARIABLE`] for ranks.
    pub marks: String,
    /// `None` once it has ended.
    pid: Option<Pid>,
    /// The sweep starts when this closes.
    _trigger: PipeWriter,
}

impl CleanupProcess {
    /// Call it before starting any thread.
    pub fn start() -> io::Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mark = format!("{}.{:x}", Pid::this(), now.as_nanos());
        let (watched, trigger) = io::pipe()?;
        // SAFETY: there is no other thread, so the child may do anything.
        let pid = match unsafe { fork() }? {
            ForkResult::Parent { child } => child,
            ForkResult::Child => serve(watched, &mark),
        };
        Ok(Self {
            marks: match env::var(MARKS_VARIABLE) {
                Ok(outer) => format!("{outer},{mark}"),
                Err(_) => mark,
            },
            pid: Some(pid),
            _trigger: trigger,
        })
    }

    /// Ends it without a sweep.
    pub fn dismiss(&mut self) {
        if let Some(pid) = self.pid.take() {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        }
    }

    pub fn on_exit(&mut self, pid: Pid) {
        self.pid.take_if(|own| *own == pid);
    }
}

fn serve(mut watched: PipeReader, mark: &str) -> ! {
    // Whoever kills the launcher by its group or its name misses this process.
    let _ = setsid();
    let _ = SigSet::all().thread_block();
    let _ = nix::sys::prctl::set_name(c"trunkline-sweep");
    for fd in numbers_in("/proc/self/fd") {
        if fd != watched.as_raw_fd() {
            // SAFETY: this function never returns to the descriptors' owners.
            unsafe { libc::close(fd) };
        }
    }
    let _ = io::copy(&mut watched, &mut io::sink());
    // A process shows no environment in the middle of an exec, so one empty pass proves nothing.
    let mut was_empty = false;
    for _ in 0..MAX_PASSES {
        let is_empty = kill_marked(mark) == 0;
        if is_empty && was_empty {
            break;
        }
        was_empty = is_empty;
        thread::sleep(PAUSE);
    }
    // SAFETY: this only ends the process, without the launcher's exit handlers.
    unsafe { libc::_exit(0) }
}

fn kill_marked(mark: &str) -> usize {
    let is_marked = |&pid: &i32| {
        variable_of(pid, MARKS_VARIABLE).is_some_and(|marks| marks.split(',').any(|it| it == mark))
    };
    let marked = numbers_in("/proc").into_iter().filter(is_marked);
    marked
        .filter(|&pid| kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok())
        .count()
}
