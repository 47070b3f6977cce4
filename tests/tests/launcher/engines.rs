//! Ranks under other people's launchers, and our launcher under Slurm.

use std::fs;
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use trunkline_tests::hosts::{Host, Hosts};
use trunkline_tests::{DEADLINE, Running, Signal, await_text, prefix, run, suites, wait_until};

use crate::{RANK, SOON};

/// `launcher` returns a command that starts ranks on this host, and takes their number as `-n`.
fn assert_serves(launcher: impl Fn() -> Command) {
    let rank = |words: &[&str]| run(launcher().args(["-n", "3", RANK]).args(words));
    let places = rank(&["place"]).success();
    for (index, line) in places.sorted_lines().into_iter().enumerate() {
        assert!(
            line.starts_with(&format!("{index}/3 ")) && line.ends_with("with 3"),
            "{places}"
        );
    }
    let identities = rank(&["identity"]).success();
    assert_eq!(identities.sorted_lines(), [identities.sorted_lines()[0]; 3]);
    rank(&["run", RANK, "appnum"])
        .success()
        .assert_lines(&["0 0"; 3]);
    assert_eq!(rank(&["abort", "42"]).status.code(), Some(42));
}

/// `launcher` returns a command that starts ranks on one host, with their numbers in `variable`.
fn assert_masks_add_up(launcher: impl Fn() -> Command, variable: &str) {
    let mask = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus: Vec<_> = (0..CpuSet::count())
        .filter(|&cpu| mask.is_set(cpu) == Ok(true))
        .collect();
    // Each rank's own mask looks the same in both cases.
    for second in [cpus[0], cpus[cpus.len() - 1]] {
        let script = format!(
            "exec taskset -c $((${variable} ? {second} : {})) {RANK} oversubscribed",
            cpus[0]
        );
        let outcome = run(launcher().args(["-n", "2", "sh", "-c", &script])).success();
        assert_eq!(outcome.stdout, format!("{}\n", second == cpus[0]).repeat(2));
    }
}

#[test]
fn hydra() {
    let Some(mpich) = suites::mpich() else { return };
    let hydra = || Command::new(mpich.join("bin/mpiexec"));
    assert_serves(hydra);
    assert_masks_add_up(hydra, "PMI_RANK");
}

#[test]
fn pmix() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    let launcher = || {
        let mut mpirun = Command::new(open_mpi.join("bin/mpirun"));
        mpirun.args(["--allow-run-as-root", "--oversubscribe"]);
        mpirun
    };
    assert_serves(launcher);
    run(launcher()
        .env("TRUNKLINE_LIBPMIX", "/no/libpmix.so")
        .args(["-n", "3", RANK]))
    .failure(&["install libpmix"]);
}

#[test]
fn slurm() {
    let Some(hosts) = Hosts::new(3).filter(Hosts::start_slurm) else {
        return;
    };
    let srun = |mpi: &str| run(hosts.slurm("srun").args([mpi, "-N2", "-n3", RANK, "place"]));
    srun("--mpi=pmi2").success().assert_lines(&[
        "0/3 on host0 with 2",
        "1/3 on host0 with 2",
        "2/3 on host1 with 1",
    ]);
    for (mpi, variable) in [("--mpi=pmi2", "PMI_RANK"), ("--mpi=pmix", "PMIX_RANK")] {
        let on_one_host = || {
            let mut srun = hosts.slurm("srun");
            srun.args([mpi, "-N1"]);
            srun
        };
        assert_masks_add_up(on_one_host, variable);
    }
    let refused = srun("--mpi=none").failure(&["cannot join the job", "--mpi=pmi2"]);
    assert_eq!(refused.stdout, "");

    let mut salloc = hosts.slurm("salloc");
    salloc.args(["-N3", "-n4"]).arg(prefix().join("bin/mpirun"));
    let outcome = run(salloc.args(["--mca", "plm_rsh_agent", "false", RANK, "place"]));
    outcome.quiet_success().assert_lines(&[
        "0/4 on host0 with 2",
        "1/4 on host0 with 2",
        "2/4 on host1 with 1",
        "3/4 on host2 with 1",
    ]);
}

