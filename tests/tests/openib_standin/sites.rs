//! openib finds a site's keys, classes, addresses and best ports by itself, and says what it chose.

use crate::patterns::pattern;
use trunkline_tests::{Fabric, Job, Outcome, compile};

fn exchange(fabric: &Fabric) -> Job {
    (fabric.spread(Job::compiled("verbs/exchange.c"), 1)).mca("btl", "self,openib")
}

#[track_caller]
fn explained(job: Job) -> Outcome {
    let outcome = job.options(["--explain"]).run().success();
    assert_eq!(outcome.stdout, "ok over openib\n", "{outcome}");
    outcome
}

fn bytes_through(fabric: &Fabric, port: &str) -> u64 {
    let counters = fabric.counters(port);
    counters["bytes_sent"] + counters["bytes_read"]
}

#[test]
fn the_partition_key_with_full_membership_is_found() {
    let fabric = Fabric::new(
        "host host0; adapter mlx5_0; port pkeys=0x7fff,0x0012,0x8012,0x8034
         host host1; adapter mlx5_0; port pkeys=0x7fff,0x8012,0x0034",
    );
    explained(exchange(&fabric)).assert_stderr_has(&[
        "partition key: 0x8012 at index 2, the first with full membership",
        "partition key: 0x8012 at index 1",
    ]);
    assert_eq!(fabric.counters("*")["pkey"], 0x8012);
    explained(exchange(&fabric).mca("btl_openib_pkey", "0x8034")).assert_stderr_has(&[
        "0x8034 at index 3",
        "0x0034 at index 2, as btl_openib_pkey says",
    ]);
    for (name, value, cause) in [
        (
            "pkey",
            "0x56",
            "no partition for btl_openib_pkey 0x0056; choose among 0x7fff at 0",
        ),
        (
            "pkey_index",
            "0",
            "both are limited members of the partition 0x7fff",
        ),
        (
            "pkey_index",
            "2",
            "set btl_openib_pkey to one that both ports have",
        ),
        ("pkey", "0x10000", "give a number from 0 to 65535"),
    ] {
        (exchange(&fabric).mca(&format!("btl_openib_{name}"), value)).assert_fails(&[cause]);
    }
}

#[test]
fn roce_uses_the_routable_gid_and_the_lossless_class() {
    for (site, class, reason) in [
        ("lossless=106", 106, "106, the usual lossless one"),
        ("lossless=160 global_tclass=160", 160, "160, the site's"),
    ] {
        let fabric = Fabric::new(&format!(
            "host *; adapter mlx5_0; port link=roce gids=v1:link,v2:link,-,v2:ipv6,v1:ipv4,v2:ipv4 \
             lossy=drop {site}"
        ));
        explained(exchange(&fabric)).assert_stderr_has(&[reason, "link: RoCE v2", "gid index: 5"]);
        let counters = fabric.counters("*");
        assert_eq!(
            (counters["traffic_class"], counters["gid_index"]),
            (class, 5)
        );
    }
}

#[test]
fn infiniband_works_with_routing_headers_unequal_mtus_and_xdr() {
    let fabric = Fabric::new(
        "host host0; adapter mlx5_0; port grh_required=1 speed=XDR
         host host1; adapter mlx5_0; port grh_required=1 speed=EDR mtu=1024",
    );
    explained(exchange(&fabric).mca("btl_openib_ib_service_level", "3")).assert_stderr_has(&[
        "rate: 800 Gbit/s (4X XDR)",
        "bandwidth 100000 Mbit/s",
        "timeout: 17.2 s",
    ]);
    assert_eq!(fabric.counters("*")["service_level"], 3);
    let counters = fabric.counters("host0");
    assert!(counters["relaxed_registrations"] > 0 && counters["reads"] > 0);
}

