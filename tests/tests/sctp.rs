//! The sctp transport, in a guest whose kernel has it.

use trunkline_tests::{Guest, compile, quoted};

#[test]
fn sctp_carries_jobs_and_ranks_below_tcp() {
    let traffic = quoted(compile("network/traffic.c"));
    let mpirun = |options: &str| format!("mpirun -n 2 {options} {traffic}");
    let bound = "--mca btl self,sctp --mca btl_sctp_if_include roce0,roce1";
    let absent = mpirun(&format!("{bound} --mca btl_sctp_path_timeout 3")) + " absent 4";
    // The guest's kernel has Yama too, and a boot for that alone would take too long.
    let behind_a_wrapper = format!(
        "echo 1 >/proc/sys/kernel/yama/ptrace_scope
         setpriv --bounding-set=-sys_ptrace {}",
        mpirun("--mca btl self,sm --mca btl_base_verbose 100 timeout 200")
    );
    Guest::default()
        .common_steps("sctp", "lo")
        .step_ending(mpirun(bound), "ok over sctp")
        .step_ending(absent, "ok over sctp")
        .step_ending(mpirun("--mca btl self,sctp,tcp"), "ok over tcp")
        .step(behind_a_wrapper, |outcome| {
            assert!(!outcome.stderr.contains("no single copy"), "{outcome}");
            assert!(outcome.success().stdout.ends_with("ok over sm\n"));
        })
        .run();
}
