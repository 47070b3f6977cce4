//! The stand-in itself: what it refuses, how its requests behave, and its harness.

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;

use trunkline_tests::{Fabric, Outcome, run};

const DESCRIPTION: &str = "
    host a b; adapter mlx5_0 odp=1; port pkeys=0xffff,0x12,0x8012
    host apart; adapter mlx5_0; port fabric=1
    host strict; adapter mlx5_0; port grh_required=1
    host global; adapter mlx5_0 atomic_cap=glob; port
    host roce; adapter mlx5_0; port link=roce lossless=106 lossy=drop
    host routed; adapter mlx5_0; port link=roce subnet=1
    host small
    adapter mlx4_0 max_qp=2 max_cqe=16 max_srq_wr=8 max_mr_size=65536 atomic_cap=none resize_cq=0 memlock=1
    port max_msg_sz=1024";

fn rules(fabric: &Fabric, check: Option<&str>) -> Outcome {
    let mut program = Command::new(Fabric::compile("verbs/rules/rules.c"));
    run(fabric.enter(&mut program).args(check)).success()
}

#[test]
fn it_keeps_and_enforces_the_rules_of_verbs() {
    let checks = rules(&Fabric::new(DESCRIPTION), None).stdout;
    assert!(checks.contains("transitions\n"));
    for check in checks.lines() {
        let fabric = Fabric::new(DESCRIPTION);
        let expected = rules(&fabric, Some(check)).stdout;
        let recorded = fabric.take_violations().len();
        assert_eq!(expected, format!("{recorded}\n"), "{check}");
    }
}

#[test]
fn a_violation_fails_its_test_unless_it_is_allowed() {
    let passes = |fabric: Fabric| {
        rules(&fabric, Some("datagrams"));
        let counters = fabric.counters("a/mlx5_0:1");
        assert_eq!((counters["queue_pairs"], counters["pkey"]), (0, 0xffff));
        assert_eq!(counters["ud_requests"], 8);
        panic::catch_unwind(AssertUnwindSafe(|| drop(fabric))).is_ok()
    };
    assert!(!passes(Fabric::new(DESCRIPTION)));
    assert!(passes(Fabric::new(DESCRIPTION).allowing("MTU")));
}
