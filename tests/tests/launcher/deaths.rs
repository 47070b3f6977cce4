//! However a job ends, it says why once and leaves nothing.

use std::process::Command;

use trunkline_tests::{Job, Signal, run};

use crate::{RANK, SOON, STRAYS, assert_gone, shell};

#[track_caller]
fn assert_ends(job: Job, status: i32, message: &str) {
    let outcome = job.deadline(SOON).assert_fails(&[message]);
    assert_eq!(outcome.status.code(), Some(status), "{outcome}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn the_first_failure_gives_the_status_and_the_message() {
    let rank = |words: [&str; 2]| Job::new(RANK).ranks(3).args(words);
    assert_ends(rank(["exit", "7"]), 7, "rank 2 on ");
    assert_ends(rank(["exit", "0"]), 1, "without calling MPI_Finalize");
    assert_ends(rank(["abort", "42"]), 42, "code 42: out of luck");
    assert_ends(rank(["abort", "256"]), 1, "code 256");
    assert_ends(
        Job::new(RANK).args([":", "-n", "1", "true"]),
        1,
        "without calling MPI_Init",
    );
    let killed = "trap '' TERM; [ $PMI_RANK = 0 ] || kill -9 $$; sleep 100";
    assert_ends(shell(killed), 137, "SIGKILL");
    let overdue = Job::new("sleep")
        .args(["100"])
        .options(["--timeout", "0.2"]);
    let outcome = overdue
        .deadline(SOON)
        .assert_fails(&["time limit of 0.2 s"]);
    assert_eq!(outcome.status.code(), Some(110), "{outcome}");
}

#[test]
fn a_death_is_seen_through_a_wrapper() {
    assert_ends(shell(&format!("{RANK} exit 3; exit $?")), 3, "status 3");
    assert_ends(
        shell(&format!("exec 2>&-; {RANK} exit 3; sleep 100")),
        1,
        "inside its wrapper",
    );
}

#[test]
fn nothing_outlives_a_job() {
    for ending in ["exit 0", "exit 1"] {
        let script = format!(
            "setsid sleep 100 >&- 2>&- & echo $!; env -i sleep 100 >&- 2>&- & echo $!; {ending}"
        );
        let outcome = shell(&script).ranks(1).run();
        assert_eq!(outcome.stdout.lines().count(), 2, "{outcome}");
        outcome.stdout.lines().for_each(assert_gone);
    }
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    for wrapper in ["", "timeout 100"] {
        let mut job = shell(&format!(
            "echo shell is $$; {STRAYS} {wrapper} {RANK} wait; sleep 100"
        ))
        .start();
        job.wait_for_line("rank 0 is");
        job.wait_for_line("rank 1 is");
        job.signal(Signal::SIGKILL);
        let outcome = job.wait();
        outcome
            .stdout
            .lines()
            .filter_map(|line| line.rsplit(' ').next())
            .for_each(assert_gone);
    }
}

#[test]
fn a_program_without_a_launcher_is_a_job_of_one() {
    assert!(
        run(Command::new(RANK).arg("place"))
            .quiet_success()
            .stdout
            .starts_with("0/1 ")
    );
    let aborted =
        run(Command::new(RANK).args(["abort", "9"])).failure(&["rank 0 on ", "out of luck"]);
    assert_eq!(aborted.status.code(), Some(9));
}
