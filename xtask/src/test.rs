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
    if env::var_os(PREFIX_VARIABLE).is_none() {
        let prefix = build.target.join("prefix").join(build.profile.name());
        install(build, &prefix)?;
        tests.env(PREFIX_VARIABLE, prefix);
    }
    run(tests.args(filter))?;
    if filter.is_empty() {
        run(cargo().args(["test", "--workspace", "--doc"]))?;
        model_check(build)?;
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
