//! One-sided communication in whole jobs.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, TRANSPORTS};

#[test]
fn every_window_works_under_every_synchronisation() {
    for btl in TRANSPORTS {
        for ranks in [1, 2, 3] {
            let job = Job::compiled("collectives/windows")
                .ranks(ranks)
                .mca("btl", btl);
            assert_eq!(job.run().success().stdout, "ok\n");
        }
    }
}

#[test]
fn the_wait_for_a_shared_windows_lock_sleeps() {
    let jobs = TRANSPORTS.map(|btl| {
        let job = Job::compiled("collectives/lock_sleep").ranks(3);
        job.mca("btl", btl).start()
    });
    for job in jobs {
        assert_eq!(job.wait().success().stdout, "ok\n");
    }
}

fn check(program: &str, ranks: usize) {
    for btl in TRANSPORTS {
        let job = Job::compiled(format!("windows/{program}")).ranks(ranks);
        job.mca("btl", btl).assert_prints("ok\n");
    }
}

trunkline_tests::tests! {
    a_loop_on_any_call_serves_other_ranks: check("polling", 2);
    no_lock_origin_or_request_starves: check("fairness", 3);
    queued_accesses_are_bounded_and_all_arrive: check("queues", 2);
    memory_follows_the_hints_and_the_attachments: check("memory", 3);
    threads_lock_update_and_flush_side_by_side: check("threads", 3);
    origins_exclude_each_other_on_one_host: check("contention", 4);
    segments_may_differ_on_one_host: check("uneven", 4);
    every_synchronisation_works_across_hosts: check_across("collectives/windows", &["apart"]);
    origins_of_all_hosts_exclude_each_other: check_across("windows/contention", &[]);
    segments_may_differ_across_hosts: check_across("windows/uneven", &[]);
    threads_work_across_hosts: check_across("windows/threads", &[]);
}

/// Runs five ranks that are dealt out in turn, and five of which one has a host to itself.
fn check_across(program: &str, arguments: &[&str]) {
    let Some(hosts) = Hosts::new(2) else { return };
    for (slots, policy) in [("host0:3,host1:2", "node"), ("host0:4,host1:1", "slot")] {
        let job = Job::compiled(program).args(arguments).ranks(5);
        let job = job.on(&hosts[0]).options(["-H", slots, "--map-by", policy]);
        job.assert_prints("ok\n");
    }
}

#[test]
fn locking_all_sends_nothing_to_targets_that_are_not_accessed() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = || {
        let job = Job::compiled("windows/lazy").ranks(6).across(&hosts);
        job.options(["--map-by", "node"])
    };
    job().assert_prints("ok\n");
    let eager = job().mca("mpi_lazy_locks", "false").args(["eager"]);
    eager.assert_prints("ok\n");
}

#[test]
fn only_what_depends_on_a_dead_client_fails() {
    let pairs = TRANSPORTS.map(|btl| {
        let job = || Job::compiled("windows/death").mca("btl", btl);
        let mut server = job().ranks(3).start();
        let client = job().ranks(1).args([server.wait_for_line("trunkline/")]);
        (server, client.start())
    });
    for (server, client) in pairs {
        client.wait().failure(&["SIGKILL"]);
        assert!(server.wait().success().stdout.ends_with("\nok\n"));
    }
}

#[test]
fn a_fence_does_not_let_other_ranks_free_the_window() {
    // After many fences, the window's collectives go through shared memory.
    for fences in ["0", "300"] {
        let job = Job::compiled("windows/mismatch").ranks(4).args([fences]);
        assert_eq!(job.assert_fails(&["MPI_Win_f"]).stdout, "");
    }
}
