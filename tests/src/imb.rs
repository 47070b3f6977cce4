//! Judging a run of IMB-MPI1.

use crate::Outcome;

/// Asserts that the run was quiet and went through every benchmark.
#[track_caller]
pub fn assert_imb_completed(outcome: Outcome) {
    let stdout = outcome.quiet_success().stdout;
    let (_, listed) = stdout.split_once("List of Benchmarks to run:").unwrap();
    let listed = listed
        .trim_start()
        .lines()
        .map_while(|line| line.strip_prefix("# "));
    let listed: Vec<&str> = listed.collect();
    assert!(listed.len() >= 17, "{stdout}");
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
