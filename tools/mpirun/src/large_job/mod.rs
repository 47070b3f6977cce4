//! Runs the installed `mpirun` with a job of 100,000 ranks on 391 hosts, and checks its bounds.
//!
//! Two hosts are real: `mpirun`'s own and one daemon, with 256 processes each that use the real PMI
//! client. All other daemons are `stand_in`s in this process, which speak the real protocol.
//!
//! To be quick, the stand-ins fetch only some of the modex entries that their ranks would, unless
//! `TRUNKLINE_WHOLE_SUITES` is set. With `--nocapture`, the test prints what it has measured.

mod rank;
mod stand_in;
mod workload;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs};

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{UsageWho, getrusage};
use trunkline_report::Report;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, run, scratch};

use stand_in::Counts;
use workload::{HOSTS, PER_HOST, RANKS};

const MOST_KIB: u64 = 100 << 10;

/// Runs the daemon of `h1`. For other hosts, it shows the stand-ins their parent's key.
const AGENT: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
if [ "$1" = h1 ]; then
    echo $$ > daemon.pid
    shift; export PARENT=daemon; exec "$@"
fi
echo "$4" >> "${PARENT:=mpirun}.key"
exec cat "$PARENT.contact"
"#;

fn peak_kib(pid: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.trim())).ok()?;
    let figure = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    figure.parse().ok()
}

#[test]
fn a_hundred_thousand_ranks_start_deadlock_and_are_reported() {
    if env::var_os(rank::VARIABLE).is_some() {
        return rank::run().unwrap();
    }
    // The real daemon listens on every address, so it gets a network that has only loopback.
    if Hosts::unconnected(0).is_none() {
        return;
    }
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run(Command::new("ip").args(["link", "set", "lo", "up"])).success();
    let folder = scratch();
    let file = |name: &str| folder.path().join(name);
    fs::write(file("agent"), AGENT).unwrap();
    fs::set_permissions(file("agent"), fs::Permissions::from_mode(0o755)).unwrap();
    let counts = Arc::new(Counts::default());
    for parent in ["mpirun", "daemon"] {
        stand_in::listen(&file(parent), counts.clone());
    }
    let others = String::from_iter((1..HOSTS).map(|host| format!(",h{host}:{PER_HOST}")));
    let this_test = std::thread::current().name().unwrap().to_owned();
    let mut job = Job::new(env::current_exe().unwrap())
        .args(["--exact", &this_test, "--nocapture"])
        .ranks(RANKS as usize)
        .options(["-H", &format!("localhost:{PER_HOST}{others}")])
        .options(["--report".into(), file("report.json")])
        .options(["--report".into(), file("report.html")])
        .mca("plm_rsh_agent", file("agent"))
        .env(rank::VARIABLE, "1")
        .deadline(Duration::from_secs(400))
        .start();
    let mut daemon_kib = 0;
    while job.runs_after(Duration::from_millis(50)) {
        let pid = fs::read_to_string(file("daemon.pid")).unwrap_or_default();
        daemon_kib = peak_kib(&pid).unwrap_or(daemon_kib);
    }
    let outcome = job.wait().failure(&[
        "ranks 0-99999 to ranks on other hosts:\n  tcp\n",
        "mpirun: deadlock:",
        "ranks 1,3,5,",
        "(49999 in all): in MPI_Barrier on communicator \"odd\"\n",
        "missing from MPI_Barrier on communicator \"odd\": rank 77777\n",
        "cycle of 50000 waits: rank 0 -> rank 2 -> rank 4 -> ... -> rank 99998 -> rank 0\n",
    ]);
    assert!(outcome.stderr.len() < 16 << 10, "{outcome}");

    // This is the peak of the largest process, which is mpirun.
    let mpirun_kib = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as u64;
    let [json, page] = ["report.json", "report.html"].map(|it| fs::read(file(it)).unwrap());
    println!(
        "{:.1?}: mpirun {mpirun_kib} KiB, daemon {daemon_kib} KiB, text {} B, JSON {} B, page {} B, {counts:?}",
        outcome.elapsed,
        outcome.stderr.len(),
        json.len(),
        page.len()
    );
    assert!(mpirun_kib < MOST_KIB && (1..MOST_KIB).contains(&daemon_kib));
    assert!(counts.bytes_to_start.load(Relaxed) < 4 << 10);
    assert!(counts.bytes_in_all.load(Relaxed) < 2 << 20);
    // Every rank wants it. Only a cache that has dropped it asks again.
    assert!((1..32).contains(&counts.popular_lookups.load(Relaxed)));
    assert!(json.len() < 48 << 20 && page.len() < 16 << 20);
    check_report(&serde_json::from_slice(&json).unwrap());
}

fn check_report(report: &Report) {
    assert!(report.ranks.len() == RANKS as usize && report.ranks.iter().all(|it| it.measured));
    let mut sent = Vec::from_iter(report.ranks.iter().map(|it| it.unlisted.bytes));
    let mut lightest = u64::MAX;
    for pair in &report.pairs {
        assert_eq!(pair.bytes, workload::bytes(pair.from, pair.to));
        sent[pair.from as usize] += pair.bytes;
        lightest = lightest.min(pair.bytes);
    }
    let mut heavier = 0;
    for (rank, sent) in (0..).zip(sent) {
        let each = workload::neighbours(rank).map(|peer| workload::bytes(rank, peer));
        assert_eq!(sent, each.clone().sum::<u64>());
        heavier += each.filter(|&bytes| bytes > lightest).count();
    }
    let listed = report.pairs.iter().filter(|it| it.bytes > lightest);
    assert_eq!((listed.count(), report.pairs.len()), (heavier, 1 << 18));
    // The real ranks have no profile.
    let profile = report.profile.as_ref().unwrap();
    assert_eq!(profile.rank_count, RANKS - 2 * PER_HOST);
    assert_eq!(
        profile.functions[0].totals.calls,
        u64::from(profile.rank_count) * 4000
    );
    assert!(profile.ranks.len() <= 512 && profile.sites.len() <= 10_001);
    let is_about_straggler = |advice: &String| advice.contains("rank 77777 worked for");
    assert!(
        report.advice.iter().any(is_about_straggler),
        "{:?}",
        report.advice
    );
    let events = report.events.len() as u64;
    assert_eq!(
        (events, events + report.unlisted_events),
        (10_000, RANKS.into())
    );
}
