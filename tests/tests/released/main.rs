//! The sample plugins and programs of the last release work with today's library.
//!
//! The tests that compile the released library itself are in `library.rs`.

mod programs;

use std::fs;
use std::path::Path;
use std::process::Command;

use trunkline_tests::{Cargo, Job, Plugin, check_collectives, check_point_to_point};
use trunkline_tests::{prefix, release, root, run, scratch, tool};

const RUST_PLUGIN: &str = "examples/plugins/dgram";

fn check_plugin(plugin: &Plugin) {
    let mut info = tool("trunkline-info");
    run(info.arg("--check-plugin").arg(plugin.file())).quiet_success();
    plugin
        .carry(plugin.job())
        .ranks(3)
        .assert_prints(format!("ok over {}\n", plugin.name));
}

fn check_plugin_in_full(plugin: &Plugin) {
    check_plugin(plugin);
    check_point_to_point(2, |job| plugin.carry(job));
    check_collectives(2, |job| plugin.carry(job));
}

#[test]
fn the_c_plugin_built_with_the_released_header() {
    let Some(release) = release() else { return };
    let source = release.join("examples/plugins/pipe/pipe.c");
    let headers = release.join("plugin-sdk/include");
    check_plugin_in_full(&Plugin::with_headers("pipe", &source, &headers));
    check_plugin(&Plugin::in_c("pipe", source));
}

#[test]
fn the_rust_plugin_built_with_the_released_sdk() {
    let Some(release) = release() else { return };
    check_plugin_in_full(&Plugin::in_rust("dgram", release.join(RUST_PLUGIN)));
}

#[test]
fn the_rust_plugin_built_with_todays_sdk() {
    let Some(release) = release() else { return };
    let (source, todays) = (release.join(RUST_PLUGIN), root().join(RUST_PLUGIN));
    check_plugin(&Plugin::as_if_in("dgram", &source, &todays));
}

#[test]
fn the_rust_examples_and_tests_built_with_todays_crates() {
    let Some(release) = release() else { return };
    let cargo = Cargo::in_folder("outside-project");
    // With integration tests, this also builds the programs.
    let tested = cargo.run(&programs::project(&release), &["test", "--test=*"]);
    assert!(!tested.stdout.contains(" 0 passed"), "{tested}");
    programs::check_examples(&cargo);
}

/// The release's `mpi.h` of an ABI, which its own generator writes.
fn released_header(release: &Path, abi: &str) -> String {
    let cargo = Cargo::in_folder("outside-plugins");
    let examples = release.join("capi/gen/examples");
    let print = format!(
        "use trunkline_capi_gen::*;
        fn main() {{ print!(\"{{}}\", header::generate(&Table::load().unwrap(), Abi::{abi})) }}"
    );
    fs::create_dir_all(&examples).unwrap();
    fs::write(examples.join(format!("{abi}.rs")), print).unwrap();
    let arguments = ["run", "--package=trunkline-capi-gen", "--example", abi];
    cargo.run(release, &arguments).stdout
}

#[test]
fn the_c_example_built_with_the_released_headers() {
    let Some(release) = release() else { return };
    for (abi, library) in [("Mpich", "-lmpi"), ("Standard", "-lmpi_abi")] {
        let folder = scratch();
        fs::write(folder.path().join("mpi.h"), released_header(&release, abi)).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(&folder).arg(release.join("examples/c/cg.c"));
        cc.args(["-I.", "-o", "cg", library, "-lm", "-L"]);
        run(cc.arg(prefix().join("lib"))).success();
        // It fails unless its solution is right.
        let job = Job::foreign(folder.path().join("cg")).ranks(3).args(["24"]);
        let outcome = job.run().quiet_success();
        assert!(outcome.stdout.starts_with("iterations"), "{outcome}");
    }
}
