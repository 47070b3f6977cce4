//! MPI programs on many hosts, and under other people's launchers.

use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, compile, prefix, run, suites};

#[track_caller]
fn assert_traffic_over(launcher: &mut Command, transport: &str) {
    launcher.env_remove("LD_LIBRARY_PATH");
    let outcome = run(launcher.arg(compile("network/traffic.c"))).quiet_success();
    assert_eq!(outcome.stdout, format!("ok over {transport}\n"));
}

#[test]
fn under_hydra() {
    let Some(mpich) = suites::mpich() else { return };
    let hydra = || Command::new(mpich.join("bin/mpiexec"));
    assert_traffic_over(hydra().args(["-n", "3"]), "sm");
    assert_traffic_over(
        hydra().args(["-genv", "TRUNKLINE_MCA_btl", "self,tcp", "-n", "3"]),
        "tcp",
    );

    let Some(hosts) = Hosts::new(2) else { return };
    let mut across = hosts[0].command(mpich.join("bin/mpiexec"));
    assert_traffic_over(across.args(["-hosts", &hosts.list(), "-n", "4"]), "tcp");
}

#[test]
fn under_pmix() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    for transport in ["sm", "tcp"] {
        let mut mpirun = Command::new(open_mpi.join("bin/mpirun"));
        mpirun.args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]);
        mpirun.args(["--mca", "btl", &format!("self,{transport}")]);
        assert_traffic_over(&mut mpirun, transport);
    }
}

#[test]
fn under_slurm() {
    let Some(hosts) = Hosts::new(2).filter(Hosts::start_slurm) else {
        return;
    };
    assert_traffic_over(hosts.slurm("srun").args(["--mpi=pmi2", "-N2", "-n4"]), "sm");
    assert_traffic_over(
        hosts.slurm("srun").args(["--mpi=pmi2", "-N2", "-n2"]),
        "tcp",
    );

    let mut salloc = hosts.slurm("salloc");
    salloc.args(["-N2", "-n2"]);
    assert_traffic_over(salloc.arg(prefix().join("bin/mpirun")), "tcp");

    let mut unserved = hosts.slurm("srun");
    unserved.args(["--mpi=none", "-n2"]).arg(compile("hello.c"));
    assert_eq!(run(&mut unserved).failure(&["--mpi=pmi2"]).stdout, "");
}

#[test]
fn a_ring_round_sixty_four_hosts() {
    let Some(hosts) = Hosts::new(64) else { return };
    let job = Job::new(compile("hello.c")).on(&hosts[0]).ranks(64);
    let outcome = job.options(["-H", &hosts.list()]).run().quiet_success();
    let mut expected: Vec<_> = (0..64)
        .map(|rank| format!("{rank} of 64 on Trunkline"))
        .collect();
    expected.sort();
    assert_eq!(outcome.sorted_lines(), expected);
}
