//! Under small limits a job works, or says which limit is too small and what it needs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, Outcome, compile, prefix, run, scratch, wait_until};

/// Three ranks of mixed traffic, each under a limit as `prlimit` takes it.
fn limited(limit: &str) -> Job {
    let job = Job::new("prlimit").ranks(3).args([limit]);
    job.args([compile("chaos/chaos.c")]).args(["1", "8", "0"])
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

trunkline_tests::tests! {
    too_few_descriptors_for_sm: with_any_number_of_descriptors("self,sm");
    too_few_descriptors_for_sm_beside_tcp: with_any_number_of_descriptors("self,sm,tcp");
}

#[test]
fn too_few_descriptors_to_publish_a_name() {
    let attempt = |limit: u32| {
        let job = Job::new("prlimit").ranks(1).mca("btl", "self,tcp");
        let job = job.args([format!("--nofile={limit}")]);
        works_or_says(
            job.args([compile("joining/publish.c")]).run(),
            &["ulimit -n"],
        )
    };
    let enough = (8..40).find(|&limit| attempt(limit));
    assert!(enough.is_some_and(|limit| limit > 8), "{enough:?}");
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
    if fs::read("/proc/sys/vm/overcommit_memory").unwrap() != b"1\n" {
        let size = (16u64 << 40).to_string();
        let job = Job::compiled("greedy.c").args(["window", &size]);
        job.assert_fails(&[&size, "MPI_ERR_NO_MEM"]);
    }
}

/// Raises the limit on processes until `command` works. Until then it must name the limit and leave
/// nothing behind. In it, `$0` is `mpirun`, and `$LIMITED` runs a program under the limit and as
/// another user, since root is exempt.
fn with_any_number_of_processes(command: &str) {
    let Some(hosts) = Hosts::new(2) else { return };
    let folder = scratch();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let mpirun = folder.path().join("bin/mpirun");
    fs::create_dir(mpirun.parent().unwrap()).unwrap();
    fs::copy(prefix().join("bin/mpirun"), &mpirun).unwrap();
    // Nobody else has processes as this user.
    let user = 1_000_000_000 + std::process::id();
    let is_clean = || {
        let owner = |process: &Path| fs::read_to_string(process.join("status")).unwrap_or_default();
        let mut processes = fs::read_dir("/proc").unwrap().flatten();
        !processes.any(|it| owner(&it.path()).contains(&format!("Uid:\t{user}")))
    };
    let attempt = |limit: u64| {
        let limited = format!("setpriv --reuid={user} prlimit --nproc={limit} --core=0");
        let mut shell = hosts[0].command("sh");
        shell
            .args(["-c", command])
            .arg(&mpirun)
            .current_dir(&folder);
        let outcome = run(shell.env("LIMITED", limited).env("HOME", folder.path()));
        assert!(!outcome.stderr.contains("panicked"), "{outcome}");
        assert!(wait_until(Duration::from_secs(20), is_clean), "{outcome}");
        works_or_says(outcome, &["ulimit -u"])
    };
    let enough = (1..40).find(|&limit| attempt(limit));
    assert!(enough.is_some_and(|limit| limit > 1), "{enough:?}");
}

#[test]
fn too_few_processes_for_the_launcher() {
    // On a terminal, further threads pass on the input. Each rank holds its place for a moment.
    let command =
        r#"M=$0 script -qec '$LIMITED "$M" -n 2 sh -c "echo x; exec sleep 0.1"' /dev/null >&2"#;
    with_any_number_of_processes(command);
}

#[test]
fn too_few_processes_for_a_daemon() {
    let command =
        r#""$0" -H host1:2 --mca plm_rsh_agent "sh -c 'exec ssh \$0 $LIMITED \$*'" echo x"#;
    with_any_number_of_processes(command);
}

#[test]
fn too_few_processes_to_reach_a_daemon() {
    // This agent runs the daemon here, so that one limit covers both ends.
    let command = r#"$LIMITED "$0" -H host1 --mca plm_rsh_agent "sh -c 'exec \$*'" echo x"#;
    with_any_number_of_processes(command);
}

#[test]
fn too_little_address_space_for_the_launcher() {
    let attempt = |kibibytes: u64| {
        let mut mpirun = limited_mpirun(&format!("--as={}", kibibytes << 10));
        run(mpirun.args(["/bin/echo", "x"]))
    };
    let sizes: Vec<u64> = (0..1024).map(|step| step * 64).collect();
    let enough = sizes[sizes.partition_point(|&size| !attempt(size).status.success())];
    // Further down, the loader fails before the launcher can say anything.
    for size in (enough - 2048..enough).step_by(64) {
        works_or_says(attempt(size), &[&format!("ulimit -v is {size} KiB")]);
    }
}
