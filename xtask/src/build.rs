//! Asks cargo what the workspace holds, builds its packages, and runs other commands for the tasks.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// A cargo profile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    Dev,
    Release,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dev => "dev",
            Self::Release => "release",
        }
    }
}

/// The workspace, and the profile in which to build it.
pub struct Build {
    pub profile: Profile,
    /// The checkout.
    pub root: PathBuf,
    /// Cargo's `target/`.
    pub target: PathBuf,
    pub packages: Vec<Package>,
}

/// A member of the workspace.
#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub manifest_path: PathBuf,
    pub targets: Vec<Target>,
}

/// A library, program or test of a package.
#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub kind: Vec<String>,
    pub src_path: PathBuf,
}

impl Target {
    pub fn is(&self, kind: &str) -> bool {
        self.kind.iter().any(|own| own == kind)
    }
}

/// The files that one run of cargo made.
pub struct Artifacts(Vec<PathBuf>);

impl Artifacts {
    /// The path of the file called `name`, such as `mpirun` or `libmca_btl_sm.so`.
    pub fn file(&self, name: &str) -> Result<&Path> {
        let found = self.0.iter().find(|path| path.ends_with(name));
        found
            .map(PathBuf::as_path)
            .with_context(|| format!("cargo did not build {name}"))
    }
}

impl Build {
    pub fn new(profile: Profile) -> Result<Self> {
        #[derive(Deserialize)]
        struct Metadata {
            workspace_root: PathBuf,
            target_directory: PathBuf,
            packages: Vec<Package>,
        }
        let json = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Metadata = serde_json::from_str(&json)?;
        Ok(Self {
            profile,
            root: metadata.workspace_root,
            target: metadata.target_directory,
            packages: metadata.packages,
        })
    }

    /// Builds the libraries and programs of `packages` in one run of cargo.
    pub fn packages(&self, packages: &[&str]) -> Result<Artifacts> {
        #[derive(Deserialize)]
        struct Message {
            #[serde(default)]
            filenames: Vec<PathBuf>,
        }
        let mut command = cargo();
        command.args(["build", "--profile", self.profile.name()]);
        command.arg("--message-format=json-render-diagnostics");
        command.args(packages.iter().flat_map(|package| ["--package", package]));
        let mut files = Vec::new();
        for line in output(&mut command)?.lines() {
            files.extend(serde_json::from_str::<Message>(line)?.filenames);
        }
        Ok(Artifacts(files))
    }
}

/// The cargo that is running this task.
pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Runs `command`, which must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `command`, which must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = (command.stderr(Stdio::inherit()).output())
        .with_context(|| format!("cannot run {program}; is it installed?"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed ({})",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