#[test]
fn the_daemons_of_one_srun_form_a_tree() {
    let Some(hosts) = Hosts::new(7).filter(Hosts::start_slurm) else {
        return;
    };
    let mpirun = |radix| {
        let mut salloc = hosts.slurm("salloc");
        salloc.args(["-N7", "-n7"]).arg(prefix().join("bin/mpirun"));
        salloc.args(["--mca", "routed_radix", radix]);
        salloc
    };
    // The hosts with which the launcher on a host has a connection.
    let linked = |index: usize| {
        let sockets = hosts[index].sh("ss -Htnp state established").stdout;
        let ours = sockets.lines().filter(|line| line.contains("\"mpirun\""));
        let peers = ours.map(|line| line.split_whitespace().nth(3).unwrap());
        let is_on = |peer: &str, host: usize| {
            peer.contains(&format!("10.77.0.{}:", host + 1))
                || peer.contains(&format!("10.77.0.{}]", host + 1))
        };
        Vec::from_iter((0..7).filter(|&host| peers.clone().any(|peer| is_on(peer, host))))
    };
    let script = format!("echo step $SLURM_STEP_ID; exec {RANK} wait");
    let mut job = Running::start(mpirun("2").args(["sh", "-c", &script]), b"", DEADLINE);
    (0..7).for_each(|rank| drop(job.wait_for_line(&format!("rank {rank} is"))));
    assert_eq!(job.stdout().matches("step 0\n").count(), 6);
    let tree: [&[usize]; 7] = [&[1, 4], &[0, 2, 3], &[1], &[1], &[0, 5, 6], &[4], &[4]];
    assert_eq!(Vec::from_iter((0..7).map(linked)), tree);

    assert!(hosts[4].signal("--daemon", Signal::SIGKILL) > 0);
    job.wait()
        .failure(&["lost rank 4: the daemon on host host4 died"]);
    let is_clean =
        |host: &Host| host.processes(RANK).is_empty() && host.processes("--daemon").is_empty();
    assert!(wait_until(SOON, || hosts.iter().all(is_clean)));

    run(mpirun("1").args([RANK, "all-modex-entries"])).quiet_success();
}

/// Runs `script` as a batch job, with `mpirun` as `$MPIRUN`, and returns the sorted lines of its log.
fn batch(hosts: &Hosts, options: &[&str], script: &str) -> Vec<String> {
    let (file, log) = (hosts.file("batch"), hosts.file("log"));
    fs::write(&file, format!("#!/bin/sh\n{script}\necho status $?\n")).unwrap();
    let _ = fs::remove_file(&log);
    let mut sbatch = hosts.slurm("sbatch");
    sbatch.env("MPIRUN", prefix().join("bin/mpirun"));
    run(sbatch.arg("--output").arg(&log).args(options).arg(file)).success();
    let read = || fs::read_to_string(&log).unwrap_or_default();
    await_text(DEADLINE, read, "status");
    let mut lines: Vec<_> = read().lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

#[test]
fn daemons_get_all_that_a_batch_job_has_on_their_hosts() {
    let Some(hosts) = Hosts::new(2).filter(Hosts::start_slurm) else {
        return;
    };
    // Some releases of `srun` read this in place of the variable that `sbatch` sets.
    let script = r#"export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
        "$MPIRUN" sh -c 'echo $SLURMD_NODENAME has $SLURM_CPUS_ON_NODE, $SRUN_CPUS_PER_TASK each of $SLURM_NTASKS'"#;
    let others = "export SLURM_EXACT=1 SLURM_GPUS_PER_TASK=1 SLURM_MEM_PER_GPU=1 \
                  SLURM_STDOUTMODE=/dev/null SLURM_DISTRIBUTION=arbitrary";
    let line = |host| format!("{host} has 2, 1 each of 4");
    let expected = [
        line("host0"),
        line("host0"),
        line("host1"),
        line("host1"),
        "status 0".into(),
    ];
    for script in [script, &format!("{others}\n{script}")] {
        assert_eq!(batch(&hosts, &["-N2", "-n4", "-c1"], script), expected);
    }
}

#[test]
fn a_heterogeneous_job_has_the_hosts_of_all_its_components() {
    let Some(hosts) = Hosts::new(3).filter(Hosts::start_slurm) else {
        return;
    };
    let components = ["-whost1", "-n1", "-c2", ":", "-whost[0,2]", "-N2", "-n3"];
    let places = [
        "0/4 on host1 with 1",
        "1/4 on host0 with 2",
        "2/4 on host0 with 2",
        "3/4 on host2 with 1",
    ];
    let log = batch(&hosts, &components, &format!(r#""$MPIRUN" {RANK} place"#));
    assert_eq!(log, [&places[..], &["status 0"]].concat());

    let mut salloc = hosts.slurm("salloc");
    salloc.args(components).arg(prefix().join("bin/mpirun"));
    let outcome = run(salloc.args([RANK, "place"]));
    assert_eq!(outcome.success().sorted_lines(), places);
}
