//! Runs cargo on projects outside the workspace, as a user would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::{Outcome, lock, root, run_within, target};

const BUILD_DEADLINE: Duration = Duration::from_secs(900);

/// A target folder that tests share, so that each dependency is compiled once. One test holds it
/// at a time.
pub struct Cargo {
    folder: PathBuf,
    _lock: fs::File,
}

impl Cargo {
    /// Waits for the folder `target/NAME`.
    pub fn in_folder(name: &str) -> Self {
        Self {
            folder: target().join(name),
            _lock: lock(name),
        }
    }

    /// The path of `file` in the target folder, such as `debug/app`.
    pub fn output(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    /// A command that runs cargo in `project`.
    pub fn command(&self, project: &Path) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(project)
            .env("CARGO_TARGET_DIR", &self.folder)
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env_remove("LD_LIBRARY_PATH");
        cargo
    }

    /// Runs cargo in `project`. It must succeed.
    #[track_caller]
    pub fn run(&self, project: &Path, arguments: &[&str]) -> Outcome {
        run_within(self.command(project).args(arguments), BUILD_DEADLINE).success()
    }
}

/// Gives `project` its `manifest`, and the workspace's versions, which are downloaded already.
pub fn write_manifest(project: &Path, manifest: &str) {
    fs::create_dir_all(project.join("src")).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
}

/// A command for `cargo xtask` in the checkout.
pub fn xtask() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root()).arg("xtask");
    cargo
}
