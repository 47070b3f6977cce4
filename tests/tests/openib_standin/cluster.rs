//! 16 hosts of 128 ranks, within the limits of a ConnectX-6. `cargo xtask suites` runs this, which
//! needs about 16 GB of memory.

use std::time::Duration;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Fabric, Job};

const HOSTS: usize = 16;
const PER_HOST: usize = 128;

fn all_to_all(arguments: [&str; 3], parameters: &[(&str, &str)]) {
    let Some(hosts) = Hosts::new(HOSTS) else {
        return;
    };
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let slots: Vec<_> = hosts
        .iter()
        .map(|host| format!("{}:{PER_HOST}", host.name()))
        .collect();
    let job = Job::new(Fabric::compile("verbs/patterns.c"))
        .args(arguments)
        .ranks(HOSTS * PER_HOST);
    let job = job.on(&hosts[0]).options(["-H", &slots.join(",")]);
    let job = fabric
        .carry(job)
        .mca("btl", "self,sm,openib")
        .parameters(parameters);
    let outcome = job
        .deadline(Duration::from_secs(3600))
        .run()
        .quiet_success();
    assert_eq!(outcome.stdout, "ok\n");
    let counters = fabric.counters("host0");
    println!(
        "{arguments:?} took {:?}; on one host: {counters:?}",
        outcome.elapsed
    );
    assert!(counters["bytes_sent"] >= ((HOSTS - 1) * PER_HOST * PER_HOST * 8) as u64);
    assert!(counters["peak_queue_pairs"] <= 131_072);
}

trunkline_tests::tests! {
    the_collective: all_to_all(["alltoall", "2", "8"], &[]);
    a_message_between_every_pair: all_to_all(["pairs", "1", "8"], &[]);
}
