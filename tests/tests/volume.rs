//! Floods of small messages, and messages whose length needs 64 bits.

use std::time::Duration;

use trunkline_tests::{Job, TRANSPORTS, compile};

fn job(program: &str, btl: &str) -> Job {
    let job = Job::new(compile(program)).ranks(2).mca("btl", btl);
    job.deadline(Duration::from_secs(240))
}

#[test]
fn a_message_over_4_gib_arrives_whole() {
    for btl in TRANSPORTS {
        assert_eq!(job("p2p/huge", btl).run().quiet_success().stdout, "ok\n");
    }
}

#[test]
fn a_flood_does_not_swell_a_slow_receiver() {
    for btl in TRANSPORTS {
        let outcome = job("p2p/flood", btl).args(["slow"]).run();
        assert_eq!(outcome.quiet_success().stdout, "ok\n");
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
