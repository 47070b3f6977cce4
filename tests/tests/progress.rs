//! Ranks that compute, loops of calls that need not wait, many pending operations, and requests that
//! threads share.

use std::path::Path;

use trunkline_tests::{DEADLINE, Job, TRANSPORTS, compile, have, scratch};

#[test]
fn every_loop_serves_other_ranks() {
    for btl in TRANSPORTS {
        let folder = scratch();
        let job = Job::compiled("p2p/loops").ranks(2).mca("btl", btl);
        job.mca("mpi_async_progress", "0")
            .args([folder.path().join("flags")])
            .assert_prints("ok\n");
    }
}

fn absent(folder: &Path) -> Job {
    Job::compiled("p2p/absent").args([folder.join("arrivals")])
}

#[test]
fn a_rank_that_computes_holds_nobody_up() {
    for (btl, ranks) in TRANSPORTS.into_iter().flat_map(|it| [(it, 2), (it, 4)]) {
        let folder = scratch();
        let job = absent(folder.path()).ranks(ranks).mca("btl", btl);
        job.run().success().assert_lines(&["ok"]);
    }
}

#[test]
fn a_deadlock_is_proved_after_the_progress_thread_has_worked() {
    for btl in TRANSPORTS {
        let folder = scratch();
        let job = absent(folder.path()).args(["deadlock"]).mca("btl", btl);
        job.assert_fails(&["mpirun: deadlock:", "rank 0 -> rank 1 -> rank 0"]);
    }
}

#[test]
fn without_the_progress_thread_a_rank_that_computes_does_nothing() {
    let folder = scratch();
    let job = absent(folder.path()).mca("mpi_async_progress", "0");
    (job.options(["--timeout", "2"])).assert_fails(&["rank 0: in MPI_Wait, sending 8 bytes"]);
}

#[test]
fn a_thread_can_query_and_cancel_what_another_completes() {
    Job::compiled("p2p/sharing").ranks(1).assert_prints("ok\n");
}

/// The instructions of both ranks, with so many operations pending at once.
fn instructions(operations: usize) -> u64 {
    let outcome = Job::new("valgrind")
        .ranks(2)
        .mca("mpi_spin_time", "0")
        .args(["--tool=cachegrind", "--cache-sim=no"])
        .args(["--cachegrind-out-file=/dev/null"])
        .args([compile("p2p/multitude")])
        .args([operations.to_string()])
        .deadline(5 * DEADLINE)
        .run()
        .success();
    let totals = outcome.stderr.lines().filter(|it| it.contains("refs:"));
    let total = |line: &str| line.rsplit(' ').next()?.replace(',', "").parse().ok();
    let totals: Vec<u64> = totals.filter_map(total).collect();
    assert_eq!(totals.len(), 2, "{outcome}");
    totals.iter().sum()
}

#[test]
fn cost_grows_with_the_pending_operations_and_not_with_their_square() {
    if have("valgrind") {
        let (few, many) = (instructions(300), instructions(2400));
        assert!(many < 10 * few, "{few} instructions grew to {many}");
    }
}
