//! Finds or builds the installation under test, and makes commands for its programs.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use crate::process::is_available;
use crate::workspace::{last_change, unless_current};
use crate::{lock, root, run, run_within, target, xtask};

const INSTALL_DEADLINE: Duration = Duration::from_secs(900);

/// Folders whose contents do not end up in a prefix.
const NOT_INSTALLED: [&str; 5] = ["target", "tests", "docs", "examples", "fuzz"];

/// `TRUNKLINE_TEST_PREFIX`, or else a development build that is brought up to date on first use.
pub fn prefix() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    PREFIX.get_or_init(|| match env::var_os("TRUNKLINE_TEST_PREFIX") {
        Some(given) => root().join(given),
        None => install(),
    })
}

/// Whether the prefix has the name that `cargo xtask` gives to a release build.
#[track_caller]
pub fn is_optimised() -> bool {
    is_available(
        prefix().ends_with("release"),
        "this needs the prefix target/prefix/release",
    )
}

fn install() -> PathBuf {
    let prefix = target().join("prefix/dev");
    let _lock = lock("prefix");
    let sources = format!("{:?}", last_change(root(), &NOT_INSTALLED));
    unless_current(&prefix.join(".sources"), &sources, || {
        let mut cargo = xtask();
        // A plugin's library has one file name whatever its features. In the usual folder, this
        // build would replace those that the running `cargo test` has yet to give its doctests.
        // nextest runs no doctests, and can save the second build.
        if env::var_os("NEXTEST").is_none() {
            cargo.env("CARGO_TARGET_DIR", target().join("prefix-build"));
        }
        cargo.args(["install", "--dev", "--prefix"]).arg(&prefix);
        run_within(&mut cargo, INSTALL_DEADLINE).success();
    });
    prefix
}

/// Copies the prefix to the new folder `destination`, for a test that moves or alters it.
pub fn copy_prefix(destination: &Path) {
    run(Command::new("cp")
        .arg("-a")
        .arg(prefix().join("."))
        .arg(destination))
    .success();
}

/// A command for the program `name` in the prefix's `bin/`, free of the user's own parameters.
pub fn tool(name: &str) -> Command {
    isolated(prefix().join("bin").join(name))
}

/// A command for any program, free of the user's own parameters.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // Cargo points the loader at its own folders, and the home folder holds parameter files.
    command
        .env_remove("LD_LIBRARY_PATH")
        .env("HOME", target().join("no-home"));
    for (variable, _) in env::vars_os() {
        if variable.to_string_lossy().contains("_MCA_") {
            command.env_remove(variable);
        }
    }
    command
}
