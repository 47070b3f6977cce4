//! Hosts of 128 ranks, within the limits of a ConnectX-6. `cargo xtask suites` runs this, which
//! needs about 4 GB of memory. `TRUNKLINE_CLUSTER_HOSTS` sets the number of hosts.

use std::time::Duration;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Fabric, Job, setting};

const PER_HOST: u64 = 128;
const MAX_QP: u64 = 131_072;

/// Returns the most queue pairs that the first host has had.
fn all_to_all(hosts: u64, arguments: &str, parameters: &[(&str, &str)]) -> Option<u64> {
    let count = setting("TRUNKLINE_CLUSTER_HOSTS", hosts);
    let hosts = Hosts::new(count as usize)?;
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let slots: Vec<_> = hosts
        .iter()
        .map(|host| format!("{}:{PER_HOST}", host.name()))
        .collect();
    let job = Job::new(Fabric::compile("verbs/patterns.c"))
        .args(arguments.split(' '))
        .ranks((count * PER_HOST) as usize);
    let job = job.on(&hosts[0]).options(["-H", &slots.join(",")]);
    let job = fabric
        .carry(job)
        .mca("btl", "self,sm,openib")
        .parameters(parameters)
        // With a thousand ranks on a processor, an answer may take minutes.
        .mca("btl_openib_ib_timeout", "25")
        .mca("btl_openib_dead_path_timeout", "1000")
        .mca("btl_openib_connect_notice", "0");
    let outcome = job
        .deadline(Duration::from_secs(3600))
        .run()
        .quiet_success();
    assert_eq!(outcome.stdout, "ok\n");
    let counters = fabric.counters("host0");
    println!(
        "{arguments} on {count} hosts took {:?}; on the first: {counters:?}",
        outcome.elapsed
    );
    assert!(counters["bytes_sent"] >= (count - 1) * PER_HOST * PER_HOST * 8);
    assert!(counters["peak_queue_pairs"] <= MAX_QP);
    Some(counters["peak_queue_pairs"])
}

#[test]
fn the_collective() {
    all_to_all(16, "alltoall 2 8", &[]);
}

#[test]
fn a_message_between_every_pair() {
    all_to_all(2, "pairs 1 8", &[]);
}

/// The first host's adapter is asked for all that an exchange between all ranks would ask of it,
/// in less time. Each peer is wanted as a connection.
#[test]
fn every_pair_with_a_rank_of_the_first_host() {
    let arguments = format!("pairs 1 8 {PER_HOST}");
    let peak = all_to_all(3, &arguments, &[("btl_openib_connect_after", "1")]);
    assert!(
        peak.is_none_or(|peak| peak > PER_HOST * PER_HOST),
        "{peak:?}"
    );
}
