//! Shared memory where its quickest ways are closed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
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
