//! `trunkline-info --check-hosts`, on stand-in fabrics with planted faults.

use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{DEADLINE, Fabric, Outcome, prefix, run, run_within, tool};

/// These depend on the machine that runs the test, unless it plants them.
const INCIDENTAL: [&str; 3] = [
    "sends only",
    "may lock only",
    "registers each large message",
];

/// Runs `command`, which ends with `--check-hosts` and its value.
fn check(fabric: &Fabric, command: &mut Command) -> Outcome {
    let variables = fabric.variables().map(|(name, _)| name).join(";");
    command.args(["--mca", "mca_base_env_list", &variables]);
    run_within(fabric.enter(command), 2 * DEADLINE)
}

/// Checks two hosts that `description` describes, and expects one problem for each of `expected`.
#[track_caller]
fn assert_finds(description: &str, expected: &[&str]) -> Option<Outcome> {
    let hosts = Hosts::new(2)?;
    let mut info = hosts[0].command(prefix().join("bin/trunkline-info"));
    info.args(["--check-hosts", &hosts.list()]);
    let outcome = check(&Fabric::new(description), &mut info);
    assert_problems(&outcome, expected);
    Some(outcome)
}

#[track_caller]
fn assert_problems(outcome: &Outcome, expected: &[&str]) {
    let lines = outcome.stdout.lines();
    let mut problems: Vec<_> = lines.filter(|line| line.starts_with("Problem: ")).collect();
    let remedies = outcome.stdout.matches("\n  Remedy: ").count();
    assert_eq!(remedies, problems.len(), "{outcome}");
    assert_eq!(outcome.status.success(), problems.is_empty(), "{outcome}");
    for phrase in expected {
        let place = problems.iter().position(|line| line.contains(phrase));
        problems.remove(place.unwrap_or_else(|| panic!("expected {phrase:?}\n{outcome}")));
    }
    problems.retain(|line| !INCIDENTAL.iter().any(|phrase| line.contains(phrase)));
    assert_eq!(problems, [""; 0], "{outcome}");
}

#[test]
fn healthy_hosts_show_their_ports_and_rails() {
    let description = "host *
        adapter mlx5_0 numa_node=1; port speed=SDR width=1 pkeys=0x7fff,0x8012; port state=down
        adapter mlx5_1; port link=roce speed=SDR width=1 global_tclass=96";
    let Some(outcome) = assert_finds(description, &[]) else {
        return;
    };
    outcome.assert_stdout_has(&[
        "host1, with",
        "partition key: 0x8012",
        "traffic class: 96",
        "NUMA node 1",
        "131072 queue pairs",
        "locked memory: ",
        "registration: ",
        "unusable: mlx5_0:2 is not active",
        "mlx5_0:1 on host0 to mlx5_0:1 on host1: the data arrives intact",
        "mlx5_1:1 on host0 to mlx5_1:1 on host1: the data arrives intact",
        " of 2 Gbit/s",
    ]);
}

#[test]
fn ports_that_cannot_pair_are_told_why() {
    for (first, second, cause) in [
        ("pkeys=0x8001", "pkeys=0x8002", "0x8001 and 0x8002"),
        ("pkeys=0x7fff", "pkeys=0x7fff", "limited members"),
        ("subnet=1", "subnet=2", "the subnets differ"),
        ("link=ib", "link=roce", "the link layers differ"),
        ("link=ib", "state=init", "host1 has no usable port"),
    ] {
        let host = |name, port| format!("host {name}; adapter mlx5_0; port {port}\n");
        assert_finds(&(host("host0", first) + &host("host1", second)), &[cause]);
    }
}

#[test]
fn a_silent_rail_is_named_and_the_others_are_measured() {
    let description = "
        host host0; adapter mlx5_0; port; port subnet=1; port subnet=2
        host host1; adapter mlx5_0; port cut=1; port subnet=1; port subnet=2 state=down";
    let expected = [
        "mlx5_0:1 on host0 cannot exchange data with mlx5_0:1 on host1",
        "mlx5_0:3 on host0 is usable, but on host1, mlx5_0:3 is not active",
    ];
    if let Some(outcome) = assert_finds(description, &expected) {
        outcome.assert_stdout_has(&[
            "the path is dead",
            "mlx5_0:2 on host1: the data arrives intact",
        ]);
    }
}

#[test]
fn degraded_links_and_adapters_are_named() {
    let description = "
        host host0; adapter mlx5_0; port; adapter mlx5_1; port subnet=1 throttle=800
        host host1; adapter mlx5_0; port width=1; adapter mlx5_1 max_qp=32; port subnet=1 mtu=2048";
    let expected = [
        "mlx5_0:1 on host1 runs at 50 Gbit/s (1X HDR), but its partner mlx5_0:1 on host0",
        "mlx5_0:1 on host1 runs at 50 Gbit/s (1X HDR), but its sibling mlx5_1:1 on host1",
        "mlx5_1:1 on host0 has an MTU of 4096, but mlx5_1:1 on host1 of 2048",
        "mlx5_1:1 on host1 has 32 queue pairs",
        "mlx5_1:1 on host0 sends only 0.",
    ];
    assert_finds(description, &expected);
}

#[test]
fn one_host_named_twice_with_little_locked_memory_and_no_cache() {
    // Root ignores the limit unless it gives up this capability.
    let script = r#"ulimit -l 7168
        [ "$(id -u)" != 0 ] || set -- setpriv --bounding-set -ipc_lock "$@"
        exec "$@""#;
    let mut limited = Command::new("sh");
    limited.args(["-ec", script, "sh"]);
    limited.arg(prefix().join("bin/trunkline-info"));
    limited.args(["--mca", "btl_openib_registration", "pipeline"]);
    limited.args(["--check-hosts", "localhost,localhost"]);
    let outcome = check(&Fabric::new(Fabric::INFINIBAND), &mut limited);
    assert_problems(&outcome, &["may lock only 7168 KiB", "afresh: no cache"]);
    outcome.assert_stdout_has(&["the data arrives intact"]);
}

#[test]
fn a_slurm_allocation_supplies_the_hosts() {
    let Some(hosts) = Hosts::new(2).filter(Hosts::start_slurm) else {
        return;
    };
    for names in [None, Some("host0,host1")] {
        let mut salloc = hosts.slurm("salloc");
        salloc.args(["-N2", "-n4"]);
        salloc.arg(prefix().join("bin/trunkline-info"));
        let fabric = Fabric::new(Fabric::ROCE);
        let outcome = check(&fabric, salloc.arg("--check-hosts").args(names));
        assert_problems(&outcome, &[]);
        outcome.assert_stdout_has(&["on host0 to mlx5_0:1 on host1: the data arrives intact"]);
    }
}

#[test]
fn wrong_requests_and_hosts_without_adapters_get_an_error() {
    let info = |arguments: &[&str]| {
        let mut info = tool("trunkline-info");
        run(info.env("SYSFS_PATH", "/nonexistent").args(arguments))
    };
    info(&["--check-hosts", "a,b,c"]).failure(&["3 hosts; name two"]);
    info(&["--check-hosts", "--json"]).failure(&["cannot be used with"]);
    assert_problems(&info(&["--check-hosts"]), &["there is no RDMA device"]);
}
