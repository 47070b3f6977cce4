//! Loops of calls that need not wait, many pending operations, and requests that threads share.

use trunkline_tests::{DEADLINE, Job, TRANSPORTS, compile, have, scratch};

#[test]
fn every_loop_serves_other_ranks() {
    for btl in TRANSPORTS {
        let folder = scratch();
        let job = Job::compiled("p2p/loops").ranks(2).mca("btl", btl);
        job.args([folder.path().join("flags")])
            .assert_prints("ok\n");
    }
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
