//! The sources of the last release, for the tests that nothing released has broken.

use std::path::PathBuf;
use std::process::Command;

use crate::process::is_available;
use crate::workspace::unless_current;
use crate::{have, lock, root, run, scratch, target};

const COMMIT: &str = "1d72f49";

/// The folder into which the release is unpacked from git's history. A checkout without that
/// history gives `None`, or fails the test when `CI` is set.
pub fn release() -> Option<PathBuf> {
    let git = |arguments: &[&str]| run(Command::new("git").current_dir(root()).args(arguments));
    let remedy = "test in a full clone, or run `git fetch --unshallow`";
    let lack = format!("the released commit {COMMIT} is missing; {remedy}");
    if !have("git") || !is_available(git(&["cat-file", "-e", COMMIT]).status.success(), &lack) {
        return None;
    }
    let _lock = lock("release");
    let folder = target().join("released").join(COMMIT);
    unless_current(&folder.join(".commit"), COMMIT, || {
        let temporary = scratch();
        let archive = format!("{}/release.tar", temporary.path().display());
        git(&["archive", "--output", &archive, COMMIT]).success();
        std::fs::create_dir_all(&folder).expect("cannot make target/released");
        run(Command::new("tar")
            .args(["-xf", &archive, "-C"])
            .arg(&folder))
        .success();
    });
    Some(folder)
}
