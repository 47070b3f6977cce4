//! Runs processes with deadlines. [`run`] waits for one and returns its [`Outcome`], and
//! [`Running`] lets a test act on one meanwhile.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::scratch;

/// How long a process may run unless its test says otherwise.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// How long a launcher gets to end its ranks before it is killed.
const GRACE: Duration = Duration::from_secs(3);

/// Runs `command` to its end, with no input, within [`DEADLINE`].
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    run_within(command, DEADLINE)
}

/// Runs `command` to its end, with no input, within `deadline`.
#[track_caller]
pub fn run_within(command: &mut Command, deadline: Duration) -> Outcome {
    Running::start(command, b"", deadline).wait()
}

/// Waits until `condition` holds, and returns false if it still does not after `patience`.
pub fn wait_until(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Waits until the text that `read` returns holds `phrase`, which it must within `patience`.
#[track_caller]
pub fn await_text(patience: Duration, read: impl Fn() -> String, phrase: &str) {
    let found = wait_until(patience, || read().contains(phrase));
    assert!(found, "expected {phrase:?} in {:?}", read());
}

/// Whether `program` is on the path. If not, this says so, or fails the test when `CI` is set.
#[track_caller]
pub fn have(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|folder| folder.join(program).is_file());
    is_available(
        found,
        &format!("{program} is missing; install it, and list it in .ci/packages"),
    )
}

/// Returns `found`. If that is false, it reports the `lack`, which fails the test when `CI` is set.
#[track_caller]
pub fn is_available(found: bool, lack: &str) -> bool {
    if !found {
        assert!(env::var_os("CI").is_none(), "{lack}");
        eprintln!("not tested: {lack}");
    }
    found
}

/// How a process ended and what it wrote. Its `Display` shows everything, for assertions.
#[derive(Debug)]
pub struct Outcome {
    /// The command line.
    pub command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    /// How long it ran.
    pub elapsed: Duration,
}

impl Outcome {
    /// Asserts that the status is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "expected success\n{self}");
        self
    }

    /// Asserts that the status is 0 and that nothing was written to standard error.
    #[track_caller]
    pub fn quiet_success(self) -> Self {
        assert!(
            self.stderr.is_empty(),
            "expected nothing on standard error\n{self}"
        );
        self.success()
    }

    /// Asserts that the status is not 0 and that standard error holds each of `phrases`.
    #[track_caller]
    pub fn failure(self, phrases: &[&str]) -> Self {
        assert!(!self.status.success(), "expected failure\n{self}");
        self.assert_stderr_has(phrases);
        self
    }

    /// Asserts that standard output holds each of `phrases`.
    #[track_caller]
    pub fn assert_stdout_has(&self, phrases: &[&str]) {
        for phrase in phrases {
            let found = self.stdout.contains(phrase);
            assert!(found, "expected {phrase:?} on standard output\n{self}");
        }
    }

    /// Asserts that standard error holds each of `phrases`.
    #[track_caller]
    pub fn assert_stderr_has(&self, phrases: &[&str]) {
        for phrase in phrases {
            let found = self.stderr.contains(phrase);
            assert!(found, "expected {phrase:?} on standard error\n{self}");
        }
    }

    /// Asserts that the [`sorted_lines`](Self::sorted_lines) are `lines`.
    #[track_caller]
    pub fn assert_lines(&self, lines: &[&str]) {
        assert_eq!(self.sorted_lines(), lines, "{self}");
    }

    /// The lines of standard output, sorted, since ranks write in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.command)?;
        writeln!(f, "{} after {:.2?}", self.status, self.elapsed)?;
        writeln!(f, "--- stdout\n{}", self.stdout)?;
        write!(f, "--- stderr\n{}", self.stderr)
    }
}

/// A process in a group of its own. It is ended when this is dropped or its starting thread ends.
pub struct Running {
    command: String,
    pid: Pid,
    started: Instant,
    deadline: Instant,
    /// Files, not pipes, so that a process which is left behind cannot block the test.
    streams: TempDir,
    exit: Receiver<(ExitStatus, Instant)>,
    ended: Option<(ExitStatus, Instant)>,
}

impl Running {
    /// Starts `command` with `input` as its standard input.
    #[track_caller]
    pub fn start(command: &mut Command, input: &[u8], deadline: Duration) -> Self {
        let streams = scratch();
        let create = |name| Stdio::from(File::create(streams.path().join(name)).unwrap());
        fs::write(streams.path().join("stdin"), input).unwrap();
        command.stdin(File::open(streams.path().join("stdin")).unwrap());
        command
            .stdout(create("stdout"))
            .stderr(create("stderr"))
            .process_group(0);
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        let started = Instant::now();
        let mut child = command
            .spawn()
            .unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
        let pid = Pid::from_raw(child.id() as i32);
        let (sender, exit) = mpsc::channel();
        thread::spawn(move || sender.send((child.wait().unwrap(), Instant::now())));
        let (command, deadline) = (format!("{command:?}"), started + deadline);
        Self {
            command,
            pid,
            started,
            deadline,
            streams,
            exit,
            ended: None,
        }
    }

    /// The process's id.
    pub fn id(&self) -> i32 {
        self.pid.as_raw()
    }

    /// Sends `signal` to the process alone.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid, signal).expect("the process has already ended");
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Waits for a whole line of standard output that holds `phrase`, and returns it.
    #[track_caller]
    pub fn wait_for_line(&mut self, phrase: &str) -> String {
        loop {
            let over = self.ends_within(Duration::from_millis(5)) || Instant::now() > self.deadline;
            let stdout = self.stdout();
            let mut lines = stdout
                .split_inclusive('\n')
                .filter_map(|line| line.strip_suffix('\n'));
            if let Some(line) = lines.find(|line| line.contains(phrase)) {
                return line.to_owned();
            }
            assert!(!over, "no line holds {phrase:?}\n{}", self.outcome());
        }
    }

    /// Waits for `time`, and returns whether the process still runs and its deadline lies ahead.
    pub fn runs_after(&mut self, time: Duration) -> bool {
        !self.ends_within(time) && Instant::now() < self.deadline
    }

    /// Waits for the end, which must come before the deadline.
    #[track_caller]
    pub fn wait(self) -> Outcome {
        match self.wait_or_end() {
            Ok(outcome) => outcome,
            Err(outcome) => panic!("still running at its deadline\n{outcome}"),
        }
    }

    /// Waits for the end; at the deadline, ends the process and returns an error.
    pub fn wait_or_end(mut self) -> Result<Outcome, Outcome> {
        let in_time = self.ends_within(self.deadline.saturating_duration_since(Instant::now()));
        if in_time {
            Ok(self.outcome())
        } else {
            Err(self.outcome())
        }
    }

    fn ends_within(&mut self, time: Duration) -> bool {
        self.ended = self.ended.or_else(|| self.exit.recv_timeout(time).ok());
        self.ended.is_some()
    }

    fn end(&mut self) {
        for (signal, patience) in [(Signal::SIGTERM, GRACE), (Signal::SIGKILL, DEADLINE)] {
            if !self.ends_within(Duration::ZERO) {
                // It may end by itself at this very moment.
                let _ = killpg(self.pid, signal);
                self.ends_within(patience);
            }
        }
    }

    fn outcome(&mut self) -> Outcome {
        self.end();
        let (status, ended) = self.ended.expect("the process outlived SIGKILL");
        Outcome {
            command: self.command.clone(),
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
            elapsed: ended - self.started,
        }
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(stream)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}
