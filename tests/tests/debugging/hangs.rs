//! Descriptions of jobs give each rank's host, process id and line.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{DEADLINE, Job, Signal, have, run, tool, wait_until};

use crate::programs::{line, python, with_lines};

#[test]
fn a_running_job_is_located_and_not_disturbed() {
    let job = Job::new(with_lines("mpicc", "places.c")).ranks(4).start();
    let at = |function, mark| format!("at {function} ({}", line("places.c", mark));
    let phrases = [
        format!(
            "MPI_COMM_WORLD\n      {}\n      pid ",
            at("main", "barrier")
        ),
        format!(
            "{}, from main ({}",
            at("compute", "compute"),
            line("places.c", "main")
        ),
        format!("system call\n      {}", at("main", "epoll")),
        format!("MPI_Barrier {}", at("main", "barrier")),
        format!("MPI_Recv {}", at("listen", "listen")),
    ];
    let ask = |option: &str| run(tool("mpirun").args([option, &job.id().to_string()]));
    let is_shown = || {
        let status = ask("--status").stdout;
        phrases.iter().all(|phrase| status.contains(phrase))
    };
    assert!(wait_until(DEADLINE / 2, is_shown), "{}", ask("--status"));
    // Each rank has printed its own id in the words of the list.
    let (list, own) = (ask("--list-ranks").success(), job.stdout());
    assert_eq!((own.lines().count(), list.stdout.lines().count()), (4, 5));
    list.assert_stdout_has(&Vec::from_iter(own.lines()));
    job.signal(Signal::SIGUSR1);
    job.wait().quiet_success();
}

#[test]
fn a_deadlock_names_lines_and_processes_on_each_host() {
    let Some(hosts) = Hosts::new(2).filter(|_| have("gfortran")) else {
        return;
    };
    let job = Job::new(with_lines("mpifort", "crash.f90")).args(["wait"]);
    let place = format!(
        "\n      at crash ({}\n      ranks 0-1: pids ",
        line("crash.f90", "wait")
    );
    let job = job.across(&hosts).options(["-N", "2"]).ranks(4);
    job.assert_fails(&[&place, " on host0\n      ranks 2-3: pids ", " on host1\n"]);
}

#[test]
fn a_deadlock_in_python_names_its_lines() {
    let [wait, main] = ["wait", "main"].map(|mark| line("crash.py", mark));
    if let Some(job) = python(&[], "wait") {
        job.assert_fails(&[&format!("at größe ({wait}, from <module> ({main}\n")]);
    }
}
