//! Shared memory where its quickest ways are closed, and on hosts with many ranks.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use trunkline_tests::{
    Job, check_collectives, check_point_to_point, compile, compile_under, copy_prefix, run, scratch,
};

const SUCCESS: &str = "ok over sm\n";
const NOBODY: u32 = 65534;

#[test]
fn without_single_copy() {
    check_point_to_point(3, |job| {
        job.mca("btl", "self,sm")
            .mca("btl_sm_single_copy_mechanism", "none")
    });
}

#[test]
fn without_attaching_through_proc() {
    let asking = |job: Job| {
        job.mca("btl", "self,sm")
            .mca("btl_sm_attach_through_proc", "0")
    };
    check_point_to_point(3, asking);
    check_collectives(3, asking);
    let verbose = asking(Job::compiled("hello.c")).mca("btl_base_verbose", "100");
    let outcome = verbose.run().success();
    outcome.assert_stderr_has(&["asking process"]);
}

#[test]
fn with_single_copy_refused_to_all_ranks_or_to_one() {
    let traffic = compile("network/traffic.c");
    let confined = || Job::compiled("confined.c").args([&traffic]);
    confined().ranks(3).assert_prints(SUCCESS);

    let mixed = confined().ranks(1).args([":", "-n", "2"]).args([&traffic]);
    mixed.assert_prints(SUCCESS);

    let outcome = confined().mca("btl_base_verbose", "100").run().success();
    outcome.assert_stderr_has(&["no single copy"]);
}

#[test]
fn an_unprivileged_user_needs_no_flags() {
    let folder = scratch();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let prefix = folder.path().join("prefix");
    copy_prefix(&prefix);
    let program = compile_under(&prefix, "network/traffic.c");

    let mut mpirun = Command::new(prefix.join("bin/mpirun"));
    mpirun.env_clear().current_dir(&folder);
    if run(Command::new("id").arg("-u")).stdout == "0\n" {
        mpirun.uid(NOBODY).gid(NOBODY);
    }
    let outcome = run(mpirun.args(["-n", "3"]).arg(program));
    assert_eq!(outcome.quiet_success().stdout, SUCCESS);
}

fn host(case: &str) -> Job {
    Job::compiled("network/host")
        .mca("btl", "self,sm")
        .args([case])
}

#[test]
fn a_segment_prefers_its_readers_node_unless_the_user_has_a_policy() {
    if !Path::new("/proc/self/numa_maps").exists() {
        return eprintln!("skipped: the kernel has no NUMA");
    }
    let stdout = host("default").ranks(2).run().quiet_success().stdout;
    let preferring = stdout.lines().filter(|it| it.starts_with("prefer:"));
    assert_eq!(preferring.count(), 2, "{stdout}");
    (host("interleaved").ranks(2)).assert_prints("interleave:0\ninterleave:0\nok\n");
}

#[test]
fn only_the_ranks_of_a_small_host_interrupt_each_other_to_sleep() {
    let host = compile("network/host");
    for (ranks, expected) in [(8, "yes\nok\n"), (9, "no\nok\n")] {
        // Ranks that know of their shared processors would never do so.
        let job = Job::new("env")
            .args(["TRUNKLINE_LOCAL_CPUS=64"])
            .args([&host]);
        let stdout = job.args(["fences"]).ranks(ranks).run().success().stdout;
        assert!([expected, "unknown\nok\n"].contains(&&*stdout), "{stdout}");
    }
}

#[test]
fn hundreds_of_blocked_senders_deliver_in_order() {
    host("flood").ranks(256).assert_prints("ok\n");
}
