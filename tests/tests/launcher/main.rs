//! `mpirun`, its daemons, and ranks under other launchers.

mod deaths;
mod engines;
mod networks;
mod one_host;
mod output;
mod remote;
mod store;
mod wrappers;

use std::time::Duration;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, wait_until};

/// See `src/bin/bootstrap-rank.rs`.
const RANK: &str = env!("CARGO_BIN_EXE_bootstrap-rank");

/// Generous, since other tests load the machine.
const SOON: Duration = Duration::from_secs(20);

/// Starts processes in a session and in a group of their own, and prints their ids once they are.
const STRAYS: &str = "echo $(setsid sh -c 'echo $$; exec sleep 123 >&-' &)
    bash -c 'set -m; sleep 123 >&- & echo $!';";

fn shell(script: &str) -> Job {
    Job::new("sh").args(["-c", script])
}

/// Runs `job` from the first host, with one rank on each.
fn across(hosts: &Hosts, job: Job) -> Job {
    job.across(hosts).ranks(hosts.len())
}

#[track_caller]
fn assert_gone(pid: &str) {
    // A zombie has no command line.
    let is_gone = || {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    };
    assert!(wait_until(SOON, is_gone), "process {pid} is left");
}
