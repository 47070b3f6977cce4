//! Jobs that hang say why, and healthy ones are left alone.

use std::thread;
use std::time::Duration;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{
    DEADLINE, Job, Outcome, Running, Signal, TRANSPORTS, await_text, run, tool, wait_until,
};

fn stuck(case: &str) -> Job {
    Job::compiled("watchdog/stuck.c").args([case])
}

#[track_caller]
fn assert_deadlock(job: Job, phrases: &[&str]) -> Outcome {
    let outcome = job.assert_fails(&["mpirun: deadlock:"]).failure(phrases);
    assert_eq!(outcome.status.code(), Some(35), "{outcome}");
    outcome
}

fn status(job: &Running) -> Outcome {
    run(tool("mpirun").args(["--status", &job.id().to_string()]))
}

#[track_caller]
fn await_status(job: &Running, phrases: &[&str]) {
    let mut latest = String::new();
    let is_shown = wait_until(DEADLINE / 2, || {
        latest = status(job).stdout;
        phrases.iter().all(|phrase| latest.contains(phrase))
    });
    assert!(is_shown, "expected {phrases:?}\n{latest}{}", job.stderr());
}

#[test]
fn ranks_that_wait_for_each_other_are_named_and_ended() {
    for (transports, rail) in TRANSPORTS.into_iter().zip(["sm", "tcp:lo"]) {
        let waits = format!(
            "  rank 0: in MPI_Send, sending 4194304 bytes to rank 1 with tag 3 on MPI_COMM_WORLD \
             over {rail}\n"
        );
        let cycle = "  cycle of waits: rank 0 -> rank 1 -> rank 0\n";
        assert_deadlock(stuck("sends").mca("btl", transports), &[&waits, cycle]);
    }
    assert_deadlock(stuck("ring").ranks(1), &["rank 0 -> rank 0"]);
    assert_deadlock(stuck("collectives").mca("pml", "csum"), &[]);
}

#[test]
fn a_ring_of_sixty_four_takes_six_lines() {
    let phrases = [
        "  ranks 0-63: in MPI_Recv, receiving from own rank -1 with tag 7 on MPI_COMM_WORLD over sm",
        "cycle of 64 waits: rank 0 -> rank 63 -> rank 62 -> ... -> rank 1 -> rank 0",
    ];
    let outcome = assert_deadlock(stuck("ring").ranks(64), &phrases);
    assert_eq!(outcome.stderr.lines().count(), 6, "{outcome}");
}

#[test]
fn messages_that_nearly_fit_are_shown() {
    let phrases = [
        "rank 0: in MPI_Finalize\n",
        "unmatched: 4 bytes from rank 0 with tag 8 on MPI_COMM_WORLD, where the tag differs",
        "with tag 7 on communicator \"twin\", where the communicator differs",
        "rank 0 -> rank 1 -> rank 0",
    ];
    assert_deadlock(stuck("near-misses"), &phrases);
}

#[test]
fn different_collectives_are_named() {
    for transports in TRANSPORTS {
        let finding = "different collectives: number 41 on MPI_COMM_WORLD is MPI_Bcast with root 0 \
                       on ranks 1-2, but MPI_Gather with root 0 on rank 0";
        assert_deadlock(
            stuck("collectives").ranks(3).mca("btl", transports),
            &[finding],
        );
    }
    let roots = "MPI_Bcast with root 0 on rank 1, but MPI_Bcast with root 1 on rank 0";
    assert_deadlock(stuck("roots"), &[roots]);
}

#[test]
fn every_kind_of_wait_is_explained() {
    let phrases = [
        "ranks 0,2: in MPI_Wait, for MPI_Ibarrier on MPI_COMM_WORLD\n",
        "rank 1: in MPI_Probe, probing for a message from rank 0 with any tag",
        "missing from MPI_Ibarrier on MPI_COMM_WORLD: rank 1\n",
    ];
    assert_deadlock(stuck("straggler").ranks(3), &phrases);
    let phrases = [
        "rank 0: in MPI_Win_fence",
        "rank 1: in MPI_Waitany\n",
        "pending: receiving from any rank with tag 1 on MPI_COMM_WORLD\n",
        "pending: sending 1 byte to rank 0 with tag 2",
    ];
    assert_deadlock(stuck("window").mca("btl", "self,tcp"), &phrases);
    let cycle = "rank 0 -> rank 0 of spawned world 1 -> rank 0";
    assert_deadlock(stuck("family").ranks(1), &[cycle]);
}

