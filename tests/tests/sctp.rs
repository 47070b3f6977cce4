//! The sctp transport, in a guest whose kernel has it.

use trunkline_tests::{Guest, compile, prefix, quoted};

#[test]
fn sctp_carries_jobs_and_ranks_below_tcp() {
    let traffic = quoted(compile("network/traffic.c"));
    let plugin = quoted(prefix().join("lib/trunkline/mca_btl_sctp.so"));
    let mpirun = |options: &str| format!("mpirun -n 2 {options} {traffic}");
    let bound = "--mca btl self,sctp --mca btl_sctp_if_include roce0,roce1";
    let guest = Guest::default()
        .step("kit", format!("trunkline-info --check-plugin {plugin}"))
        .step("loopback", mpirun("--mca btl self,sctp"))
        .step("interfaces", mpirun(bound))
        .step(
            "absent",
            mpirun(&format!("{bound} --mca btl_sctp_path_timeout 3")) + " absent 5",
        )
        .step("ranking", mpirun("--mca btl self,sctp,tcp"));
    let Some(mut steps) = guest.run() else { return };

    steps.take("kit").quiet_success();
    for (step, transport) in [
        ("loopback", "sctp"),
        ("interfaces", "sctp"),
        ("absent", "sctp"),
        ("ranking", "tcp"),
    ] {
        assert_eq!(
            steps.take(step).quiet_success().stdout,
            format!("ok over {transport}\n")
        );
    }
}
