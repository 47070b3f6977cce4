//! The messages, routes and waits that a report counts.

use trunkline_report::Report;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, TRANSPORTS};

use crate::report_of;

const MIB: u64 = 1 << 20;

fn counted(case: &str) -> Job {
    Job::compiled("watchdog/counted.c").args([case])
}

/// Sender, receiver, messages, bytes and the transport of small messages.
fn pairs(report: &Report) -> Vec<(u32, u32, u64, u64, &str)> {
    let transport =
        |route: Option<u32>| &*report.routes[route.unwrap() as usize].chosen[0].transport;
    let pairs = report.pairs.iter();
    pairs
        .map(|it| (it.from, it.to, it.messages, it.bytes, transport(it.route)))
        .collect()
}

#[test]
fn messages_are_counted_by_pair_and_by_size() {
    for (transports, over) in TRANSPORTS.into_iter().zip(["sm", "tcp"]) {
        let (outcome, report) = report_of(counted("messages").ranks(3).mca("btl", transports));
        outcome.quiet_success();
        let expected = [
            (0, 1, 2, MIB + 100, over),
            (1, 2, 2, 200, over),
            (2, 0, 3, 300, over),
        ];
        assert_eq!(pairs(&report), expected);
        let sizes = report
            .sizes
            .iter()
            .map(|it| (it.up_to, it.messages, it.bytes));
        assert_eq!(sizes.collect::<Vec<_>>(), [(128, 6, 600), (MIB, 1, MIB)]);

        let [sleeper, waiter] = [0, 1].map(|rank| &report.ranks[rank]);
        assert!(waiter.waiting_seconds > 0.0 && waiter.waiting_seconds <= waiter.seconds);
        assert!(
            sleeper.waiting_seconds <= sleeper.seconds - 1.0,
            "{sleeper:?}"
        );
        let [btl] = &report.parameters[..] else {
            panic!("{:?}", report.parameters)
        };
        assert_eq!(
            [&btl.name, &btl.value, &btl.ranks],
            ["btl", transports, "0-2"]
        );
        let is_warned = report.advice.iter().any(|advice| advice.contains("tcp"));
        assert_eq!(is_warned, over == "tcp", "{:?}", report.advice);
    }
}

#[test]
fn traffic_that_bypasses_messages_is_counted_too() {
    for transports in TRANSPORTS {
        let (outcome, report) = report_of(counted("memory").mca("btl", transports));
        outcome.quiet_success();
        let volumes = report
            .pairs
            .iter()
            .map(|it| (it.from, it.to, it.bytes / MIB));
        assert_eq!(volumes.collect::<Vec<_>>(), [(0, 1, 100), (1, 0, 50)]);
    }
    // The window's fences are few, and must get their shared region early.
    let (_, report) = report_of(counted("memory").ranks(8).mca("coll_sm_setup_factor", "1"));
    assert_eq!(report.pairs.len(), 8 * 7);
    assert!(pairs(&report).iter().all(|pair| pair.4 == "sm"));
}

#[test]
fn a_failed_job_is_reported_with_all_that_it_sent() {
    let (_, report) = report_of(counted("crash"));
    assert!(report.failure.as_ref().unwrap().contains("SIGKILL"));
    let sent = report.pairs.iter().map(|it| (it.from, it.to, it.bytes));
    assert_eq!(sent.collect::<Vec<_>>(), [(0, 1, MIB + 100), (1, 0, 200)]);

    let (_, report) = report_of(Job::compiled("watchdog/stuck.c").args(["ring"]));
    assert!(report.stuck.unwrap().contains("cycle of waits"));
    assert!(report.ranks.iter().all(|rank| rank.waiting_seconds >= 0.5));

    let (_, report) = report_of(Job::new("false"));
    assert!(report.ranks.iter().all(|rank| !rank.measured));
}

#[test]
fn other_hosts_report_their_ranks() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = counted("messages").ranks(3).on(&hosts[0]);
    let (outcome, report) = report_of(job.options(["-H", "host0:1,host1:2"]));
    outcome.quiet_success();
    let transports: Vec<_> = pairs(&report).into_iter().map(|pair| pair.4).collect();
    assert_eq!(transports, ["tcp", "sm", "tcp"]);
    assert_eq!(report.ranks[2].host, "host1");
    let mut rejections = report.routes.iter().flat_map(|route| &route.rejected);
    assert!(rejections.any(|it| it.name == "sm" && it.reason.contains("another host")));
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_job_starts() {
    for (file, cause) in [
        ("/no/such/r.html", "cannot write"),
        ("r.pdf", ".html, .json or .txt"),
    ] {
        let outcome = Job::new("echo")
            .args(["started"])
            .options(["--report", file])
            .run();
        assert_eq!(outcome.failure(&[file, cause]).stdout, "");
    }
}
