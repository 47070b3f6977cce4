//! Unmodified binaries that were linked to other libraries with the MPICH ABI.

use std::path::Path;
use std::time::Duration;

use trunkline_tests::{Job, Outcome, TRANSPORTS, assert_imb_completed, have, scratch, suites};

/// Asking for a transport that does not exist fails only if the library is ours.
fn assert_loads_trunkline(program: &Path) {
    let folder = scratch();
    let job = Job::foreign(program)
        .current_dir(&folder)
        .mca("btl", "pigeon");
    job.run().failure(&["pigeon"]);
}

/// Runs one of Intel's programs, if they can be installed.
fn imb(program: &str, ranks: usize, btl: &str, options: &[&str]) -> Option<Outcome> {
    let imb = suites::intel()?.join("bin").join(program);
    assert_loads_trunkline(&imb);
    let job = Job::foreign(imb)
        .ranks(ranks)
        .mca("btl", btl)
        .env("OMP_NUM_THREADS", "2");
    Some(job.deadline(Duration::from_secs(180)).args(options).run())
}

fn imb_completes(program: &str, btl: &str, sizes: &str) {
    if let Some(outcome) = imb(program, 3, btl, &["-iter", "2", "-msglog", sizes]) {
        assert_imb_completed(outcome);
    }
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
    imb_completes(
        "IMB-MPI1",
        "self,sm",
        &["-iter", "2", "-msglog", "0:19"],
        17,
    );
}

#[test]
fn imb_over_tcp() {
    imb_completes(
        "IMB-MPI1",
        "self,tcp",
        &["-iter", "2", "-msglog", "0:19"],
        17,
    );
}

#[test]
fn imb_nonblocking_collectives() {
    for btl in TRANSPORTS {
        imb_completes("IMB-NBC", btl, "14:17");
    }
}

#[test]
fn imb_one_sided() {
    for btl in TRANSPORTS {
        imb_completes("IMB-RMA", btl, "14:17");
    }
}

#[test]
fn imb_threads() {
    let options = [
        "-thread_level",
        "multiple",
        "-repeat",
        "5",
        "-count",
        "1,50000",
    ];
    for btl in TRANSPORTS {
        let Some(outcome) = imb("IMB-MT", 2, btl, &options) else {
            return;
        };
        let stdout = outcome.quiet_success().stdout;
        assert!(stdout.matches("# Benchmarking ").count() >= 10, "{stdout}");
    }
}

#[test]
fn netpipe_over_sm() {
    netpipe_finds_no_wrong_byte("self,sm");
}

#[test]
fn netpipe_over_tcp() {
    netpipe_finds_no_wrong_byte("self,tcp");
}
