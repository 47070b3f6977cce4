//! RDMA adapters that a test describes, behind the stand-in libibverbs. The language of
//! descriptions and commands is in `tests/programs/verbs/standin/standin.h`.
//!
//! ```no_run
//! use trunkline_tests::{Fabric, Job};
//!
//! let fabric = Fabric::new("host *; adapter mlx5_0 max_qp=64; port; port link=roce");
//! let job = Job::compiled("verbs/exchange.c").mca("btl", "self,openib");
//! let job = fabric.spread(job, 1).start();
//! fabric.control("cut host1/mlx5_0:2");
//! job.wait().success();
//! assert!(fabric.counters("host0")["peak_queue_pairs"] <= 64);
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::thread;

use nix::sys::memfd::{MFdFlags, memfd_create};
use tempfile::TempDir;

use crate::workspace::{last_change, unless_current};
use crate::{Job, compile_with, lock, program_source, run, scratch, target};

/// Hosts with adapters. Dropping it fails the test if a process has broken a rule of verbs.
pub struct Fabric {
    folder: TempDir,
    library: PathBuf,
    /// In memory, and reached through `/proc`, since namespace hosts have their own `/dev/shm`.
    _state: File,
    allowed: Vec<String>,
}

impl Fabric {
    /// Every host has one InfiniBand port.
    pub const INFINIBAND: &str = "host *; adapter mlx5_0; port";
    /// Every host has one RoCE port.
    pub const ROCE: &str = "host *; adapter mlx5_0; port link=roce mtu=1024";

    /// The fabric that `description` describes.
    #[track_caller]
    pub fn new(description: &str) -> Self {
        let folder = scratch();
        let state = File::from(memfd_create("fabric", MFdFlags::MFD_CLOEXEC).unwrap());
        let shared = format!("/proc/{}/fd/{}", process::id(), state.as_raw_fd());
        symlink(shared, folder.path().join("state")).unwrap();
        let file = folder.path().join("description");
        fs::write(&file, description).unwrap();
        let library = build();
        let mut create = Command::new(library.join("standin"));
        run(create.arg("create").arg(folder.path()).arg(file)).quiet_success();
        Self {
            folder,
            library,
            _state: state,
            allowed: Vec::new(),
        }
    }

    /// Compiles a C program that calls verbs or `standin.h` itself, with or without MPI.
    #[track_caller]
    pub fn compile(source: impl AsRef<Path>) -> PathBuf {
        let library = build().join("libibverbs.so.1");
        let library = library.to_str().expect("the checkout's path is text");
        let flags = ["-O1", "-Wall", "-Werror", "-pthread", library];
        compile_with("mpicc", source, &flags)
    }

    /// The variables that put a process on this fabric.
    pub fn variables(&self) -> [(&'static str, PathBuf); 3] {
        [
            ("LD_LIBRARY_PATH", self.library.clone()),
            ("SYSFS_PATH", self.folder.path().join("sys")),
            ("STANDIN_FABRIC", self.folder.path().to_owned()),
        ]
    }

    /// Puts `command` on this fabric.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.variables())
    }

    /// Puts the ranks of `job` on this fabric, each on the host that has its host name.
    pub fn carry(&self, job: Job) -> Job {
        let pass = |job: Job, (name, value)| job.env(name, value).options(["-x", name]);
        self.variables().into_iter().fold(job, pass)
    }

    /// Like [`carry`](Self::carry), with consecutive ranks on `host0`, `host1` and so on.
    pub fn spread(&self, job: Job, ranks_per_host: usize) -> Job {
        let setting = format!("STANDIN_RANKS_PER_HOST={ranks_per_host}");
        self.carry(job).options(["-x", &setting])
    }

    /// Runs a command, such as `cut host1/mlx5_0:1`, and returns what it prints.
    #[track_caller]
    pub fn control(&self, command: &str) -> String {
        let mut standin = Command::new(self.library.join("standin"));
        run(self.enter(&mut standin).arg(command)).success().stdout
    }

    /// The counters of `target`, such as `*`, `host0` or `host0/mlx5_0:1`, by name.
    #[track_caller]
    pub fn counters(&self, target: &str) -> BTreeMap<String, u64> {
        let parse = |line: &str| {
            let (name, value) = line.split_once(' ').unwrap();
            (name.to_owned(), value.parse().unwrap())
        };
        let listing = self.control(&format!("counters {target}"));
        listing.lines().map(parse).collect()
    }

    /// Lets the violations that hold `phrase` pass.
    #[must_use]
    pub fn allowing(mut self, phrase: &str) -> Self {
        self.allowed.push(phrase.to_owned());
        self
    }

    /// The violations so far that are not allowed. They no longer fail the test by themselves.
    pub fn take_violations(&self) -> Vec<String> {
        let file = self.folder.path().join("violations");
        let recorded = fs::read_to_string(&file).unwrap();
        fs::write(file, "").unwrap();
        let is_allowed = |line: &&str| self.allowed.iter().any(|phrase| line.contains(phrase));
        let forbidden = recorded.lines().filter(|line| !is_allowed(line));
        forbidden.map(str::to_owned).collect()
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let violations = self.take_violations().join("\n");
        assert!(
            violations.is_empty() || thread::panicking(),
            "the rules of verbs were broken:\n{violations}"
        );
    }
}

/// The folder with the library and the program `standin`.
fn build() -> PathBuf {
    let (sources, folder) = (program_source("verbs/standin"), target().join("standin"));
    let _lock = lock("standin");
    let inputs = format!("{:?}", (&sources, last_change(&sources, &[])));
    unless_current(&folder.join(".sources"), &inputs, || {
        run(Command::new(sources.join("build")).arg(&folder)).success();
    });
    folder
}
