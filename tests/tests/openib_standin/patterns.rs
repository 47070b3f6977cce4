//! Makes the jobs that run `verbs/patterns.c`.

use std::time::Duration;
use trunkline_tests::{Fabric, Job};

/// A job with one rank on each host of `fabric`, which nothing else joins.
pub fn pattern(fabric: &Fabric, arguments: &str) -> Job {
    let job = Job::new(Fabric::compile("verbs/patterns.c")).args(arguments.split(' '));
    let job = fabric.spread(job, 1).mca("btl", "self,openib");
    job.deadline(Duration::from_secs(150))
}
