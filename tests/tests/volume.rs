//! Floods of small messages, messages whose length needs 64 bits, and the memory that traffic takes.

use std::time::Duration;

use trunkline_tests::{Job, Outcome, TRANSPORTS};

fn job(program: &str, btl: &str) -> Job {
    let ranks = if program == "p2p/uneven" { 3 } else { 2 };
    let job = Job::compiled(program).ranks(ranks).mca("btl", btl);
    job.deadline(Duration::from_secs(240))
}

#[test]
fn a_message_over_4_gib_arrives_whole() {
    for btl in TRANSPORTS {
        job("p2p/huge", btl).assert_prints("ok\n");
    }
}

#[test]
fn a_flood_does_not_swell_a_slow_receiver() {
    for btl in TRANSPORTS {
        job("p2p/flood", btl).args(["slow"]).assert_prints("ok\n");
    }
}

#[test]
fn the_budget_grows_with_one_warning_for_a_message_behind_a_flood() {
    for btl in TRANSPORTS {
        let outcome = job("p2p/flood", btl).args(["behind"]).run().success();
        assert_eq!(outcome.stdout, "ok\n");
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
        assert!(outcome.stderr.contains("pml_ob1_unexpected_budget"));
    }
}

fn uneven(case: &str, btl: &str) -> Outcome {
    let job = job("p2p/uneven", btl).args([case]);
    job.mca("pml_ob1_unexpected_budget", "2m").run()
}

#[test]
fn a_fast_sender_neither_swells_the_receiver_nor_holds_up_a_slow_one() {
    for btl in TRANSPORTS {
        assert_eq!(uneven("bounded", btl).quiet_success().stdout, "ok\n");
    }
}

#[test]
fn a_wanted_message_brings_no_flood_with_it() {
    for btl in TRANSPORTS {
        assert_eq!(uneven("wanted", btl).success().stdout, "ok\n");
    }
}

#[test]
fn a_started_send_overcomes_a_flood_although_the_receiver_never_stalls() {
    for (btl, case) in (TRANSPORTS.into_iter().cycle()).zip(["receive", "probe", "duplicate"]) {
        assert_eq!(uneven(case, btl).success().stdout, "ok\n");
    }
}

#[test]
fn the_budget_grows_once_every_rank_waits() {
    let outcome = uneven("third", "self,sm").success();
    assert!(outcome.stderr.contains("pml_ob1_unexpected_budget"));
}

/// The KiB of a rank with 26 neighbours at its peak and when idle, and the same for its sm segment.
fn memory(btl: &str, halos: &str) -> [u32; 4] {
    let job = job("network/memory", btl).ranks(27).args([halos]);
    let stdout = job.run().success().stdout;
    let figures = stdout.split_whitespace().map(|it| it.parse().unwrap());
    figures.collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn halos_over_sm_take_under_10_mib_and_the_fast_boxes_are_given_back() {
    let figures @ [peak, _, segment, idle_segment] = memory("self,sm", "grid");
    assert!(peak < 10 << 10, "{figures:?}");
    // What stays is the FIFO, and a page for each box.
    assert!(segment > 1 << 10 && idle_segment < 512, "{figures:?}");
}

#[test]
fn halos_over_tcp_take_under_10_mib_and_the_copies_are_given_back() {
    let figures @ [peak, idle, ..] = memory("self,tcp", "grid");
    // Six faces of 128 KiB are copied at once.
    assert!(peak < 10 << 10 && idle + 6 * 128 < peak, "{figures:?}");
}
