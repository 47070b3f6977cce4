//! A dead only route ends the job with its cause, and a peer that is only away never does.

use crate::patterns::pattern;
use std::time::Duration;
use trunkline_tests::{Fabric, Job};

/// How many exchanges leave the ranks without a session, on datagrams, and with rings.
const STRANGERS: u32 = 0;
const ON_DATAGRAMS: u32 = 1;
const CONNECTED: u32 = 100;

/// With every time-out at its default. The three jobs only wait, so they run side by side.
#[test]
fn a_dead_only_route_ends_the_job_within_a_minute() {
    let jobs = [STRANGERS, ON_DATAGRAMS, CONNECTED].map(|rounds| {
        let fabric = Fabric::new(Fabric::INFINIBAND);
        let job = pattern(&fabric, &format!("cut {rounds} 0"));
        (job.deadline(Duration::from_secs(60)).start(), fabric)
    });
    for (job, _fabric) in jobs {
        job.wait().failure(&[
            "has no route to rank",
            "openib:mlx5_0:1",
            "the path is dead",
        ]);
    }
}

#[test]
fn a_path_that_is_gone_for_a_sweep_of_the_subnet_manager_goes_unnoticed() {
    let jobs = [STRANGERS, ON_DATAGRAMS, CONNECTED].map(|rounds| {
        let fabric = Fabric::new(Fabric::INFINIBAND);
        (
            pattern(&fabric, &format!("cut {rounds} 12")).start(),
            fabric,
        )
    });
    for (job, _fabric) in jobs {
        assert_eq!(job.wait().quiet_success().stdout, "ok\n");
    }
}

/// These give a dead path up after about 8 s.
fn impatient(job: Job) -> Job {
    job.parameters(&[
        ("btl_openib_ib_timeout", "10"),
        ("btl_openib_dead_path_timeout", "2"),
        ("bml_base_reconnect_timeout", "1"),
        ("mpi_async_progress", "0"),
    ])
}

#[test]
fn a_peer_that_computes_or_is_stopped_is_never_given_up() {
    let start = |how| {
        [STRANGERS, ON_DATAGRAMS, CONNECTED].map(|rounds| {
            let fabric = Fabric::new(Fabric::INFINIBAND);
            (
                impatient(pattern(&fabric, &format!("{how} {rounds} 16"))).start(),
                rounds,
                fabric,
            )
        })
    };
    let (cut, absent, stopped) = (start("cut"), start("absent"), start("stopped"));
    for (job, _, _fabric) in cut {
        job.wait().failure(&["the path is dead"]);
    }
    for (job, _, _fabric) in absent {
        assert_eq!(job.wait().quiet_success().stdout, "ok\n");
    }
    for (job, rounds, _fabric) in stopped {
        let outcome = job.wait().success();
        let is_named = outcome
            .stderr
            .contains("which a signal or a debugger has stopped");
        assert_eq!(is_named, rounds != CONNECTED, "{outcome}");
    }
}
