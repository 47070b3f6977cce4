//! Parameters, limits and strangers. Tests that name ports have a host of their own.

use trunkline_tests::hosts::{Host, Hosts};
use trunkline_tests::{Job, compile, have, program_source, scratch};

use crate::{Endless, SUCCESS, traffic};

fn with_ports(job: Job, host: &Host, count: &str) -> Job {
    let job = job.on(host).mca("btl_tcp_port_min_v4", "7000");
    job.mca("btl_tcp_port_range_v4", count)
}

#[test]
fn every_pair_exchanges_messages() {
    traffic().ranks(8).assert_prints(SUCCESS);
}

#[test]
fn tiny_socket_buffers_lose_nothing() {
    let job = traffic().mca("btl_tcp_sndbuf", "4k");
    job.ranks(3).assert_prints(SUCCESS);
}

#[test]
fn a_burst_leaves_while_its_sender_computes() {
    for blocking in [None, Some("blocking")] {
        let folder = scratch();
        let job = traffic().args(["burst".into(), folder.path().join("received")]);
        job.args(blocking).assert_prints(SUCCESS);
    }
}

#[test]
fn bad_parameters_are_named() {
    for (name, value, phrase) in [
        ("btl_tcp_if_include", "10.0.0.0/33", "10.0.0.0/33"),
        ("btl_tcp_if_include", "absent0", "lo 127.0.0.1/8"),
        ("btl_tcp_port_min_v4", "70000", "0 to 65535"),
        ("btl_tcp_disable_family", "5", "4, 6 or 0"),
    ] {
        traffic().mca(name, value).assert_fails(&[name, phrase]);
    }
    let both = traffic()
        .mca("btl_tcp_if_include", "lo")
        .mca("btl_tcp_if_exclude", "eth0");
    both.assert_fails(&["both set"]);
}

#[test]
fn interfaces_are_chosen_by_name_subnet_and_family() {
    let Some(hosts) = Hosts::new(1) else { return };
    for (name, value, rail) in [
        ("btl_tcp_if_include", "eth0", "tcp:eth0"),
        ("btl_tcp_if_include", "absent0, 10.77.0.0/16", "tcp:eth0"),
        ("btl_tcp_if_include", "eth0,lo", "tcp:lo"),
        ("btl_tcp_if_exclude", "lo", "tcp:eth0"),
        ("btl_tcp_if_exclude", "127.0.0.1/8,::1,sppp", "tcp:eth0"),
        ("btl_tcp_disable_family", "4", "tcp:lo"),
    ] {
        let endless = Endless::start(traffic().on(&hosts[0]).mca(name, value));
        assert_eq!(endless.rails(), [rail], "{name} = {value}");
        endless.finish();
    }
}

#[test]
fn a_job_listens_only_on_loopback_within_its_ports() {
    let Some(hosts) = Hosts::new(1) else { return };
    let endless = Endless::start(with_ports(traffic(), &hosts[0], "2"));
    let listeners = hosts[0].sh("ss -Hltn 'sport != 22' | awk '{ print $4 }'");
    listeners.assert_lines(&["127.0.0.1:7000", "127.0.0.1:7001"]);
    let one_too_many = with_ports(traffic(), &hosts[0], "3").run();
    one_too_many.failure(&["7000 to 7002", "btl_tcp_port_range_v4"]);
    endless.finish();
}

#[test]
fn strangers_are_dropped_and_disturb_nothing() {
    let (Some(hosts), true) = (Hosts::new(1), have("python3")) else {
        return;
    };
    let endless = Endless::start(with_ports(traffic(), &hosts[0], "2"));
    let script = program_source("network/strangers.py");
    trunkline_tests::run(hosts[0].command("python3").arg(script).arg("7000")).success();
    endless.finish().quiet_success();
}

fn with_descriptors(option: &str) -> Job {
    let script = format!("ulimit {option} 16; exec \"$0\"");
    let job = Job::new("sh")
        .args(["-c", &script])
        .args([compile("network/traffic.c")]);
    job.mca("btl", "self,tcp")
        .mca("btl_tcp_if_include", "lo")
        .ranks(16)
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() {
    with_descriptors("-Sn").assert_prints(SUCCESS);
}

#[test]
fn too_few_descriptors_is_a_message_with_the_limit_and_the_need() {
    let phrases = ["limit of 16 open files", "needs about", "ulimit -n"];
    with_descriptors("-n").assert_fails(&phrases);
}
