//! openib stays within the adapter's limits, which the stand-in enforces, and grows its pools.

use crate::patterns::pattern;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Fabric, Job};

#[test]
fn more_peers_than_queue_pairs_talk_over_datagrams() {
    let Some(hosts) = Hosts::new(4) else { return };
    // Connections between all 32 ranks would take 192 on each host.
    let fabric = Fabric::new("host *; adapter mlx5_0 max_qp=80; port");
    let slots: Vec<_> = hosts
        .iter()
        .map(|host| format!("{}:8", host.name()))
        .collect();
    for arguments in [["pairs", "20", "100"], ["pairs", "2", "100000"]] {
        let job = Job::new(Fabric::compile("verbs/patterns.c"))
            .args(arguments)
            .ranks(32);
        let job = job.on(&hosts[0]).options(["-H", &slots.join(",")]);
        (fabric.carry(job).mca("btl", "self,sm,openib")).assert_prints("ok\n");
    }
    let counters = fabric.counters("host0");
    assert!(
        (33..=80).contains(&counters["peak_queue_pairs"]),
        "{counters:?}"
    );
    assert!(counters["rc_requests"] > 0 && counters["ud_requests"] > 0);
}

#[test]
fn rare_peers_get_no_connection() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    pattern(&fabric, "pairs 3 8").ranks(8).assert_prints("ok\n");
    assert_eq!(fabric.counters("*")["rc_requests"], 0);
}

fn idle_peers_make_room(parameter: &str) {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    pattern(&fabric, "tour")
        .ranks(4)
        .mca(parameter, "1")
        .assert_prints("ok\n");
    // Two queue pairs take datagrams, and the last partner's may be closing.
    assert!(fabric.counters("host0")["peak_queue_pairs"] <= 4);
}

fn with_device(adapter: &str, port: &str) {
    let fabric = Fabric::new(&format!("host *; adapter mlx5_0 {adapter}; port {port}"));
    pattern(&fabric, "ordered 2000").assert_prints("ok\n");
    pattern(&fabric, "pairs 3 700001")
        .ranks(3)
        .assert_prints("ok\n");
}

trunkline_tests::tests! {
    an_idle_connection_is_closed_for_a_busy_peer: idle_peers_make_room("btl_openib_max_connections");
    an_idle_ring_goes_to_a_busy_peer: idle_peers_make_room("btl_openib_max_eager_rdma");
    short_queues: with_device("max_cqe=256 max_srq_wr=40 max_qp_wr=64 resize_cq=0", "");
    queues_too_short_for_a_connection: with_device("max_qp_wr=32", "mtu=256");
    no_inline_data: with_device("max_inline=0 max_sge=1 atomic_cap=none", "");
    little_inline_data: with_device("max_inline=64 rd_atom=1", "link=roce mtu=512");
    no_rdma_reads: with_device("rd_atom=0", "");
    short_regions_and_requests: with_device("max_mr_size=2097152 max_mr=128", "max_msg_sz=65536");
}

#[test]
fn receive_buffers_grow_under_a_flood() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let job = pattern(&fabric, "incast 1000")
        .ranks(9)
        .mca("mpi_async_progress", "0");
    job.mca("btl_openib_receive_buffers", "32")
        .assert_prints("ok\n");
    let [flooded, sender] = ["host0", "host1"].map(|host| fabric.counters(host));
    assert!(flooded["srq_limit_events"] > 0, "{flooded:?}");
    assert!(
        flooded["peak_srq_buffers"] >= sender["peak_srq_buffers"] + 64,
        "{flooded:?}"
    );
}

#[test]
fn datagrams_that_are_lost_repeated_and_reordered_change_nothing() {
    let fabric =
        Fabric::new("noise drop=3 duplicate=5 reorder=5; host *; adapter mlx5_0; port mtu=1024");
    for most in ["0", "1"] {
        let job = pattern(&fabric, "pairs 25 5000").ranks(4);
        job.mca("btl_openib_max_connections", most)
            .assert_prints("ok\n");
    }
    assert!(fabric.counters("*")["dropped_datagrams"] > 0);
}

#[test]
fn a_refused_queue_pair_leaves_the_peer_on_datagrams() {
    let fabric = Fabric::new("host host1; adapter mlx5_0; port; host *; adapter mlx5_0; port");
    fabric.control("fail host1 ibv_create_qp 3 1000");
    let outcome = pattern(&fabric, "pairs 20 100000").run().success();
    outcome.assert_stderr_has(&["cannot make a connection", "btl_openib_max_connections"]);
    assert_eq!(fabric.counters("*")["rc_requests"], 0);
}