#[test]
fn a_slow_management_port_stands_by_until_the_fast_one_fails() {
    let site = "host *; adapter mlx5_0; port link=roce speed=EDR width=1; adapter mlx5_1; port";
    let fabric = Fabric::new(site);
    explained(exchange(&fabric)).assert_stderr_has(&[
        "chosen    openib:mlx5_1:1",
        "standby   openib:mlx5_0:1",
        "stands by, since another port is at least four times as fast",
    ]);
    assert_eq!(bytes_through(&fabric, "*/mlx5_0"), 0);

    let standin = fabric.variables()[0].1.join("standin");
    let failure = format!("'{}' down host1/mlx5_1", standin.display());
    let job = exchange(&fabric).mca("btl_openib_ib_timeout", "14");
    let outcome = job.args([failure]).run().success();
    outcome.assert_stderr_has(&["traffic continues over openib:mlx5_0:1"]);
    assert!(bytes_through(&fabric, "*/mlx5_0") > 1 << 20);
}

#[test]
fn a_bound_rank_uses_the_adapter_that_is_nearest() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status
        .split_once("Cpus_allowed_list:")
        .unwrap()
        .1
        .trim_start();
    let cpu = allowed
        .split(|it: char| !it.is_ascii_digit())
        .next()
        .unwrap();
    let (near, far) = (format!("local_cpulist={cpu}"), "local_cpulist=9000");
    let site = format!(
        "host host0; adapter mlx5_0 {near}; port; adapter mlx5_1 {far}; port
         host host1; adapter mlx5_0 {far}; port; adapter mlx5_1 {near}; port"
    );
    for prefers_near in [true, false] {
        let fabric = Fabric::new(&site);
        let job = Job::new("taskset")
            .args(["-c", cpu])
            .args([compile("verbs/exchange.c")]);
        let job = fabric.spread(job, 1).mca("btl", "self,openib");
        let outcome = explained(job.mca("btl_openib_prefer_near", prefers_near.to_string()));
        assert_eq!(
            outcome.stderr.contains("another adapter is nearer"),
            prefers_near
        );
        for port in ["host0/mlx5_1", "host1/mlx5_0"] {
            assert_eq!(bytes_through(&fabric, port) == 0, prefers_near, "{port}");
        }
    }
}

#[test]
fn ports_pair_by_subnet_and_a_rail_that_never_answers_holds_nothing_up() {
    let fabric = Fabric::new(
        "host host0; adapter mlx5_0; port subnet=1 fabric=1; port subnet=2 fabric=2; port fabric=3
         host host1; adapter mlx5_0; port subnet=2 fabric=2; port subnet=1 fabric=1; port fabric=4",
    );
    let job = pattern(&fabric, "pairs 30 2000000");
    job.mca("btl_openib_dead_path_timeout", "0")
        .assert_prints("ok\n");
    for (port, is_used) in [(1, true), (2, true), (3, false)] {
        let read = fabric.counters(&format!("host0/mlx5_0:{port}"))["bytes_read"];
        assert_eq!(read > 0, is_used, "port {port}");
    }
}

#[test]
fn the_soft_limit_on_locked_memory_is_raised_and_a_low_hard_one_is_named() {
    let fabric = Fabric::new("host *; adapter mlx5_0 memlock=1; port").allowing("MEMLOCK");
    let running = |limits: &str, program: &str| {
        let job = Job::new("prlimit").args([format!("--memlock={limits}")]);
        let job = fabric.spread(job.args([compile(program)]), 1);
        job.mca("btl", "self,openib")
    };
    let limited = |limits| running(limits, "verbs/exchange.c");
    limited("65536:8388608").assert_prints("ok over openib\n");
    limited("65536").assert_fails(&["is 64 KiB", "needs 3527 KiB", "ulimit -l"]);
    let outcome = limited("1048576").run().success();
    outcome.assert_stderr_has(&["stay on datagrams", "is 1024 KiB"]);
    // This holds the pools, but no piece of a message.
    let job = running("3670016", "p2p/sizes.c").args(["262144"]);
    (job.run().success()).assert_stderr_has(&["copied instead", "is 3584 KiB"]);
}

#[test]
fn on_demand_paging_needs_no_registration_of_messages() {
    let fabric = Fabric::new("host *; adapter mlx5_0 odp=1; port");
    explained(exchange(&fabric).mca("btl_openib_registration", "odp"))
        .assert_stderr_has(&["registration: on-demand paging"]);
    let counters = fabric.counters("host0");
    assert_eq!(
        (
            counters["odp_registrations"],
            counters["relaxed_registrations"]
        ),
        (1, 1)
    );
    assert!(counters["bytes_read"] >= 4 << 20);
}
