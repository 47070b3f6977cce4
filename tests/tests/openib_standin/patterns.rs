//! Makes the jobs that run `verbs/patterns.c`.

use std::time::Duration;
use trunkline_tests::{Fabric, Job};

/// A job with one rank on each host of `fabric`, which nothing else joins.
pub fn pattern(fabric: &Fabric, arguments: &str) -> Job {
    let job = Job::new(Fabric::compile("verbs/patterns.c")).args(arguments.split(' '));
    let job = fabric.spread(job, 1).mca("btl", "self,openib");
    job.deadline(Duration::from_secs(150))
}

/// These give a dead path up after about 8 s.
pub fn impatient(job: Job) -> Job {
    job.parameters(&[
        ("btl_openib_ib_timeout", "10"),
        ("btl_openib_dead_path_timeout", "2"),
        ("bml_base_reconnect_timeout", "1"),
        ("mpi_async_progress", "0"),
    ])
}
