//! Routes between hosts, found with no flags.

use trunkline_tests::hosts::{Hosts, two_rails};

use crate::{Endless, SUCCESS, traffic_between};

#[track_caller]
fn assert_works_quietly(hosts: &Hosts) {
    traffic_between(hosts).assert_prints(SUCCESS);
}

#[test]
fn a_bridge_with_one_address_on_both_hosts_is_passed_over() {
    let Some(hosts) = Hosts::unconnected(2) else {
        return;
    };
    (0..2).for_each(|index| hosts.add_cable(index, "docker0", "172.17.0.1/16"));
    hosts.connect();
    assert_works_quietly(&hosts);
}

#[test]
fn the_first_interface_drops_packets_silently() {
    let Some(hosts) = two_rails() else {
        return;
    };
    hosts.resolve(|index| format!("10.78.0.{}", index + 1));
    hosts.cut(1, "eth0");
    assert_works_quietly(&hosts);
}

#[test]
fn ipv6_alone() {
    let Some(hosts) = Hosts::unconnected(2) else {
        return;
    };
    hosts.add_network("eth0", |index| format!("fd77::{}/64", index + 1));
    hosts.resolve(|index| format!("fd77::{}", index + 1));
    assert_works_quietly(&hosts);
}

#[test]
fn ipv4_beside_link_local_ipv6() {
    let Some(hosts) = Hosts::new(2) else { return };
    hosts.add_network("eth1", |index| format!("fe80::{}/64", index + 1));
    let endless = Endless::start(traffic_between(&hosts));
    assert_eq!(endless.rails(), ["tcp:eth0"]);
    endless.finish().quiet_success();
}

#[test]
fn routed_subnets_behind_a_dead_end() {
    let Some(hosts) = Hosts::unconnected(2) else {
        return;
    };
    hosts
        .switch()
        .sh("echo 1 > /proc/sys/net/ipv4/ip_forward; ip route add blackhole 10.90.0.0/16");
    for (index, host) in hosts.iter().enumerate() {
        hosts.add_cable(index, "dead0", &format!("10.90.{index}.2/24"));
        hosts.add_cable(index, "eth0", &format!("10.77.{index}.2/24"));
        let port = Hosts::port(index, "eth0");
        hosts
            .switch()
            .sh(&format!("ip address add 10.77.{index}.1/24 dev {port}"));
        host.sh(&format!("ip route add default via 10.77.{index}.1"));
    }
    hosts.resolve(|index| format!("10.77.{index}.2"));
    assert_works_quietly(&hosts);
}

#[test]
fn where_nothing_works_each_address_is_listed() {
    let Some(hosts) = Hosts::new(2) else { return };
    hosts.add_network("eth1", |index| {
        format!("10.78.0.{0}/24 fd78::{0}/64", index + 1)
    });
    hosts.cut(1, "eth1");
    let job = traffic_between(&hosts).mca("btl_tcp_if_include", "eth1");
    let outcome = job.mca("btl_tcp_connect_timeout", "1").run();
    outcome.failure(&["10.78.0.", "[fd78::", "tcp:eth1: cannot connect"]);
}

#[test]
fn large_messages_use_both_rails() {
    let Some(hosts) = two_rails() else {
        return;
    };
    for rail in ["eth0", "eth1"] {
        hosts[0].sh(&format!(
            "tc qdisc add dev {rail} root tbf rate 400mbit burst 128k latency 20ms"
        ));
    }
    traffic_between(&hosts)
        .args(["stream", "64"])
        .run()
        .quiet_success();
    for rail in ["eth0", "eth1"] {
        let counter = hosts[1].sh(&format!("cat /sys/class/net/{rail}/statistics/rx_bytes"));
        let bytes: u64 = counter.stdout.trim().parse().unwrap();
        assert!(bytes > 8 << 20, "{rail} carried only {bytes} bytes");
    }
}
