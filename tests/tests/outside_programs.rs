//! Unmodified binaries that were linked to other libraries with the MPICH ABI.

use std::path::Path;
use std::time::Duration;

use trunkline_tests::{Job, assert_imb_completed, have, scratch, suites};

/// Asking for a transport that does not exist fails only if the library is ours.
fn assert_loads_trunkline(program: &Path) {
    let folder = scratch();
    let job = Job::foreign(program)
        .current_dir(&folder)
        .mca("btl", "pigeon");
    job.run().failure(&["pigeon"]);
}

fn imb_completes_every_benchmark(btl: &str) {
    let Some(intel) = suites::intel() else { return };
    let imb = intel.join("bin/IMB-MPI1");
    assert_loads_trunkline(&imb);
    let job = Job::foreign(imb)
        .ranks(3)
        .mca("btl", btl)
        .deadline(Duration::from_secs(180));
    assert_imb_completed(job.args(["-iter", "2", "-msglog", "0:19"]).run());
}

fn netpipe_finds_no_wrong_byte(btl: &str) {
    if !have("NPmpich2") {
        return;
    }
    assert_loads_trunkline(Path::new("NPmpich2"));
    let folder = scratch();
    let job = Job::foreign("NPmpich2")
        .current_dir(&folder)
        .mca("btl", btl);
    let outcome = job.args(["-i", "-n", "3", "-u", "4194304"]).run().success();
    assert!(
        outcome.stderr.matches("Integrity check passed").count() > 30,
        "{outcome}"
    );
    assert!(!outcome.stderr.contains("failed"), "{outcome}");
}

#[test]
fn imb_over_sm() {
    imb_completes_every_benchmark("self,sm");
}

#[test]
fn imb_over_tcp() {
    imb_completes_every_benchmark("self,tcp");
}

#[test]
fn netpipe_over_sm() {
    netpipe_finds_no_wrong_byte("self,sm");
}

#[test]
fn netpipe_over_tcp() {
    netpipe_finds_no_wrong_byte("self,tcp");
}
