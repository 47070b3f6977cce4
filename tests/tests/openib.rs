//! The openib transport, on Soft-RoCE in the guest.

use std::path::Path;
use trunkline_tests::{Guest, Job, compile, quoted};

const COUNTERS: &str = "cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/sent_pkts";
/// `exchange.c` moves 32 MiB, in packets of at most 4 KiB.
const PACKETS: u64 = 8192;
const POINT_TO_POINT: [&str; 3] = ["sizes", "matching", "modes"];

#[test]
fn without_a_device_only_a_missing_route_mentions_it() {
    if Path::new("/sys/class/infiniband").exists() {
        return eprintln!("not tested: this host may have RDMA devices");
    }
    let job = |btl| Job::new(compile("verbs/exchange.c")).mca("btl", btl).run();
    job("self,sm,openib").quiet_success();
    job("self,openib").failure(&["no route", "there is no RDMA device"]);
}

#[test]
fn soft_roce_carries_jobs() {
    let exchange = quoted(compile("verbs/exchange.c"));
    let mpirun = "mpirun -n 2 --mca btl self,openib";
    // Root ignores the limit unless it gives up this capability.
    let limited = |kib| format!("ulimit -l {kib}; setpriv --bounding-set -ipc_lock {mpirun}");
    let on = |device| format!("-n 1 env TRUNKLINE_MCA_btl_openib_if_include={device} {exchange}");
    let mut guest = Guest::default()
        .step(
            "both ports",
            format!("{mpirun} {exchange} true; {COUNTERS}"),
        )
        .step(
            "across",
            format!(
                "mpirun --mca btl self,openib {} : {}",
                on("rxe0"),
                on("rxe1:1")
            ),
        )
        .step("tiny limit", format!("{} {exchange}", limited(64)))
        .step("low limit", format!("{} {exchange}", limited(7168)));
    for name in POINT_TO_POINT {
        guest = guest.step(
            name,
            format!("{mpirun} {}", quoted(compile(format!("p2p/{name}.c")))),
        );
    }
    let cut = "'ip link set roce0 down; ip link set roce1 down'";
    guest = guest.step("failover", format!("{mpirun},tcp {exchange} {cut}"));
    let Some(mut steps) = guest.run() else { return };

    let counted = steps.take("both ports").quiet_success();
    let packets: Vec<u64> = counted
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(packets.iter().sum::<u64>() >= PACKETS, "{counted}");
    assert!(
        packets.iter().all(|&sent| sent >= PACKETS / 16),
        "{counted}"
    );
    for name in POINT_TO_POINT.into_iter().chain(["across"]) {
        steps.take(name).quiet_success();
    }
    steps
        .take("tiny limit")
        .failure(&["is 64 KiB", "needs 6208 KiB", "ulimit -l"]);
    let copied = steps.take("low limit").success();
    assert!(copied.stderr.contains("copied instead"), "{copied}");
    let moved = steps.take("failover").success();
    assert!(moved.stderr.contains("openib"), "{moved}");
}
