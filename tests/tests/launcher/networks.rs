//! The launcher finds a route by itself, keeps it private, and outlives its loss.

use std::fs;
use std::time::Duration;

use trunkline_tests::hosts::{Host, Hosts, two_rails};
use trunkline_tests::{DEADLINE, Job, Running, Signal, await_text, have, wait_until};

use crate::{RANK, SOON, across, shell};

#[track_caller]
fn assert_runs(hosts: &Hosts, list: &str) {
    let job = Job::new(RANK)
        .args(["place"])
        .on(&hosts[0])
        .options(["-H", list]);
    job.assert_prints_lines(&["0/2 on host0 with 1", "1/2 on host1 with 1"]);
}

/// A job whose remote rank counts until the file `stop` exists, and then prints how far it came.
fn counting(hosts: &Hosts, job: impl FnOnce(Job) -> Job) -> Running {
    let script = "[ $PMI_RANK = 0 ] && exit; i=0
                  until [ -e stop ]; do echo $((i += 1)); sleep 0.02; done; echo $i >&2";
    let mut job = across(hosts, job(shell(script)))
        .current_dir(hosts.file(""))
        .start();
    job.wait_for_line("1");
    job
}

#[track_caller]
fn assert_counted_on(hosts: &Hosts, job: Running) {
    fs::write(hosts.file("stop"), "").unwrap();
    let outcome = job.wait().success();
    let expected: String = (1..=outcome.stderr.trim().parse().unwrap())
        .map(|n: u32| format!("{n}\n"))
        .collect();
    assert_eq!(outcome.stdout, expected);
}

#[track_caller]
fn await_no_process(host: &Host, phrase: &str) {
    assert!(wait_until(SOON, || host.processes(phrase).is_empty()));
}

#[test]
fn a_shared_bridge_address_and_a_silent_interface_are_passed_over() {
    let Some(hosts) = Hosts::unconnected(2) else {
        return;
    };
    for index in 0..2 {
        hosts.add_cable(index, "docker0", "172.17.0.1/16");
        hosts.add_cable(index, "silent", &format!("10.1.0.{}/24", index + 1));
    }
    hosts.connect();
    assert_runs(&hosts, "host0,host1");
}

#[test]
fn ipv6_alone_is_enough_even_link_local() {
    let Some(hosts) = Hosts::unconnected(2) else {
        return;
    };
    hosts.add_network("eth0", |index| format!("fe80::{}/64", index + 1));
    assert_runs(&hosts, "host0,fe80::2%eth0");
    hosts.add_network("eth1", |index| format!("fd00::{}/64", index + 1));
    hosts.cut(1, "eth0");
    assert_runs(&hosts, "[fd00::1]:1,[fd00::2]:1");
}

#[test]
fn hosts_may_be_on_routed_subnets() {
    let Some(hosts) = Hosts::unconnected(2) else {
        return;
    };
    hosts.switch().sh("echo 1 > /proc/sys/net/ipv4/ip_forward");
    for index in 0..2 {
        hosts.add_cable(index, "eth0", &format!("10.{index}.0.2/24"));
        let port = Hosts::port(index, "eth0");
        hosts
            .switch()
            .sh(&format!("ip address add 10.{index}.0.1/24 dev {port}"));
        hosts[index].sh(&format!("ip route add default via 10.{index}.0.1"));
    }
    hosts.resolve(|index| format!("10.{index}.0.2"));
    assert_runs(&hosts, "host0,host1");
}

#[test]
fn without_a_route_every_attempt_is_listed() {
    let Some(hosts) = two_rails().filter(|_| have("nft")) else {
        return;
    };
    hosts[1].sh(
        "nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }
              add rule inet wall in iifname eth0 tcp dport != 22 drop
              add rule inet wall in iifname eth1 meta l4proto tcp reject with tcp reset'",
    );
    let outcome = across(&hosts, shell(""))
        .mca("plm_link_timeout", "2")
        .assert_fails(&["host host1"]);
    let lists = |address, result| {
        outcome
            .stderr
            .lines()
            .any(|line| line.contains(address) && line.ends_with(result))
    };
    assert!(
        lists("10.77.0.2:", "no answer") && lists("10.78.0.2:", "connection refused"),
        "{outcome}"
    );
    await_no_process(&hosts[1], "--daemon");
}

