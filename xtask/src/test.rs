//! `cargo xtask test`: unit and whole-job tests, documentation tests, and the model checker.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::build::{Build, cargo, run};
use crate::install::install;

const PREFIX_VARIABLE: &str = "TRUNKLINE_TEST_PREFIX";

/// Runs the tests that `filter` selects, or all.
pub fn test(build: &Build, filter: &[OsString]) -> Result<()> {
    let mut tests = runner();
    provide_prefix(build, &mut tests)?;
    run(tests.args(filter))?;
    if filter.is_empty() {
        run(cargo().args(["test", "--workspace", "--doc"]))?;
        model_check(build)?;
    }
    Ok(())
}

/// Runs the outside suites in full, one job at a time, showing their counts.
pub fn suites(build: &Build, filter: &[String], transport: Option<String>) -> Result<()> {
    let (paths, names): (Vec<&str>, Vec<&str>) = (filter.iter().map(String::as_str))
        .partition(|word| *word == "mpich" || word.starts_with("mpich/"));
    let mut outcome = Ok(());
    if filter.is_empty() || !names.is_empty() {
        outcome = other_suites(build, &names);
    }
    if filter.is_empty() || !paths.is_empty() {
        outcome = outcome.and(mpich_suite(build, &paths, transport));
    }
    outcome
}

fn mpich_suite(build: &Build, paths: &[&str], transport: Option<String>) -> Result<()> {
    let mut runner = cargo();
    runner.args(["run", "--package", "trunkline-tests"]);
    runner.args(["--bin", "mpich-suite", "--"]);
    runner.args(transport.map(|name| format!("--transport={name}")));
    if !paths.contains(&"mpich") {
        runner.args(paths.iter().filter_map(|path| path.strip_prefix("mpich/")));
    }
    provide_prefix(build, &mut runner)?;
    run(&mut runner)
}

fn other_suites(build: &Build, filter: &[&str]) -> Result<()> {
    let mut tests = cargo();
    tests.args(["test", "--package", "trunkline-tests", "--no-fail-fast"]);
    for file in [
        "applications",
        "large_applications",
        "mpi4py",
        "ofi",
        "ofi_long",
        "outside_programs",
        "io",
        "released_library",
        "openib_cluster",
    ] {
        tests.args(["--test", file]);
    }
    tests.args(["--", "--nocapture", "--test-threads=1"]);
    // With `CI` set, a suite that cannot be installed fails instead of being left out.
    tests.env("TRUNKLINE_WHOLE_SUITES", "1").env("CI", "1");
    provide_prefix(build, &mut tests)?;
    run(tests.args(filter))
}

/// Runs the tests of one file whose names hold `filter`, with `TRUNKLINE_<SETTING>` variables,
/// showing their output.
pub fn at_length(build: &Build, file: &str, filter: &str, settings: &[(&str, u64)]) -> Result<()> {
    let mut tests = cargo();
    tests.args(["test", "--package", "trunkline-tests", "--test", file]);
    tests.args(["--", "--nocapture", filter]).env("CI", "1");
    for (name, value) in settings {
        tests.env(format!("TRUNKLINE_{name}"), value.to_string());
    }
    provide_prefix(build, &mut tests)?;
    run(&mut tests)
}

fn provide_prefix(build: &Build, tests: &mut Command) -> Result<()> {
    if env::var_os(PREFIX_VARIABLE).is_none() {
        let prefix = build.target.join("prefix").join(build.profile.name());
        install(build, &prefix)?;
        tests.env(PREFIX_VARIABLE, prefix);
    }
    Ok(())
}

fn runner() -> Command {
    let probe = cargo().args(["nextest", "--version"]).output();
    let mut command = cargo();
    if probe.is_ok_and(|output| output.status.success()) {
        command.args(["nextest", "run", "--workspace"]);
    } else {
        eprintln!("cargo-nextest is not installed; using the slower `cargo test`");
        command.args(["test", "--workspace", "--tests", "--no-fail-fast"]);
    }
    command
}

/// Its own target folder keeps the different flags from rebuilding everything else.
fn model_check(build: &Build) -> Result<()> {
    run(cargo()
        .args([
            "test",
            "--package",
            "trunkline-btl-sm",
            "--lib",
            "--target-dir",
        ])
        .arg(build.target.join("loom"))
        .env("RUSTFLAGS", "--cfg loom"))
}
