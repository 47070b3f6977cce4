//! A dead only route ends the job with its cause, and a peer that is only away never does.

use crate::patterns::{impatient, pattern};
use std::time::Duration;
use trunkline_tests::Fabric;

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

/// A switch with too small an MTU may lose long packets in one direction only.
#[test]
fn a_path_that_loses_only_long_packets_is_dead() {
    let start = |holes: [u32; 2], rails: &str| {
        let host = |rank: usize| {
            let hole = holes[rank];
            format!("host host{rank}; adapter mlx5_0; port black_hole={hole}; {rails}")
        };
        let fabric = Fabric::new(&[host(0), host(1)].join("\n"));
        let job = impatient(pattern(&fabric, "pairs 3 300000"));
        (job.deadline(Duration::from_secs(60)).start(), fabric)
    };
    let holes = [[1500, 1500], [1500, 0], [0, 1500]];
    let alone = holes.map(|it| start(it, ""));
    let with_another = holes.map(|it| start(it, "adapter mlx5_1; port"));
    for (job, _fabric) in alone {
        job.wait().failure(&["has no route to rank"]);
    }
    for (job, _fabric) in with_another {
        assert_eq!(job.wait().success().stdout, "ok\n");
    }
}

/// Otherwise one of thousands of senders would lose all its pings, and give a live peer up.
#[test]
fn the_buffers_for_pings_grow_when_many_ranks_wait_for_one() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let job = pattern(&fabric, "pinged").ranks(9);
    job.mca("mpi_async_progress", "0").assert_prints("ok\n");
}
