//! The release's Rust examples and tests, built on today's library.

use std::fs;
use std::path::{Path, PathBuf};

use trunkline_tests::{Cargo, Job, root, target, write_manifest};

/// Makes a project of the release's examples and tests that depends on today's `trunkline`.
/// Its place is fixed, so that cargo rebuilds only what has changed.
pub fn project(release: &Path) -> PathBuf {
    let project = target().join("released/programs");
    let library = root().join("mpi");
    let mut manifest = format!(
        "package = {{ name = 'released-programs', edition = '2024' }}\n\
         dependencies.trunkline.path = {library:?}\n[workspace]\n"
    );
    for (kind, folder) in [("bin", "examples/rust/src/bin"), ("test", "mpi/tests")] {
        for file in fs::read_dir(release.join(folder)).unwrap() {
            let path = file.unwrap().path();
            let name = path.file_stem().unwrap();
            manifest += &format!("[[{kind}]]\nname = {name:?}\npath = {path:?}\n");
        }
    }
    write_manifest(&project, &manifest);
    project
}

/// Runs the examples that `cargo` has built, under today's `mpirun`.
pub fn check_examples(cargo: &Cargo) {
    let job = |name: &str| Job::new(cargo.output("debug").join(name)).ranks(3);
    job("ring").assert_prints("the message visited [0, 1, 2]\n");

    let halo = job("halo").run().quiet_success();
    let last_number = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let heat: f64 = halo.stdout.lines().map(last_number).sum();
    assert!((heat - 16.0).abs() < 1e-5, "{halo}");

    for transport in ["sm", "tcp"] {
        let over = |name| job(name).mca("btl", format!("self,{transport}"));
        let routes = over("which_transport").run().quiet_success();
        let route = format!("rank 1 is reached by {transport}");
        routes.assert_stdout_has(&[&route]);
        // It fails unless its solution is right.
        over("cg").args(["24"]).run().quiet_success();
    }
    check_joining(cargo, cargo);
}

/// Lets the example `client_server` of one build ask that of another.
pub fn check_joining(server: &Cargo, client: &Cargo) {
    let name = format!("released-{}", std::process::id());
    let job = |cargo: &Cargo| Job::new(cargo.output("debug/client_server"));
    let mut server = job(server).ranks(1).args(["serve", &name, "1"]).start();
    server.wait_for_line("serving");
    job(client)
        .args(["ask", &name])
        .assert_prints("the sum is 21, over sm\n");
    server.wait().quiet_success();
}
