//! MPI-IO through the C library, and under parallel HDF5.

use std::fs;
use std::process::Command;

use trunkline_tests::{Job, TRANSPORTS, compile_with, have, run, scratch};

/// Runs a program in a folder of its own, in which it must leave nothing.
fn passes(program: &str, ranks: usize, transports: &str) {
    let folder = scratch();
    let job = Job::compiled(program).ranks(ranks).mca("btl", transports);
    job.current_dir(&folder)
        .env("TMPDIR", folder.path())
        .run()
        .quiet_success();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn random_views_hold_the_right_bytes() {
    passes("io/views.c", 1, "self");
    passes("io/views.c", 2, "self,tcp");
    passes("io/views.c", 3, "self,sm");
}

#[test]
fn pointers_representations_and_errors() {
    passes("io/calls.c", 1, "self");
    for transports in TRANSPORTS {
        passes("io/calls.c", 3, transports);
    }
}

#[test]
fn writes_lock_on_nfs_and_follow_stripes_on_lustre() {
    passes("io/file_systems.c", 2, "self,sm");
}

#[test]
fn the_shared_pointer_can_live_beside_the_file() {
    let folder = scratch();
    let job = Job::compiled("io/calls.c").current_dir(&folder);
    job.env("TMPDIR", folder.path().join("missing"))
        .run()
        .quiet_success();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn parallel_hdf5_reads_back_what_it_wrote() {
    if !have("h5pcc.mpich") || !have("pkg-config") {
        return;
    }
    let about = |variable| {
        let found = run(Command::new("pkg-config").args([variable, "hdf5-mpich"])).success();
        let mut flags = found.stdout.split_whitespace();
        flags
            .find(|flag| flag.contains("hdf5"))
            .expect("HDF5 has a folder")
            .to_owned()
    };
    let flags = [&about("--cflags-only-I"), &about("--libs-only-L"), "-lhdf5"];
    let folder = scratch();
    let job = Job::foreign(compile_with("mpicc", "io/hdf5.c", &flags)).ranks(3);
    let outcome = job.current_dir(&folder).run().quiet_success();
    outcome.assert_stdout_has(&["Trunkline"]);
}
