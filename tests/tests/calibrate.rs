//! `trunkline-info --calibrate`: its file is accepted, takes effect, and harms no other.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use trunkline_tests::hosts::two_rails;
use trunkline_tests::{Job, Outcome, Plugin, run_within, scratch, tool};

const FILE: &str = "trunkline-calibration.toml";

fn calibration(folder: &Path, arguments: &[&str]) -> Command {
    let mut info = tool("trunkline-info");
    info.current_dir(folder).arg("--calibrate").args(arguments);
    info
}

/// It runs a dozen jobs or more.
#[track_caller]
fn finish(calibration: &mut Command) -> Outcome {
    run_within(calibration, Duration::from_secs(300))
}

fn figures(folder: &Path) -> BTreeMap<String, u64> {
    let text = fs::read_to_string(folder.join(FILE)).unwrap();
    let settings = text.lines().filter_map(|line| line.split_once(" = "));
    settings
        .map(|(name, value)| (name.to_owned(), value.parse().unwrap()))
        .collect()
}

/// A job that reads the file, and fails if anything in it is unknown.
fn tuned(folder: &Path) -> Job {
    let job = Job::compiled("hello.c").current_dir(folder);
    job.options(["--tune", FILE]).mca("mca_base_strict", "1")
}

#[track_caller]
fn assert_explains(job: Job, phrases: &[&str]) {
    let outcome = job.options(["--explain"]).run().success();
    for phrase in phrases {
        let text = [&*outcome.stdout, &outcome.stderr].concat();
        assert!(text.contains(phrase), "expected {phrase:?}\n{outcome}");
    }
}

/// How `--explain` begins to describe a module with the figures in the file.
fn described(figures: &BTreeMap<String, u64>, label: &str) -> String {
    let figure = |figure| match label.split_once(':') {
        Some((component, module)) => figures[&format!("btl_{component}_{figure}_{module}")],
        None => figures[&format!("btl_{label}_{figure}")],
    };
    let (latency, bandwidth) = (figure("latency"), figure("bandwidth"));
    format!("{label} (latency {latency} us, bandwidth {bandwidth} Mbit/s")
}

#[test]
fn jobs_on_this_host_are_ranked_by_the_measured_figures() {
    let folder = scratch();
    let folder = folder.path();
    let outcome = finish(&mut calibration(folder, &[])).quiet_success();
    assert!(outcome.stdout.contains(&format!("mpirun --tune {FILE}")));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);

    let figures = figures(folder);
    for crossover in ["sm_eager_limit", "sm_rdma_threshold", "tcp_eager_limit_lo"] {
        assert!(figures[&format!("btl_{crossover}")] >= 4096, "{figures:?}");
    }
    tuned(folder).run().quiet_success();
    let [sm, tcp] = ["sm", "tcp:lo"].map(|label| described(&figures, label));
    assert_explains(tuned(folder), &[&sm, &tcp]);
    let overridden = tuned(folder).mca("btl_tcp_latency", "77777");
    assert_explains(overridden, &["tcp:lo (latency 77777 us"]);
}

#[test]
fn a_faster_transport_displaces_one_of_higher_exclusivity() {
    let (folder, plugin) = (scratch(), Plugin::faulty());
    let job = || {
        let job = tuned(folder.path()).mca("btl", "self,tcp,pipe");
        job.mca("mca_base_component_path", plugin.path())
    };
    fs::write(folder.path().join(FILE), "").unwrap();
    assert_explains(job(), &["chosen    pipe", "standby   tcp:lo"]);
    finish(&mut beside_tcp(folder.path(), &plugin, "dawdles")).quiet_success();
    assert_explains(job(), &["chosen    tcp:lo", "standby   pipe"]);
}

#[test]
fn a_broken_transport_is_reported_and_the_rest_are_measured() {
    let (folder, plugin) = (scratch(), Plugin::faulty());
    let outcome = finish(&mut beside_tcp(folder.path(), &plugin, "corrupts")).success();
    outcome.assert_stdout_has(&["pipe . cannot be measured", "arrived damaged"]);
    let figures = figures(folder.path());
    assert!(figures.contains_key("btl_tcp_bandwidth_lo"), "{figures:?}");
    assert!(!figures.contains_key("btl_pipe_bandwidth"), "{figures:?}");
}

fn beside_tcp(folder: &Path, plugin: &Plugin, fault: &str) -> Command {
    let mut info = calibration(folder, &["--mca", "btl", "self,tcp,pipe"]);
    info.args(["--mca", "mca_base_component_path"]);
    info.arg(plugin.path()).env("FAULT", fault);
    info
}

#[test]
fn only_an_unedited_calibration_is_replaced() {
    let folder = scratch();
    let file = folder.path().join("my.conf");
    let calibrate = |btl, output| {
        let arguments = ["--mca", "btl", btl, "--output", output];
        finish(&mut calibration(folder.path(), &arguments))
    };
    calibrate("self,tcp", "my.conf").quiet_success();
    let first = fs::read_to_string(&file).unwrap();
    assert!(first.contains("btl_tcp") && !first.contains("btl_sm"));
    // It gets as far as measuring, so it would replace this file.
    calibrate("self", "my.conf").failure(&["no transport could be measured"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), first);

    for own in [first + "btl = self,tcp\n", "# mine\n".to_owned()] {
        fs::write(&file, &own).unwrap();
        calibrate("self,sm", "my.conf").failure(&["my.conf", "--output"]);
        assert_eq!(fs::read_to_string(&file).unwrap(), own);
    }
    let outcome = calibrate("self,sm", "absent/my.conf").failure(&["cannot write", "absent"]);
    assert_eq!(outcome.stdout, "");
}

/// The interfaces all report the same speed, and the fast rail's two ends have different names.
#[test]
fn rails_between_hosts_are_told_apart() {
    let Some(hosts) = two_rails() else {
        return;
    };
    hosts.add_network("eth2", |index| format!("10.79.0.{}/24", index + 1));
    hosts.cut(1, "eth2");
    for host in hosts.iter() {
        host.sh(
            "tc qdisc add dev eth0 root tbf rate 8mbit burst 4k latency 200ms
                 tc qdisc add dev eth1 root tbf rate 800mbit burst 256k latency 50ms",
        );
    }
    hosts[1].sh("ip link set eth1 down; ip link set eth1 name fast.1; ip link set fast.1 up");
    let folder = scratch();
    let mut info = calibration(folder.path(), &["-H", &hosts.list()]);
    info.args(["--mca", "btl", "self,tcp"]);
    info.args(["--mca", "btl_tcp_connect_timeout", "2"]);
    hosts[0].enter(&mut info);
    let outcome = finish(&mut info).success();
    outcome.assert_stdout_has(&["tcp:eth2 . cannot be measured"]);

    let figures = figures(folder.path());
    let bandwidth = |interface| figures[&format!("btl_tcp_bandwidth_{interface}")];
    assert!(bandwidth("eth1") > 2 * bandwidth("eth0"), "{outcome}");
    assert_eq!(bandwidth("eth1"), bandwidth("fast_1"));
    let job = || tuned(folder.path()).across(&hosts);
    job().run().quiet_success();
    let chosen = |label| format!("chosen    {}", described(&figures, label));
    let expected = [
        &*chosen("tcp:eth0"),
        &chosen("tcp:eth1"),
        "standby   tcp:eth2",
    ];
    assert_explains(job(), &expected);
}
