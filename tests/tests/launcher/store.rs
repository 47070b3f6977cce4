//! The key-value store across a tree of daemons, as a plain PMI-1 client such as MPICH sees it.

use trunkline_tests::Job;
use trunkline_tests::hosts::Hosts;

use crate::RANK;

/// `put KEY VALUE`, `fence`, and `get KEY`, which sets `$value` to the value or the cause.
const CLIENT: &str = r#"
    call() { echo "cmd=$1" >&$PMI_FD; read -r reply <&$PMI_FD; }
    put() { call "put kvsname=x key=$1 value=$2"; }
    get() { call "get kvsname=x key=$1"; value=${reply##*=}; }
    fence() { call barrier_in; }
    call "init pmi_version=1 pmi_subversion=1"
"#;

/// Each host is the parent of the next.
fn client(hosts: &Hosts, script: &str) -> Job {
    let job = Job::new("bash").args(["-c", &format!("{CLIENT}{script}\ncall finalize")]);
    job.across(hosts).mca("routed_radix", "1")
}

#[test]
fn values_are_fetched_on_demand_and_may_be_replaced() {
    let Some(hosts) = Hosts::new(4) else { return };
    // In odd rounds the hosts put too much for a broadcast. Each round a key has another owner.
    let script = r#"
        for round in 1 2 3 5 4 6 7; do
            [ $((round % 2)) = 1 ] && put "padding-$PMI_RANK" "$(printf %070000d 0)"
            put "own-$PMI_RANK" "$round.$PMI_RANK"
            [ $((round % 8)) = $PMI_RANK ] && put moving "$round"
            fence
            for rank in 0 1 2 3 4 5 6 7; do
                get "own-$rank"; [ "$value" = "$round.$rank" ] || echo "$round: $rank has $value"
            done
            get moving; [ "$value" = "$round" ] || echo "$round: moving is $value"
            fence
        done
        get nothing; echo "$value""#;
    client(&hosts, script)
        .ranks(8)
        .run()
        .success()
        .assert_lines(&["no_such_key"; 8]);
}

#[test]
fn ranks_that_prefetch_spawn_or_rejoin_need_no_broadcast() {
    let Some(hosts) = Hosts::new(3) else { return };
    let run = |job: Job, ranks| {
        let job = job.across(&hosts).ranks(ranks).mca("routed_radix", "1");
        job.mca("routed_broadcast_limit", "0")
            .run()
            .quiet_success()
            .stdout
    };
    assert_eq!(run(Job::new(RANK).args(["all-modex-entries"]), 70), "");
    assert_eq!(run(Job::compiled("joining/three"), 2), "ok\n");
    let sessions = Job::compiled("c_api/sessions").args(["after_the_world"]);
    assert_eq!(run(sessions, 3), "passed\n".repeat(3));
}

#[test]
fn every_rank_gets_the_same_short_process_mapping() {
    let Some(hosts) = Hosts::new(3) else { return };
    for (option, mapping) in [
        (["-ppn", "3"], "(vector,(0,2,3),(2,1,1))"),
        (["--map-by", "node"], "(vector,(0,3,1))"),
    ] {
        let job = client(&hosts, r#"get PMI_process_mapping; echo "$value""#);
        job.ranks(7)
            .options(option)
            .run()
            .success()
            .assert_lines(&[mapping; 7]);
    }
}
