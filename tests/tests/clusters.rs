//! MPI programs on many hosts, and under other people's launchers.

use std::fs;
use std::process::Command;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{DEADLINE, Job, Running, Signal, compile, prefix, run, suites, wait_until};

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
fn a_rank_may_finish_later_than_slurms_pmix_waits() {
    let Some(hosts) = Hosts::new(3).filter(Hosts::start_slurm) else {
        return;
    };
    // Without tcp, the hosts have no route to each other.
    for (transports, seconds) in [("self,sm,tcp", "5"), ("self,sm", "0")] {
        let mut srun = hosts.slurm("srun");
        // Slurm 22.05 enforces the limit only on this kind of fence.
        srun.env("SLURM_PMIX_FENCE", "ring")
            .env("SLURM_PMIX_TIMEOUT", "3")
            .env("TRUNKLINE_MCA_btl", transports);
        srun.args(["--mpi=pmix", "-N3", "-n5"]);
        let outcome = run(srun.arg(compile("network/late.c")).arg(seconds));
        outcome.quiet_success().assert_lines(&["ok"; 5]);
    }
}

#[test]
fn ranks_end_when_their_pmix_server_dies() {
    let Some(hosts) = Hosts::new(1).filter(Hosts::start_slurm) else {
        return;
    };
    // Their output must not pass through the server.
    let (late, log) = (compile("network/late.c"), hosts.file("log"));
    let mut srun = hosts.slurm("srun");
    srun.args(["--mpi=pmix", "-n2", "sh", "-c", r#"exec "$0" >>"$1" 2>&1"#]);
    let _srun = Running::start(srun.arg(&late).arg(&log), b"", DEADLINE);
    let read = || fs::read_to_string(&log).unwrap_or_default();
    let both_say = |phrase| wait_until(DEADLINE, || read().matches(phrase).count() == 2);
    assert!(both_say("is the parent"), "{}", read());
    let server = read().split(' ').next().unwrap().parse().unwrap();
    kill(Pid::from_raw(server), Signal::SIGKILL).unwrap();
    assert!(both_say("the launcher has gone away"), "{}", read());
}

#[test]
fn five_hundred_and_twelve_ranks_on_one_host() {
    let job = Job::compiled("network/large_job.c").ranks(512);
    job.deadline(4 * DEADLINE).assert_prints("ok\n");
}

#[test]
fn sixty_four_hosts_with_two_ranks_each() {
    let Some(hosts) = Hosts::new(64) else { return };
    let job = Job::compiled("network/large_job.c")
        .across(&hosts)
        .ranks(128);
    let job = job.options(["-ppn", "2"]).mca("routed_radix", "8");
    // So that the ranks fetch their addresses as those of a much larger job do.
    let job = job.mca("routed_broadcast_limit", "0");
    job.deadline(4 * DEADLINE).assert_prints("ok\n");
}
