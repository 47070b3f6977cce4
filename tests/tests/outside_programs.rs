//! Unmodified binaries that were linked to other libraries with the MPICH ABI.

use std::env;
use std::path::Path;

use trunkline_tests::{Job, TRANSPORTS, check_imb_program, have, prefix, scratch, suites};

/// Asking for a transport that does not exist fails only if the library is ours.
fn assert_loads_trunkline(program: &Path) {
    let folder = scratch();
    let job = Job::foreign(program)
        .current_dir(&folder)
        .mca("btl", "pigeon");
    job.assert_fails(&["pigeon"]);
}

fn imb_completes(program: &str, btl: &str, sizes: &str) {
    let Some(intel) = suites::intel() else { return };
    assert_loads_trunkline(&intel.join("bin").join(program));
    check_imb_program(program, sizes, |job| job.ranks(3).mca("btl", btl));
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

trunkline_tests::tests! {
    imb_over_sm: imb_completes("IMB-MPI1", "self,sm", "0:19");
    imb_over_tcp: imb_completes("IMB-MPI1", "self,tcp", "0:19");
    netpipe_over_sm: netpipe_finds_no_wrong_byte("self,sm");
    netpipe_over_tcp: netpipe_finds_no_wrong_byte("self,tcp");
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
    let Some(intel) = suites::intel() else { return };
    let Some(openmp) = suites::python("intel-openmp", &["intel-openmp"]) else {
        return;
    };
    let libraries = env::join_paths([prefix().join("lib"), openmp.join("lib")]).unwrap();
    let job = |btl| {
        Job::new(intel.join("bin/IMB-MT"))
            .mca("btl", btl)
            .env("LD_LIBRARY_PATH", &libraries)
            .env("OMP_NUM_THREADS", "2")
            // Two threads share a core, so one that spins in OpenMP would hold up the other.
            .env("OMP_WAIT_POLICY", "passive")
            .args([
                "-thread_level",
                "multiple",
                "-repeat",
                "5",
                "-count",
                "1,50000",
            ])
    };
    job("pigeon").assert_fails(&["pigeon"]);
    for btl in TRANSPORTS {
        let stdout = job(btl).run().quiet_success().stdout;
        assert!(stdout.matches("# Benchmarking ").count() >= 10, "{stdout}");
    }
}
