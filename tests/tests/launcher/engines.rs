//! Ranks under other people's launchers, and our launcher under Slurm.

use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{prefix, run, suites};

use crate::RANK;

/// `launcher` returns a command that starts three ranks on this host.
fn assert_serves(launcher: impl Fn() -> Command) {
    let rank = |words: &[&str]| run(launcher().arg(RANK).args(words));
    let places = rank(&["place"]).success();
    for (index, line) in places.sorted_lines().into_iter().enumerate() {
        assert!(
            line.starts_with(&format!("{index}/3 ")) && line.ends_with("with 3"),
            "{places}"
        );
    }
    let identities = rank(&["identity"]).success();
    assert_eq!(identities.sorted_lines(), [identities.sorted_lines()[0]; 3]);
    assert_eq!(
        rank(&["run", RANK, "appnum"]).success().sorted_lines(),
        ["0 0"; 3]
    );
    assert_eq!(rank(&["abort", "42"]).status.code(), Some(42));
}

#[test]
fn hydra() {
    let Some(mpich) = suites::mpich() else { return };
    assert_serves(|| {
        let mut hydra = Command::new(mpich.join("bin/mpiexec"));
        hydra.args(["-n", "3"]);
        hydra
    });
}

#[test]
fn pmix() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    let launcher = || {
        let mut mpirun = Command::new(open_mpi.join("bin/mpirun"));
        mpirun.args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]);
        mpirun
    };
    assert_serves(launcher);
    run(launcher()
        .env("TRUNKLINE_LIBPMIX", "/no/libpmix.so")
        .arg(RANK))
    .failure(&["install libpmix"]);
}

#[test]
fn slurm() {
    let Some(hosts) = Hosts::new(3).filter(Hosts::start_slurm) else {
        return;
    };
    let srun = |mpi: &str| run(hosts.slurm("srun").args([mpi, "-N2", "-n3", RANK, "place"]));
    assert_eq!(
        srun("--mpi=pmi2").success().sorted_lines(),
        [
            "0/3 on host0 with 2",
            "1/3 on host0 with 2",
            "2/3 on host1 with 1"
        ]
    );
    let refused = srun("--mpi=none").failure(&["cannot join the job", "--mpi=pmi2"]);
    assert_eq!(refused.stdout, "");

    let mut salloc = hosts.slurm("salloc");
    salloc.args(["-N3", "-n4"]).arg(prefix().join("bin/mpirun"));
    let outcome = run(salloc.args(["--mca", "plm_rsh_agent", "false", RANK, "place"]));
    assert_eq!(
        outcome.quiet_success().sorted_lines(),
        [
            "0/4 on host0 with 2",
            "1/4 on host0 with 2",
            "2/4 on host1 with 1",
            "3/4 on host2 with 1"
        ]
    );
}
