//! Floods of small messages, and messages whose length needs 64 bits.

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
