//! The openib transport, on Soft-RoCE in the guest.

use std::path::Path;
use trunkline_tests::{Guest, Job, Outcome, compile, quoted};

const COUNTERS: &str = "cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/sent_pkts";
/// `exchange.c` moves 8 MiB, in packets of at most 4 KiB.
const PACKETS: u64 = 2048;
const MPIRUN: &str = "mpirun -n 2 --mca btl self,openib";

#[test]
fn without_a_device_only_a_missing_route_mentions_it() {
    if Path::new("/sys/class/infiniband").exists() {
        return eprintln!("not tested: this host may have RDMA devices");
    }
    let job = |btl| Job::compiled("verbs/exchange.c").mca("btl", btl).run();
    job("self,sm,openib").quiet_success();
    job("self,openib").failure(&["no route", "there is no RDMA device"]);
}

#[test]
fn soft_roce_carries_jobs() {
    let exchange = quoted(compile("verbs/exchange.c"));
    let guest = Guest::default()
        .step(
            format!("{MPIRUN} {exchange} true; {COUNTERS}"),
            assert_both_ports_sent,
        )
        .step("trunkline-info --check-hosts", assert_both_rails_work)
        .common_steps("openib", "rxe0");
    let guest = with_memory_limits(with_replaced_pages(guest), &exchange);
    let guest = with_mixed_transports(guest).chaos_step(1);
    with_failures(guest, &exchange).run();
}

fn assert_both_ports_sent(outcome: Outcome) {
    let counted = outcome.quiet_success();
    let packets: Vec<u64> = counted
        .stdout
        .lines()
        .skip(1)
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(packets.iter().sum::<u64>() >= PACKETS, "{counted}");
    assert!(
        packets.iter().all(|&sent| sent >= PACKETS / 16),
        "{counted}"
    );
}

/// The check also finds the emulation far slower than its links.
fn assert_both_rails_work(outcome: Outcome) {
    let working = outcome.stdout.matches("the data arrives intact").count();
    assert_eq!(working, 2, "{outcome}");
    outcome.assert_stdout_has(&["link: RoCE v2", "10.77.0.2"]);
}

fn assert_notice(outcome: Outcome, phrase: &str) {
    outcome.assert_stderr_has(&[phrase]);
    outcome.success();
}

fn with_replaced_pages(guest: Guest) -> Guest {
    let (memory, confined) = (compile("verbs/memory.c"), compile("confined.c"));
    let registrations = |outcome: Outcome| {
        let outcome = outcome.quiet_success();
        let words: Vec<_> = outcome.stdout.split_whitespace().collect();
        let ["first", first, "repeated", repeated, "ok"] = words[..] else {
            panic!("{outcome}");
        };
        (
            first.parse::<u32>().unwrap(),
            repeated.parse::<u32>().unwrap(),
        )
    };
    guest
        .step(format!("{MPIRUN} {}", quoted(&memory)), move |outcome| {
            assert!(matches!(registrations(outcome), (1.., 0)));
        })
        // Without userfaultfd nothing may be kept. Root would get one from the guest's device.
        .step(
            format!(
                "rm -f /dev/userfaultfd; {MPIRUN} {} {}",
                quoted(confined),
                quoted(memory)
            ),
            move |outcome| assert!(matches!(registrations(outcome), (1.., 20..))),
        )
}

fn with_memory_limits(guest: Guest, exchange: &str) -> Guest {
    // Root ignores the limit unless it gives up this capability.
    let limited =
        |kib| format!("ulimit -l {kib}; setpriv --bounding-set -ipc_lock {MPIRUN} {exchange}");
    guest
        .step(limited(64), |outcome| {
            outcome.failure(&["is 64 KiB", "needs 7054 KiB", "ulimit -l"])
        })
        // This holds the pools, and next to nothing else.
        .step(limited(7168), |outcome| {
            assert_notice(outcome, "the limit on locked memory is 7168 KiB")
        })
}

fn with_mixed_transports(guest: Guest) -> Guest {
    let routes = quoted(compile("network/routes.c"));
    let ranks = [
        "sm,openib,sctp",
        "sm,openib,tcp",
        "openib,sctp,tcp",
        "sctp,tcp",
    ]
    .map(|btl| format!("-n 1 env TRUNKLINE_MCA_btl=self,{btl} {routes}"));
    guest.step(format!("mpirun {}", ranks.join(" : ")), |outcome| {
        let expected = [
            "0: self sm openib sctp",
            "1: sm self openib tcp",
            "2: openib openib self tcp",
            "3: sctp tcp tcp self",
        ];
        assert_eq!(outcome.quiet_success().sorted_lines(), expected);
    })
}

/// These come last, since they leave the devices broken.
fn with_failures(guest: Guest, exchange: &str) -> Guest {
    let traffic = quoted(compile("network/traffic.c"));
    let across = |btl| {
        let on = |port| format!("-n 1 env TRUNKLINE_MCA_btl_openib_if_include={port} {traffic}");
        format!("mpirun --mca btl {btl} {} : {}", on("rxe0"), on("rxe1:1"))
    };
    // A slow guest could outlast the notice's default.
    let quietly = "export TRUNKLINE_MCA_btl_openib_connect_notice=0";
    // The progress thread would answer for the rank that is late.
    let unserved = "export TRUNKLINE_MCA_mpi_async_progress=0";
    let silence = "ip link set fabric0 nomaster";
    let cut = "'ip link set roce0 down; ip link set roce1 down'";
    guest
        .step_ending(across("self,openib"), "ok over openib")
        .step(
            format!("{unserved}; {MPIRUN} --mca btl_openib_connect_notice 1 {traffic} late 9"),
            |outcome| {
                assert!(outcome.stdout.ends_with("ok over openib\n"), "{outcome}");
                assert_notice(outcome, "The path works, so that process is outside MPI")
            },
        )
        .step_ending(
            format!("{quietly}; {silence}; {}", across("self,openib,tcp")),
            "ok over tcp",
        )
        .step(format!("{MPIRUN},tcp {exchange} {cut}"), |outcome| {
            assert_eq!(outcome.stdout, "ok over tcp\n", "{outcome}");
            assert_notice(outcome, "lost its link")
        })
}
