//! A test describes a [`Job`] step by step, and then runs it under the prefix's `mpirun`.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::hosts::{Host, Hosts};
use crate::prefix::isolated;
use crate::{DEADLINE, Outcome, Running, compile, prefix};

/// A job that is being described: two ranks and [`DEADLINE`], unless it is told otherwise.
#[must_use]
pub struct Job {
    mpirun: Command,
    ranks: usize,
    program: Vec<OsString>,
    input: Vec<u8>,
    deadline: Duration,
}

impl Job {
    /// A job that runs `program`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::under(prefix(), program)
    }

    /// A job that runs the test program `source`, which [`compile`] builds.
    #[track_caller]
    pub fn compiled(source: impl AsRef<Path>) -> Self {
        Self::new(compile(source))
    }

    /// A job that runs `program` with the `mpirun` of another prefix.
    pub fn under(prefix: &Path, program: impl AsRef<OsStr>) -> Self {
        Self {
            mpirun: isolated(prefix.join("bin/mpirun")),
            ranks: 2,
            program: vec![program.as_ref().to_owned()],
            input: Vec::new(),
            deadline: DEADLINE,
        }
    }

    /// A job that runs a program which was linked to another library with the MPICH ABI.
    pub fn foreign(program: impl AsRef<OsStr>) -> Self {
        Self::new(program).env("LD_LIBRARY_PATH", prefix().join("lib"))
    }

    /// Sets the number of ranks.
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.ranks = ranks;
        self
    }

    /// Adds `--mca name value`.
    pub fn mca(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.options(["--mca".as_ref(), name.as_ref(), value.as_ref()])
    }

    /// Adds `--mca name value` for each pair.
    pub fn parameters(self, pairs: &[(&str, &str)]) -> Self {
        (pairs.iter()).fold(self, |job, (name, value)| job.mca(name, value))
    }

    /// Adds options for `mpirun`.
    pub fn options(mut self, options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.mpirun.args(options);
        self
    }

    /// Adds arguments for the program.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.program
            .extend(arguments.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// Sets a variable for `mpirun`, and so for the ranks on this host.
    pub fn env(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.mpirun.env(variable, value);
        self
    }

    /// Runs `mpirun` on a namespace host.
    pub fn on(mut self, host: &Host) -> Self {
        host.enter(&mut self.mpirun);
        self
    }

    /// Runs `mpirun` on the first of `hosts`, and gives it all of them.
    pub fn across(self, hosts: &Hosts) -> Self {
        self.on(&hosts[0]).options(["-H", &hosts.list()])
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.mpirun.current_dir(folder);
        self
    }

    /// Gives `mpirun` standard input.
    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Sets how long the job may take.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Starts the job and returns while it runs.
    #[track_caller]
    pub fn start(mut self) -> Running {
        self.mpirun
            .arg("-n")
            .arg(self.ranks.to_string())
            .args(&self.program);
        Running::start(&mut self.mpirun, &self.input, self.deadline)
    }

    /// Runs the job to its end.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().wait()
    }

    /// Runs the job, which must succeed quietly and print exactly `expected`.
    #[track_caller]
    pub fn assert_prints(self, expected: impl AsRef<str>) {
        let outcome = self.run().quiet_success();
        assert_eq!(outcome.stdout, expected.as_ref(), "{outcome}");
    }

    /// Runs the job, which must succeed quietly and print the sorted `lines` in any order.
    #[track_caller]
    pub fn assert_prints_lines(self, lines: &[&str]) {
        self.run().quiet_success().assert_lines(lines);
    }

    /// Runs the job, which must fail with each of `phrases` on standard error.
    #[track_caller]
    pub fn assert_fails(self, phrases: &[&str]) -> Outcome {
        self.run().failure(phrases)
    }
}
