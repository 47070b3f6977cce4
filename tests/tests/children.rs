//! What a rank forks or executes does not disturb its job.

use trunkline_tests::{Job, TRANSPORTS, compile, prefix};

/// Each of two ranks runs `command`, and the lines that they print must be `lines`.
fn check(command: &str, lines: &[&str]) {
    for transports in TRANSPORTS {
        let job = Job::compiled("chaos/children.c").mca("btl", transports);
        let outcome = job.args([command]).run().quiet_success();
        assert_eq!(outcome.sorted_lines(), lines, "{outcome}");
    }
}

#[test]
fn an_mpi_program_that_a_rank_runs_is_a_job_of_one() {
    let alone = "0 of 1 on Trunkline";
    check(&format!("{:?}", compile("hello.c")), &[alone, alone, "ok"]);
}

#[test]
fn a_rank_can_run_mpirun() {
    let (mpirun, hello) = (prefix().join("bin/mpirun"), compile("hello.c"));
    let (first, second) = ("0 of 2 on Trunkline", "1 of 2 on Trunkline");
    let lines = [first, first, second, second, "ok"];
    check(&format!("{mpirun:?} -n 2 {hello:?}"), &lines);
}
