//! Rails that die and return, and peers that only seem dead.

use std::time::Duration;
use std::{fs, thread};

use trunkline_report::{Event, Report};
use trunkline_tests::hosts::{Hosts, two_rails};
use trunkline_tests::{DEADLINE, Signal, wait_until};

use crate::{Endless, SUCCESS, traffic_between};

#[track_caller]
fn await_rails(endless: &Endless, rails: &[&str]) {
    let in_use = wait_until(DEADLINE / 3, || endless.rails() == rails);
    assert!(
        in_use,
        "expected {rails:?}\n{}{}",
        endless.job.stdout(),
        endless.job.stderr()
    );
}

#[test]
fn traffic_leaves_a_silent_rail_and_returns_with_it() {
    let Some(hosts) = two_rails() else {
        return;
    };
    hosts.resolve(|index| format!("10.78.0.{}", index + 1));
    let report = hosts.file("report.json");
    let job = traffic_between(&hosts).options(["--report".as_ref(), &*report]);
    let endless = Endless::start(job.mca("btl_tcp_path_timeout", "2"));
    await_rails(&endless, &["tcp:eth0", "tcp:eth1"]);
    hosts.cut(1, "eth0");
    await_rails(&endless, &["tcp:eth1"]);
    hosts.mend(1, "eth0");
    await_rails(&endless, &["tcp:eth0", "tcp:eth1"]);
    let outcome = endless.finish();
    assert_eq!(outcome.stderr.matches("tcp:eth0").count(), 1, "{outcome}");
    let report: Report = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();
    let is_loss = |event: &Event| event.kind == "failover" && event.text.contains("tcp:eth0");
    assert!(report.events.iter().any(is_loss), "{:?}", report.events);
}

#[test]
fn a_reset_connection_is_made_again() {
    let Some(hosts) = two_rails() else {
        return;
    };
    let endless = Endless::start(
        traffic_between(&hosts)
            .mca("btl_tcp_if_include", "eth1")
            .mca("btl_tcp_port_min_v4", "7000"),
    );
    let ours = "state established '( sport = 7000 or dport = 7000 )'";
    for round in 0..6 {
        let host = &hosts[round % 2];
        assert!(wait_until(DEADLINE, || !host
            .sh(&format!("ss -Htn {ours}"))
            .stdout
            .is_empty()));
        host.sh(&format!("ss -K {ours}"));
    }
    let outcome = endless.finish();
    outcome.assert_stderr_has(&["reconnected"]);
}

#[test]
fn a_peer_that_computes_past_every_timeout_is_not_dead() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = traffic_between(&hosts).args(["absent", "4"]);
    let job = job
        .mca("btl_tcp_path_timeout", "1")
        .mca("btl_tcp_connect_timeout", "1");
    job.assert_prints(SUCCESS);
}

#[test]
fn a_peer_that_is_stopped_past_every_timeout_is_not_dead() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = traffic_between(&hosts)
        .mca("btl_tcp_path_timeout", "1")
        .mca("btl_tcp_connect_timeout", "1")
        .mca("bml_base_reconnect_timeout", "1")
        .mca("plm_link_timeout", "2");
    let endless = Endless::start(job);
    assert_eq!(hosts[1].signal("traffic until", Signal::SIGSTOP), 1);
    thread::sleep(Duration::from_secs(6));
    hosts[1].signal("traffic until", Signal::SIGCONT);
    endless.finish().quiet_success();
}

#[test]
fn with_no_route_left_the_job_ends_with_ranks_hosts_and_cause() {
    let Some(hosts) = two_rails() else {
        return;
    };
    let job = traffic_between(&hosts)
        .mca("btl_tcp_if_include", "eth1")
        .mca("btl_tcp_path_timeout", "1")
        .mca("btl_tcp_connect_timeout", "1")
        .mca("bml_base_reconnect_timeout", "2");
    let endless = Endless::start(job);
    hosts.cut(1, "eth1");
    let phrases = ["rank 0", "rank 1", "host0", "host1", "tcp:eth1", "10.78.0."];
    endless.job.wait().failure(&phrases);
}

#[test]
fn a_dead_host_ends_the_job_and_its_ranks() {
    let Some(hosts) = Hosts::new(2) else { return };
    let endless = Endless::start(traffic_between(&hosts).mca("plm_link_timeout", "2"));
    hosts.cut(1, "eth0");
    endless.job.wait().failure(&["rank 1", "host1"]);
    let is_clean = || {
        hosts
            .iter()
            .all(|host| host.processes("traffic until").is_empty())
    };
    assert!(wait_until(DEADLINE, is_clean));
}
