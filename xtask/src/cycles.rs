//! `cargo xtask cycles` finds the root file of each crate and gives them to `tools/cycles`.
//!
//! The lint is a program of its own so that installing need not compile its parser.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::build::{Build, cargo};

/// Checks the crates in and below `folders`, or all.
pub fn check(build: &Build, folders: &[PathBuf]) -> Result<()> {
    let mut lint = cargo();
    lint.args(["run", "--quiet", "--package", "trunkline-cycles", "--"]);
    let everything = [build.root.clone()];
    for folder in if folders.is_empty() {
        &everything
    } else {
        folders
    } {
        let path = folder.canonicalize().unwrap_or_else(|_| folder.clone());
        let roots: Vec<_> = (build.packages.iter())
            .filter(|package| package.manifest_path.starts_with(&path))
            .flat_map(|package| &package.targets)
            .filter_map(|target| target.src_path.strip_prefix(&build.root).ok())
            .collect();
        ensure!(
            !roots.is_empty(),
            "{} holds no crate of the workspace; name a folder with a Cargo.toml, such as `framework`",
            folder.display()
        );
        lint.args(roots);
    }
    Err(lint.current_dir(&build.root).exec().into())
}
