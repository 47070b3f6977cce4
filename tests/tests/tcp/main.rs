//! The tcp transport under whole jobs.

mod failover;
mod networks;
mod one_host;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, Outcome, Running, scratch};

const SUCCESS: &str = "ok over tcp\n";

fn traffic() -> Job {
    Job::compiled("network/traffic.c").mca("btl", "self,tcp")
}

/// A rank on each host, with default settings.
fn traffic_between(hosts: &Hosts) -> Job {
    Job::compiled("network/traffic.c").across(hosts)
}

/// A job that exchanges messages until it is told to stop.
struct Endless {
    job: Running,
    stop: PathBuf,
    _folder: TempDir,
}

impl Endless {
    /// Returns once messages flow.
    fn start(job: Job) -> Self {
        let folder = scratch();
        let stop = folder.path().join("stop");
        let mut job = job.args(["until".as_ref(), stop.as_os_str()]).start();
        job.wait_for_line("route 0:");
        Self {
            job,
            stop,
            _folder: folder,
        }
    }

    /// The modules that rank 0 uses now, sorted.
    fn rails(&self) -> Vec<String> {
        let stdout = self.job.stdout();
        let words = stdout.lines().last().unwrap_or_default().split(' ');
        let mut rails: Vec<_> = words.skip(2).map(str::to_owned).collect();
        rails.sort();
        rails
    }

    #[track_caller]
    fn finish(self) -> Outcome {
        fs::write(&self.stop, "").unwrap();
        let outcome = self.job.wait().success();
        assert!(outcome.stdout.ends_with(SUCCESS), "{outcome}");
        outcome
    }
}