#[test]
fn a_deadlock_across_hosts_names_them() {
    let Some(hosts) = Hosts::new(3) else { return };
    let job = stuck("ring").across(&hosts);
    let waits = "rank 2 on host2: in MPI_Recv, receiving from rank 1 with tag 7 on MPI_COMM_WORLD \
                 over tcp:eth0";
    assert_deadlock(job.ranks(3), &[waits]);
}

#[test]
fn a_job_is_ended_only_if_no_thread_could_act_and_that_is_wanted() {
    let other = "another thread: in MPI_Recv, receiving from rank 1 with tag 7";
    assert_deadlock(
        stuck("thread-receives"),
        &["from any rank with tag 9", other],
    );

    for job in [
        stuck("thread-parks"),
        stuck("ring").mca("mpi_on_deadlock", "report"),
    ] {
        let job = job.start();
        await_text(DEADLINE, || job.stderr(), "cycle of waits");
        await_status(&job, &["rank 0: in MPI_Recv"]);
        job.signal(Signal::SIGTERM);
        let outcome = job.wait().failure(&["SIGTERM"]);
        assert_eq!(outcome.stderr.matches("deadlock").count(), 1, "{outcome}");
    }
    let mistyped = stuck("ring").mca("mpi_on_deadlock", "kill").run();
    mistyped.failure(&["kill", "end, report, ignore"]);
}

#[test]
fn healthy_jobs_are_not_accused() {
    let server = stuck("serve").start();
    let mut jobs = Vec::new();
    for transports in TRANSPORTS {
        jobs.push(stuck("thread-sends").mca("btl", transports).start());
        jobs.push(stuck("relay").ranks(3).mca("btl", transports).start());
    }
    await_status(
        &server,
        &["rank 0: in MPI_Comm_accept, waiting for another job"],
    );
    jobs.into_iter()
        .for_each(|job| _ = job.wait().quiet_success());
    thread::sleep(Duration::from_secs(1));
    assert_eq!(server.stderr(), "");
    server.signal(Signal::SIGTERM);
    server.wait().failure(&["SIGTERM"]);
}

#[test]
fn a_running_job_says_what_it_waits_for_and_goes_on() {
    let job = stuck("absentees").ranks(4).start();
    let phrases = [
        "rank 0: in MPI_Wait, receiving from rank 1 with tag 4 on MPI_COMM_WORLD over sm\n",
        "rank 1: outside MPI, asleep or in a system call\n",
        "rank 2: not blocked, but calling MPI_Test\n      pending: receiving from rank 1",
        "rank 3: stopped by a signal or a debugger\n",
    ];
    await_status(&job, &phrases);
    let all = run(tool("mpirun").arg("--status")).success();
    all.assert_stdout_has(&[&format!("mpirun {}:", job.id())]);
    job.signal(Signal::SIGUSR1);
    job.signal(Signal::SIGCONT);
    job.wait().quiet_success();

    let own = std::process::id().to_string();
    run(tool("mpirun").args(["--status", &own])).failure(&[&own, "is no mpirun"]);
}

#[test]
fn the_time_limit_says_what_the_ranks_were_doing() {
    let job = stuck("absentees").options(["--timeout", "8"]);
    let phrases = [
        "rank 0: in MPI_Wait, receiving from rank 1",
        "rank 1: outside MPI",
        "time limit of 8 s",
    ];
    assert_eq!(job.assert_fails(&phrases).status.code(), Some(110));

    let late = ["--timeout", "4", "-n", "1", "sleep", "60", ":"];
    let phrases = [
        "rank 0: outside MPI, before MPI_Init",
        "ranks 1-2: in MPI_Init",
    ];
    stuck("ring").options(late).assert_fails(&phrases);
}
