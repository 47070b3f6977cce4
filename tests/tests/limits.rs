//! Under small limits a job works, or says which limit is too small and what it needs.

use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, Outcome, compile, prefix, run};

/// Three ranks of mixed traffic, each under a limit as `prlimit` takes it.
fn limited(limit: &str) -> Job {
    let job = Job::new("prlimit").ranks(3).args([limit]);
    job.args([compile("chaos/chaos.c")]).args(["1", "8"])
}

/// `mpirun` itself under a limit, which its ranks inherit.
fn limited_mpirun(limit: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.env_clear().arg(limit).arg("--core=0");
    command.arg(prefix().join("bin/mpirun")).args(["-n", "2"]);
    command
}

/// Returns whether it worked.
#[track_caller]
fn works_or_says(outcome: Outcome, phrases: &[&str]) -> bool {
    let worked = outcome.status.success();
    if !worked {
        outcome.failure(phrases);
    }
    worked
}

#[test]
fn a_tiny_dev_shm_and_tmp_do_not_matter() {
    let Some(hosts) = Hosts::new(1) else { return };
    hosts[0].sh("mount -o remount,size=4k /dev/shm; echo full > /dev/shm/file");
    let job = limited("--core=0").on(&hosts[0]).mca("btl", "self,sm");
    let outcome = job.env("TMPDIR", "/dev/shm").run().quiet_success();
    assert!(outcome.stdout.ends_with("ok\n"), "{outcome}");
}

fn with_any_number_of_descriptors(transports: &str) {
    let attempt = |limit: u32| {
        let job = limited(&format!("--nofile={limit}")).mca("btl", transports);
        works_or_says(job.run(), &[&format!(" {limit} "), "needs", "ulimit -n"])
    };
    let enough = (4..40).find(|&limit| attempt(limit));
    assert!(enough.is_some_and(|limit| limit > 4), "{enough:?}");
}

#[test]
fn too_few_descriptors_for_sm() {
    with_any_number_of_descriptors("self,sm");
}

#[test]
fn too_few_descriptors_for_sm_beside_tcp() {
    with_any_number_of_descriptors("self,sm,tcp");
}

#[test]
fn too_few_descriptors_for_the_launcher() {
    for limit in [4, 6, 19, 20, 27] {
        let mut mpirun = limited_mpirun(&format!("--nofile={limit}"));
        let limit = format!("the limit is {limit};");
        run(mpirun.arg("/bin/true")).failure(&["need", "open files", &limit]);
    }
    run(limited_mpirun("--nofile=28").arg(compile("hello.c"))).quiet_success();
}

#[test]
fn too_little_address_space_for_shared_memory() {
    let attempt = |mebibytes: u64| {
        let mut mpirun = limited_mpirun(&format!("--as={}", mebibytes << 20));
        run(mpirun
            .args(["--mca", "btl", "self,sm"])
            .arg(compile("hello.c")))
    };
    let sizes: Vec<u64> = (0..512).collect();
    let enough = sizes.partition_point(|&size| !attempt(size).status.success()) as u64;
    // A rank's own shared memory fits, but not its peer's.
    let limit = format!("the limit is {}", (enough - 3) << 20);
    attempt(enough - 3).failure(&["more bytes of address space", &limit, "ulimit -v"]);
}

#[test]
fn too_little_memory_for_the_program() {
    for (kind, need) in [
        ("window", "2000000000 bytes"),
        ("memory", "2000000000 bytes"),
        ("heap", "SIGSEGV"),
    ] {
        let mut mpirun = limited_mpirun("--as=1024000000");
        mpirun.arg(compile("greedy.c")).args([kind, "2000000000"]);
        run(&mut mpirun).failure(&[need, "ulimit -v is 1000000 KiB"]);
    }
}

#[test]
fn a_window_larger_than_the_host_is_refused_at_once() {
    // In mode 1 the kernel promises any amount of memory.
    if std::fs::read("/proc/sys/vm/overcommit_memory").unwrap() != b"1\n" {
        let size = (16u64 << 40).to_string();
        let job = Job::new(compile("greedy.c")).args(["window", &size]);
        job.run().failure(&[&size, "MPI_ERR_NO_MEM"]);
    }
}
