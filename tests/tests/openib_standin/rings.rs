//! Small messages between busy peers are RDMA writes into polled rings.

use crate::patterns::pattern;
use std::fs;
use trunkline_tests::{Fabric, Job, have, is_optimised, scratch};

#[test]
fn a_busy_peer_gets_one_write_for_each_message_and_few_completions() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let job = pattern(&fabric, "pingpong 5000 0").mca("mpi_spin_time", "10000000");
    job.assert_prints("ok\n");
    let counters = fabric.counters("host0");
    assert!(
        counters["writes"] > 4500 && counters["sends"] < 1000,
        "{counters:?}"
    );
    assert!(counters["signalled_requests"] < 1500, "{counters:?}");
}

#[test]
fn frames_keep_their_order_and_their_bytes_however_writes_land() {
    let fabric = Fabric::new("noise scramble=30; host *; adapter mlx5_0; port");
    pattern(&fabric, "ordered 5000").assert_prints("ok\n");
    pattern(&fabric, "pingpong 1000 0").assert_prints("ok\n");
    let counters = fabric.counters("host0");
    assert!(
        counters["writes"] > 1000 && counters["sends"] > 300,
        "{counters:?}"
    );
}

/// A lost wake-up would cost a second, until the module's longest sleep ends.
#[test]
fn a_write_wakes_a_receiver_that_sleeps() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let job = pattern(&fabric, "pingpong 2000 400").mca("mpi_spin_time", "0");
    job.assert_prints("ok\n");
    let counters = fabric.counters("host0");
    assert!(
        counters["reads"] > 500 && counters["writes"] > 2000,
        "{counters:?}"
    );
}

/// The write has then arrived, so the frame must keep its number.
#[test]
fn a_wake_up_that_the_adapter_refuses_repeats_no_message() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let job = Job::new(Fabric::compile("verbs/refused_wake.c"));
    let job = fabric.spread(job, 1).mca("btl", "self,openib");
    let outcome = job.mca("mpi_spin_time", "0").run().success();
    assert_eq!(outcome.stdout, "ok\n");
    outcome.assert_stderr_has(&["lost its link"]);
}

#[test]
fn a_small_send_reaches_the_doorbell_in_under_300_instructions() {
    if !(have("valgrind") && is_optimised()) {
        return;
    }
    let (fabric, folder) = (Fabric::new(Fabric::INFINIBAND), scratch());
    let program = Fabric::compile("verbs/patterns.c");
    let job = Job::new("valgrind").ranks(1).current_dir(&folder).args([
        "-q",
        "--tool=callgrind",
        // The mark's own instructions are the program's.
        "--zero-before=trunkline_mpich_mpi_send",
        "--dump-before=standin_post_send",
        "--combine-dumps=yes",
        "--callgrind-out-file=counts",
    ]);
    let job = job.args([&program]).args(["doorbell", ":", "-n", "1"]);
    let job = fabric.spread(job.args([&program]).args(["doorbell"]), 1);
    let job = job.mca("btl", "self,openib").mca("mpi_async_progress", "0");
    job.assert_prints("ok\n");

    // The dump that follows a mark ends where the adapter's library begins.
    let dumps = fs::read_to_string(folder.path().join("counts")).unwrap();
    let count = |after_mark: &str| {
        let next = after_mark.split_once("desc: Trigger: ").unwrap().1;
        assert!(next.starts_with("--dump-before"));
        let total = next.lines().find_map(|line| line.strip_prefix("totals: "));
        total.unwrap().parse::<u32>().unwrap()
    };
    let mut counts: Vec<_> = dumps
        .split("Client Request: send")
        .skip(1)
        .map(count)
        .collect();
    counts.sort();
    println!("instructions to the doorbell: {counts:?}");
    assert!(
        counts.len() == 64 && counts[0] > 100 && counts[63] < 300,
        "{counts:?}"
    );
}
