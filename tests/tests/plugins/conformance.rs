//! `trunkline-info --check-plugin`.

use trunkline_tests::prefix;

use crate::{Plugin, check_plugin};

#[test]
fn our_transports_pass_with_their_capabilities() {
    for (name, checks) in [
        ("self", &["order", "packing"][..]),
        ("sm", &["back-pressure", "sleeping", "packing", "regions"]),
        ("tcp", &["connect race", "lending", "packing", "reconnect"]),
    ] {
        let file = prefix().join(format!("lib/trunkline/mca_btl_{name}.so"));
        let outcome = check_plugin(&file, "").quiet_success();
        for check in checks {
            outcome.assert_stdout_has(&[&format!("ok       {check}")]);
        }
    }
}

#[test]
fn a_broken_plugin_fails_with_the_rule() {
    let plugin = Plugin::faulty();
    for (fault, check, cause) in [
        ("crashes", "sizes", "SIGABRT"),
        ("drops", "sizes", "frame 101 arrived when frame 100 was due"),
        ("corrupts", "sizes", "byte 7 "),
        ("repeats", "order", "was due"),
        ("oversleeps", "sleeping", "nothing ended the sleep"),
        ("restless", "sleeping", "kept the host awake"),
        ("mispacks", "packing", "is wrong"),
    ] {
        check_plugin(&plugin.file(), fault).failure(&[
            &format!("FAILED   {check}"),
            cause,
            "Rule:",
        ]);
    }
}

#[test]
fn a_missing_file_fails() {
    check_plugin(&Plugin::missing("none").file(), "").failure(&["cannot be loaded"]);
}
