//! Running and judging IMB-MPI1.

use std::time::Duration;

use crate::{Job, Outcome, suites};

/// Runs every benchmark on `ranks` ranks of a job that `configure` has given a transport.
#[track_caller]
pub fn check_imb(ranks: usize, configure: impl Fn(Job) -> Job) {
    let Some(intel) = suites::intel() else { return };
    let job = configure(Job::foreign(intel.join("bin/IMB-MPI1")).ranks(ranks));
    let job = job.deadline(Duration::from_secs(180));
    assert_imb_completed(job.args(["-iter", "2", "-msglog", "0:19"]).run());
}

/// Asserts that the run was quiet and went through every benchmark.
#[track_caller]
pub fn assert_imb_completed(outcome: Outcome) {
    let stdout = outcome.quiet_success().stdout;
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
        assert!(
            stdout.contains(&format!("# Benchmarking {benchmark}")),
            "{benchmark}\n{stdout}"
        );
    }
    assert!(
        stdout.contains("All processes entering MPI_Finalize"),
        "{stdout}"
    );
}
