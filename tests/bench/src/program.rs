//! The programs that are measured: building them, and reading what they print.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use trunkline_tests::{Outcome, root, run, suites, target};

use crate::applications::Application;
use crate::library::{Abi, Library, Vendor};

/// The microseconds that a cache line took one way, before a case and after it.
pub type LineTimes = [f64; 2];

/// The id of the result that every job has: its seconds from start to end.
pub const WALL_TIME: &str = "wall";

/// The id of the result of [`Program::Stream`].
pub const RATE: &str = "rate";

const CALLS: &[&str] = &[
    "tests/bench/c/driver.c",
    "tests/bench/c/distance.c",
    "tests/bench/c/local.c",
    "tests/bench/c/messages.c",
    "tests/bench/c/datatypes.c",
    "tests/bench/c/collectives.c",
    "tests/bench/c/windows.c",
    "tests/bench/c/files.c",
];
const FLAGS: [&str; 4] = ["-O3", "-Wall", "-Wextra", "-Wno-stringop-overflow"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Times the cases of [`crate::cases`].
    Calls,
    /// The same under `MPI_THREAD_MULTIPLE`.
    ThreadedCalls,
    /// Times the partner of a rank that computes.
    Overlap,
    /// Runs under callgrind.
    Counts,
    Packaged(Application),
    Footprint,
    /// Loses a rank, and shrinks.
    Recovery,
    Joined,
    Solver,
    Threads,
    /// Large messages one way, for seconds.
    Stream,
    Imb,
    /// Needs no MPI.
    Floor,
}

impl Program {
    /// One that comes as a binary has only one ABI.
    pub fn runs_on(self, vendor: Vendor) -> bool {
        match self {
            Self::Imb => vendor.runs(Abi::Mpich),
            Self::Packaged(application) => vendor.runs(application.abi),
            Self::Recovery => matches!(vendor, Vendor::Trunkline | Vendor::OpenMpi),
            _ => true,
        }
    }

    /// The program for `library`, built in `folder` by the same compiler and flags for all.
    pub fn build(self, library: Option<&Library>, folder: &Path) -> Result<PathBuf> {
        let sources: &[&str] = match self {
            Self::Calls | Self::ThreadedCalls => CALLS,
            Self::Counts => &["tests/bench/c/counts.c"],
            Self::Overlap => &["tests/bench/c/overlap.c"],
            Self::Packaged(_) => unreachable!("it is installed, not built"),
            Self::Footprint => &["tests/bench/c/footprint.c"],
            Self::Recovery => &["tests/bench/c/recovery.c"],
            Self::Joined => &["tests/bench/c/joined.c"],
            Self::Threads => &["tests/bench/c/threads.c"],
            Self::Floor => &["tests/bench/c/floor.c"],
            Self::Solver => &["examples/c/cg.c"],
            Self::Stream => &["tests/programs/network/traffic.c"],
            Self::Imb => return find_imb(library.context("IMB needs a library")?),
        };
        let vendor = library.map(|library| format!("-{:?}", library.vendor));
        let program = folder.join(format!("{self:?}{}", vendor.unwrap_or_default()).to_lowercase());
        if program.exists() {
            return Ok(program);
        }
        let mut compiler = Command::new("cc");
        compiler
            .current_dir(root())
            .args(FLAGS)
            .args(sources)
            .args(["-lm", "-pthread"])
            .arg("-o")
            .arg(&program);
        if let Some(Library { prefix, .. }) = library {
            let libraries = prefix.join("lib");
            compiler
                .arg("-isystem")
                .arg(prefix.join("include"))
                .arg("-L")
                .arg(&libraries);
            compiler
                .args(["-lmpi", "-Xlinker", "-rpath", "-Xlinker"])
                .arg(libraries);
        }
        let outcome = run(&mut compiler);
        ensure!(
            outcome.status.success(),
            "cannot compile the benchmark\n{outcome}"
        );
        Ok(program)
    }

    pub fn arguments(self, ids: impl Iterator<Item = String>, milliseconds: u32) -> Vec<String> {
        match self {
            Self::Calls | Self::Floor => {
                [milliseconds.to_string()].into_iter().chain(ids).collect()
            }
            Self::ThreadedCalls => {
                let arguments = Self::Calls.arguments(ids, milliseconds);
                [vec!["multiple".to_owned()], arguments].concat()
            }
            Self::Footprint | Self::Recovery => ids.filter(|id| id != WALL_TIME).collect(),
            Self::Joined | Self::Threads => vec![milliseconds.to_string()],
            Self::Solver | Self::Counts | Self::Overlap | Self::Packaged(_) => Vec::new(),
            Self::Stream => vec!["stream".to_owned(), "192".to_owned()],
            Self::Imb => {
                let arguments = "PingPong Allreduce -msglog 3:20 -iter 1000,10 -time 2";
                arguments.split(' ').map(str::to_owned).collect()
            }
        }
    }

    /// Each case's id and value, and the placement if that is known.
    pub fn results(self, outcome: &Outcome) -> Vec<(String, f64, Option<LineTimes>)> {
        let mut results = Vec::new();
        let mut record =
            |id: String, value: &str, lines| results.extend(value.parse().map(|v| (id, v, lines)));
        let lines = |before: &str, after: &str| Some([before.parse().ok()?, after.parse().ok()?]);
        let mut bare_line = None;
        let mut benchmark = "";
        for line in outcome.stdout.lines() {
            match (self, &line.split_whitespace().collect::<Vec<_>>()[..]) {
                (_, &["result", id, value, before, after]) => {
                    record(id.to_owned(), value, lines(before, after))
                }
                // Its first result is the cache line's.
                (Self::Floor, &["result", id, value]) => record(
                    id.to_owned(),
                    value,
                    *bare_line.get_or_insert(lines(value, value)),
                ),
                (_, &["result", id, value] | &[id @ "seconds", value]) => {
                    record(id.to_owned(), value, None)
                }
                (Self::Stream, &[rate, "Mbit/s"]) => record(RATE.to_owned(), rate, None),
                (Self::Imb, &["#", "Benchmarking", name]) => benchmark = name,
                // PingPong's rows end with the time and a rate, Allreduce's with three times.
                (Self::Imb, &[bytes, _, time, _] | &[bytes, _, _, time, _]) => {
                    record(format!("{}:{bytes}", benchmark.to_lowercase()), time, None);
                }
                _ => {}
            }
        }
        results.push((WALL_TIME.to_owned(), outcome.elapsed.as_secs_f64(), None));
        results
    }
}

/// [`Program::Solver`], as the example in Rust.
pub fn rust_solver() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(root())
        .args(["build", "--quiet", "--release"]);
    cargo.args(["--package=trunkline-examples", "--bin=cg"]);
    ensure!(cargo.status()?.success(), "cannot build the solver in Rust");
    Ok(target().join("release/cg"))
}

/// Intel's own binary, once it is certain to load `library`.
fn find_imb(library: &Library) -> Result<PathBuf> {
    let intel = suites::intel().context("cannot install the Intel MPI Benchmarks")?;
    let program = intel.join("bin/IMB-MPI1");
    let libraries = library.prefix.join("lib");
    let loaded = run(Command::new("ldd")
        .arg(&program)
        .env("LD_LIBRARY_PATH", &libraries));
    let intended = libraries.join("libmpi.so.12").display().to_string();
    ensure!(
        loaded.stdout.contains(&intended),
        "IMB-MPI1 would not load {intended}\n{loaded}"
    );
    Ok(program)
}
