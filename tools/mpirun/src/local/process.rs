//! Starts one rank's process. A [`ResolvedProgram`] is found once for each program, and the
//! [`Spawner`] runs it with each rank's [`Plan`].

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{AccessFlags, Pid, access};
use trunkline_bootstrap::{
    CpuMask, F_SETSIG, LAUNCHER_VARIABLES, LIFELINE_VARIABLE, SOCKET_VARIABLE, limits,
};

use super::cleanup::{CleanupProcess, MARKS_VARIABLE};
use crate::protocol::{FAILURE, Failure, HostId, Input, Program, ROOT, TerminalSize};
use crate::redirect::Redirect;
use crate::resources::with_limit;
use crate::{signals, terminal};

const DESCRIPTORS_PER_RANK: u64 = 4;
const SPARE_DESCRIPTORS: u64 = 20;
pub const NOT_FOUND: u8 = 127;
pub const NOT_EXECUTABLE: u8 = 126;

/// The directory that holds this executable's `bin/`.
pub fn prefix() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.parent()?.to_owned())
}

/// A program, as found on this host.
pub struct ResolvedProgram<'a> {
    program: &'a Program,
    pub executable: PathBuf,
    directory: Option<&'a Path>,
    search_paths: Vec<(&'static str, OsString)>,
}

impl<'a> ResolvedProgram<'a> {
    pub fn new(program: &'a Program, host: HostId, redirect: Redirect) -> Result<Self, Failure> {
        let wanted = Path::new(&program.directory);
        let directory = wanted.is_dir().then_some(wanted);
        if directory.is_none() && program.directory_required {
            return Err(Failure::new(format!(
                "the working directory {wanted:?} does not exist"
            )));
        }
        let value_of = |name: &str| {
            let given = program.variables.iter().rfind(|(other, _)| other == name);
            given
                .map(|(_, value)| value.clone())
                .or_else(|| env::var_os(name))
        };
        let prefix = prefix();
        let mut search_paths = redirect.variables(prefix.as_deref(), value_of);
        let mut path = value_of("PATH");
        if let Some(prefix) = prefix.filter(|_| host != ROOT) {
            // A login shell has not activated the environment that holds Trunkline.
            let bin = mca_params::environment_of(&prefix).join("bin");
            let extended = join_paths([bin.is_dir().then(|| bin.into()), path]);
            path = Some(extended.clone());
            search_paths.push(("PATH", extended));
        }
        let path = join_paths([program.search_path.clone(), path, Some(".".into())]);
        let executable = find(Path::new(&program.command[0]), &path, directory)?;
        Ok(Self {
            program,
            executable,
            directory,
            search_paths,
        })
    }
}

/// Gives `command` these variables, and takes from it those whose value is empty.
pub fn set_or_remove(command: &mut Command, variables: &[(&str, OsString)]) {
    for (name, value) in variables {
        if value.is_empty() {
            command.env_remove(name);
        } else {
            command.env(name, value);
        }
    }
}

/// Leaves out empty parts, which would stand for the working directory.
fn join_paths(parts: impl IntoIterator<Item = Option<OsString>>) -> OsString {
    let parts = parts.into_iter().flatten().filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(":".as_ref())
}

fn find(name: &Path, path: &OsString, directory: Option<&Path>) -> Result<PathBuf, Failure> {
    let directory = directory.unwrap_or(Path::new("."));
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let path = if is_bare { path } else { &OsString::new() };
    let candidates = env::split_paths(path).map(|folder| directory.join(folder).join(name));
    let mut files = candidates.filter(|file| file.is_file()).peekable();
    let (status, cause) = match files.peek() {
        Some(_) => (NOT_EXECUTABLE, "it is not executable".to_owned()),
        None if is_bare => (
            NOT_FOUND,
            format!("it is neither on PATH nor in {directory:?}"),
        ),
        None => (
            NOT_FOUND,
            format!("no such file (working directory {directory:?})"),
        ),
    };
    let executable = files.find(|file| access(file, AccessFlags::X_OK).is_ok());
    executable.ok_or_else(|| Failure::with_status(status, format!("cannot run {name:?}: {cause}")))
}

/// What differs between the ranks of one program.
pub struct Plan<'a> {
    pub variables: Vec<(&'static str, OsString)>,
    pub cpus: Option<&'a [usize]>,
    pub input: Option<Input>,
    pub terminal: Option<TerminalSize>,
}

pub struct Process {
    pub pid: Pid,
    pub pmi: UnixStream,
    pub stdin: Option<ChildStdin>,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub lifeline: Lifeline,
}

/// When this closes, even because we were killed, the kernel kills the rank's process group.
///
/// The rank inherits the other end of the pipe, set to raise SIGKILL in place of SIGIO.
pub struct Lifeline(PipeWriter);

impl Lifeline {
    /// Whether any process still has the other end.
    pub fn is_held(&self) -> bool {
        let mut end = [PollFd::new(self.0.as_fd(), PollFlags::empty())];
        poll(&mut end, PollTimeout::ZERO) != Ok(1)
    }

