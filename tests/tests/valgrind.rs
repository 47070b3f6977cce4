//! A C program that uses every kind of object is clean under memcheck, with nothing suppressed.

use trunkline_tests::{DEADLINE, Job, compile, have, scratch};

fn assert_clean(transports: &str) {
    if !have("valgrind") {
        return;
    }
    let folder = scratch();
    let outcome = Job::new("valgrind")
        .mca("btl", transports)
        .mca("mpi_spin_time", "0")
        .options(["--no-redirect"])
        .args(["--quiet", "--error-exitcode=9", "--leak-check=full"])
        .args(["--default-suppressions=no"])
        .args([compile("chaos/soak.c"), folder.path().join("file")])
        .args(["3", "0"])
        .deadline(5 * DEADLINE)
        .run()
        .quiet_success();
    assert!(outcome.stdout.lines().any(|line| line == "ok"), "{outcome}");
}

trunkline_tests::tests! {
    over_sm: assert_clean("self,sm");
    over_tcp: assert_clean("self,tcp");
}
