//! Builds MPICH's test suite, runs it, and compares its failures with `expected.txt`.

mod build;
mod expected;
mod run;
mod testlist;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use clap::Parser;
use trunkline_tests::target;

use crate::build::Suite;
use crate::run::Run;

/// All that test the standard, without the C++ bindings and benchmarks, and that of fault tolerance.
const DIRECTORIES: [&str; 22] = [
    "attr", "coll", "comm", "datatype", "errhan", "errors", "f08", "f77", "f90", "ft", "group",
    "info", "init", "io", "mpi_t", "part", "pt2pt", "rma", "session", "spawn", "threads", "topo",
];

/// Runs MPICH's test suite on the prefix in TRUNKLINE_TEST_PREFIX.
#[derive(Parser)]
struct Options {
    /// Directories or programs, such as rma or errors/coll/noalias [default: all]
    paths: Vec<String>,
    /// The transports to run over
    #[arg(long, default_values = ["sm", "tcp"])]
    transport: Vec<String>,
    /// How many seconds a run may take; the default is that of the suite's own harness
    #[arg(long, default_value_t = 180)]
    seconds: u64,
}

fn main() -> ExitCode {
    if env::args().nth(1).as_deref() == Some(build::LINK_FLAG) {
        build::link(env::args().skip(2));
    }
    let options = Options::parse();
    let runs = choose(&options.paths);
    let mut surprises = Vec::new();
    for transport in &options.transport {
        surprises.extend(run_all(&runs, transport, options.seconds));
    }
    surprises.iter().for_each(|line| eprintln!("{line}"));
    ExitCode::from(u8::from(!surprises.is_empty()))
}

/// Builds the programs at or under `paths`, and returns their runs.
fn choose(paths: &[String]) -> Vec<Run> {
    let suite = Suite::install();
    let all: Vec<Run> = (DIRECTORIES.iter())
        .flat_map(|directory| testlist::runs(suite.root(), directory))
        .collect();
    for name in expected::names() {
        let exists = all.iter().any(|run| run.name() == name && !run.is_long());
        assert!(exists, "expected.txt lists {name:?}, which is never run");
    }
    for path in paths {
        let exists = all.iter().any(|run| run.path().starts_with(path));
        assert!(exists, "the suite has no {path:?}; it has {DIRECTORIES:?}");
    }
    let is_chosen = |run: &Run| paths.iter().any(|path| run.path().starts_with(path));
    let chosen: Vec<Run> = (all.into_iter())
        .filter(|run| paths.is_empty() || is_chosen(run))
        .collect();
    for group in chosen.chunk_by(|a, b| a.directory == b.directory) {
        let programs = group.iter().filter(|run| !run.is_long());
        suite.make(
            &group[0].directory,
            programs.map(|run| run.program.as_str()),
        );
    }
    chosen
}

/// Prints the counts, and returns a line for each result that `expected.txt` does not foresee.
fn run_all(runs: &[Run], transport: &str, seconds: u64) -> Vec<String> {
    let logs = target().join("mpich-suite").join(transport);
    fs::create_dir_all(&logs).expect("cannot make the folder for logs");
    let (started, mut surprises) = (Instant::now(), Vec::new());
    let (mut passed, mut failed) = (0, 0);
    for run in runs.iter().filter(|run| !run.is_long()) {
        let name = run.name();
        let Err(evidence) = run.over(transport, Duration::from_secs(seconds)) else {
            passed += 1;
            if expected::must_fail(&name) {
                surprises.push(format!("passes over {transport}, but is listed: {name}"));
            }
            continue;
        };
        failed += 1;
        let mut stem = name.replace(['/', ' '], "_");
        stem.truncate(200);
        let log = logs.join(stem + ".log");
        fs::write(&log, evidence).expect("cannot write a log");
        if !expected::may_fail(&name) {
            println!("{name} fails over {transport}");
            surprises.push(format!("fails over {transport}: {}", log.display()));
        }
    }
    println!(
        "MPICH's suite over {transport}: of {} runs, {passed} passed, {failed} failed and {} were \
         left out, in {:.0?}",
        runs.len(),
        runs.len() - passed - failed,
        started.elapsed()
    );
    surprises
}