    /// Runs between fork and exec.
    fn arm(end: &OwnedFd) -> nix::Result<()> {
        for (command, value) in [
            (F_SETSIG, libc::SIGKILL),
            (libc::F_SETOWN, -Pid::this().as_raw()),
        ] {
            // SAFETY: both commands take a plain integer.
            Errno::result(unsafe { libc::fcntl(end.as_raw_fd(), command, value) })?;
        }
        fcntl(end, FcntlArg::F_SETFL(OFlag::O_ASYNC))?;
        fcntl(end, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)
    }
}

pub struct Spawner {
    /// The soft and hard limits on descriptors that we were started with, and that ranks get.
    limits: (u64, u64),
    pub(super) cleanup: CleanupProcess,
}

impl Spawner {
    /// Call it before starting any thread.
    pub fn new() -> Result<Self> {
        let limits = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, limits.1, limits.1)?;
        ensure!(
            limits.1 >= SPARE_DESCRIPTORS,
            "a job needs {SPARE_DESCRIPTORS} open files and {DESCRIPTORS_PER_RANK} more for each \
             rank, and the limit is {}; raise it (ulimit -Hn)",
            limits.1
        );
        let cleanup = CleanupProcess::start()
            .map_err(with_limit)
            .context("cannot start a process")?;
        Ok(Self { limits, cleanup })
    }

    pub fn check_room(&self, ranks: usize) -> Result<()> {
        let (need, limit) = (
            ranks as u64 * DESCRIPTORS_PER_RANK + SPARE_DESCRIPTORS,
            self.limits.1,
        );
        ensure!(
            need <= limit,
            "{ranks} ranks need {need} open files and the limit is {limit}; raise it (ulimit -Hn)"
        );
        Ok(())
    }

    pub fn spawn(&self, resolved: &ResolvedProgram, plan: Plan) -> Result<Process, Failure> {
        self.try_spawn(resolved, plan).map_err(|error| {
            let (status, hint) = match (error.kind(), limits::remedy(&error)) {
                (_, Some(remedy)) => (FAILURE, format!("; {remedy}")),
                (ErrorKind::NotFound, _) => {
                    (NOT_FOUND, "; its interpreter or loader is missing".into())
                }
                _ => (NOT_EXECUTABLE, String::new()),
            };
            let message = format!(
                "cannot run {:?}: {error}{hint}",
                resolved.program.command[0]
            );
            Failure { status, message }
        })
    }

    fn try_spawn(&self, resolved: &ResolvedProgram, plan: Plan) -> io::Result<Process> {
        let (pmi, their_pmi) = UnixStream::pair()?;
        let (their_lifeline, lifeline) = io::pipe()?;
        let their_pmi = out_of_the_way(their_pmi)?;
        let their_lifeline = out_of_the_way(their_lifeline)?;
        let (stderr, their_stderr) = io::pipe()?;
        let (stdout, their_stdout) = match plan.terminal.map(terminal::open) {
            Some(Ok(pair)) => pair,
            _ => io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?,
        };
        // The rank's pid is recorded as it sends, so this must be on before it starts.
        nix::sys::socket::setsockopt(&pmi, nix::sys::socket::sockopt::PassCred, &true)?;

        let mut command = Command::new(&resolved.executable);
        command
            .arg0(&resolved.program.command[0])
            .args(&resolved.program.command[1..]);
        for name in LAUNCHER_VARIABLES {
            command.env_remove(name);
        }
        if let Some(directory) = resolved.directory {
            command.current_dir(directory).env("PWD", directory);
        }
        let inode = nix::sys::stat::fstat(&their_pmi)?.st_ino;
        command
            .envs(plan.variables)
            .envs(resolved.program.variables.iter().cloned())
            .env("PMI_FD", their_pmi.as_raw_fd().to_string())
            .env(SOCKET_VARIABLE, inode.to_string())
            .env(MARKS_VARIABLE, &self.cleanup.marks)
            .env(LIFELINE_VARIABLE, their_lifeline.as_raw_fd().to_string())
            .stdin(match plan.input {
                Some(Input {
                    inherited: true, ..
                }) => Stdio::inherit(),
                Some(_) => Stdio::piped(),
                None => Stdio::null(),
            })
            .stdout(their_stdout)
            .stderr(their_stderr)
            .process_group(0);

        set_or_remove(&mut command, &resolved.search_paths);

        let mask = plan.cpus.map(|cpus| CpuMask::of(cpus.iter().copied()));
        let (soft, hard) = self.limits;
        let prepare = move || {
            signals::prepare_child()?;
            Lifeline::arm(&their_lifeline)?;
            fcntl(&their_pmi, FcntlArg::F_SETFD(FdFlag::empty()))?;
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            if let Some(mask) = &mask {
                // Some sandboxes forbid it, and an unbound rank still works.
                let _ = mask.apply();
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
        let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Process {
            pid: Pid::from_raw(child.id() as i32),
            pmi,
            stdin: child.stdin.take(),
            stdout,
            stderr: stderr.into(),
            lifeline: Lifeline(lifeline),
        })
    }
}

/// Renumbers a descriptor past those that shell scripts redirect, as in `exec 9>lock`.
fn out_of_the_way(fd: impl AsFd) -> nix::Result<OwnedFd> {
    let copy = fcntl(fd, FcntlArg::F_DUPFD_CLOEXEC(10))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}
