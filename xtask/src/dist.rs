//! `cargo xtask dist`: a prefix in a tarball.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::build::{Build, run};
use crate::install::install;

/// Packs `prefix`, or else a fresh one, into a tarball in `folder`, and returns its path.
pub fn dist(build: &Build, prefix: Option<&Path>, folder: &Path) -> Result<PathBuf> {
    let name = format!("trunkline-{}-{ARCH}-linux", env!("CARGO_PKG_VERSION"));
    let staging = tempfile::tempdir()?;
    let contents = staging.path().join(&name);
    match prefix {
        Some(prefix) => run(Command::new("cp")
            .args(["-a", "--"])
            .arg(prefix.join("."))
            .arg(contents))?,
        None => install(build, &contents)?,
    }
    fs::create_dir_all(folder)?;
    let tarball = folder.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--force-local"]);
    tar.args(["--owner=0", "--group=0", "--sort=name"]);
    tar.arg("--file").arg(&tarball);
    run(tar.arg("--directory").arg(staging.path()).arg(name))?;
    Ok(tarball)
}