#[test]
fn the_job_outlives_the_rail_that_started_it() {
    let Some(hosts) = two_rails() else {
        return;
    };
    hosts.cut(1, "eth1");
    let job = counting(&hosts, |job| job);
    hosts.mend(1, "eth1");
    hosts.cut(1, "eth0");
    hosts[1].signal("sshd", Signal::SIGKILL);
    assert_counted_on(&hosts, job);
}

#[test]
fn a_reset_connection_is_remade() {
    let Some(hosts) = Hosts::new(2).filter(|_| have("nft")) else {
        return;
    };
    let job = counting(&hosts, |job| job);
    let own_port = || {
        let connection = hosts[0]
            .sh("ss -Htn state established '! dport = 22'")
            .stdout;
        let own = connection.split_whitespace().nth(2)?;
        Some(own.rsplit(':').next()?.to_owned())
    };
    let first = own_port().unwrap();
    for (host, end) in [(0, "dport"), (1, "sport")] {
        hosts[host].sh(&format!(
            "nft 'add table inet wall; add chain inet wall in {{ type filter hook input priority 0; }}
                  add rule inet wall in tcp {end} {first} tcp flags & rst == 0 reject with tcp reset'"
        ));
    }
    assert!(wait_until(SOON, || own_port().is_some_and(|port| port != first)));
    assert_counted_on(&hosts, job);
}

#[test]
fn a_reset_during_an_outage_is_not_the_launchers_death() {
    let Some(hosts) = Hosts::new(2).filter(|_| have("nft")) else {
        return;
    };
    let job = counting(&hosts, |job| job);
    // The daemon hears of the reset at once, but nobody can call it again for a while.
    hosts[0].sh("nft 'add table inet wall
        add chain inet wall out { type filter hook output priority 0; }
        add rule inet wall out tcp flags & syn != 0 drop'
        ss -K state established '! dport = 22'; sleep 2; nft delete table inet wall");
    assert_counted_on(&hosts, job);
}

#[test]
fn a_daemon_that_loses_its_connection_ends_with_the_launcher() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = counting(&hosts, |job| job.mca("plm_link_timeout", "300"));
    job.signal(Signal::SIGSTOP);
    hosts[1].sh("ss -K state established '! sport = 22'");
    job.signal(Signal::SIGKILL);
    await_no_process(&hosts[1], "--daemon");
}

#[test]
fn a_stopped_launcher_is_not_dead() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = counting(&hosts, |job| job.mca("plm_link_timeout", "2"));
    job.signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(11));
    job.signal(Signal::SIGCONT);
    assert_counted_on(&hosts, job);
}

#[test]
fn a_dead_host_ends_the_job_on_both_sides() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = counting(&hosts, |job| job.mca("plm_link_timeout", "2"));
    hosts.cut(1, "eth0");
    job.wait()
        .failure(&["lost rank 1: host host1 is down", "10.77.0.2:"]);
    await_no_process(&hosts[1], "until");
}

#[test]
fn strangers_do_not_disturb_a_daemon() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = counting(&hosts, |job| job);
    let listening = hosts[1].sh("ss -Htln '! sport = 22'").stdout;
    let port = listening
        .split_whitespace()
        .nth(3)
        .and_then(|own| own.rsplit(':').next())
        .unwrap();
    let calls = format!(
        "daemon=/dev/tcp/10.77.0.2/{port}; : >$daemon; seq 100 >$daemon
         for i in $(seq 200); do exec {{fd}}>$daemon; printf x >&$fd; done; echo called; sleep 100"
    );
    let mut stranger = Running::start(hosts[0].command("bash").args(["-c", &calls]), b"", DEADLINE);
    stranger.wait_for_line("called");
    assert_counted_on(&hosts, job);
}

#[test]
fn neither_secret_nor_output_crosses_in_the_clear() {
    let Some(hosts) = Hosts::new(2).filter(|_| have("tcpdump")) else {
        return;
    };
    let mut tcpdump = hosts.switch().command("tcpdump");
    let tcpdump = tcpdump.args([
        "-Z",
        "root",
        "-nlA",
        "--immediate-mode",
        "-i",
        "eth0-1",
        "tcp port not 22",
    ]);
    let mut capture = Running::start(tcpdump, b"", DEADLINE);
    await_text(SOON, || capture.stderr(), "listening");
    let outcome = across(&hosts, Job::new(RANK).args(["secret"]))
        .run()
        .quiet_success();
    capture.wait_for_line("Flags [F");
    assert!(!capture.stdout().contains(&outcome.stdout[..16]));
}
