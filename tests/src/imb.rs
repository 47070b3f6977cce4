//! Running and judging the Intel MPI Benchmarks.

use std::time::Duration;

use crate::{Job, Outcome, suites};

/// Runs IMB-MPI1 on `ranks` ranks of a job that `configure` has given a transport.
#[track_caller]
pub fn check_imb(ranks: usize, configure: impl Fn(Job) -> Job) {
    check_imb_program("IMB-MPI1", "0:19", |job| configure(job.ranks(ranks)));
}

/// Runs one of IMB's programs, with the range of powers of two in `sizes`.
#[track_caller]
pub fn check_imb_program(program: &str, sizes: &str, configure: impl Fn(Job) -> Job) {
    let Some(intel) = suites::intel() else { return };
    let job = Job::foreign(intel.join("bin").join(program)).deadline(Duration::from_secs(180));
    assert_imb_completed(configure(job).args(["-iter", "2", "-msglog", sizes]).run());
}

/// Asserts that the run was quiet and went through every benchmark.
#[track_caller]
pub(crate) fn assert_imb_completed(outcome: Outcome) {
    let outcome = outcome.quiet_success();
    let stdout = &outcome.stdout;
    let (_, listed) = stdout.split_once("List of Benchmarks to run:").unwrap();
    let listed = listed
        .trim_start()
        .lines()
        .map_while(|line| line.strip_prefix("# "));
    // Remarks are indented under their benchmark.
    let listed: Vec<&str> = listed.filter(|line| !line.starts_with(' ')).collect();
    let expected = if stdout.contains("NBC part") { 13 } else { 17 };
    assert!(listed.len() >= expected, "{stdout}");
    for benchmark in listed {
        outcome.assert_stdout_has(&[&format!("# Benchmarking {benchmark}")]);
    }
    outcome.assert_stdout_has(&["All processes entering MPI_Finalize"]);
}
