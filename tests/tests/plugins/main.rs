//! Plugins from third parties: the examples, the conformance kit and the loader.

mod conformance;
mod examples;
mod loader;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use trunkline_tests::{
    Job, Outcome, compile, lock, prefix, root, run, run_within, scratch, target, tool,
};

/// A plugin file, alone in a folder outside the checkout.
struct Plugin {
    name: &'static str,
    folder: TempDir,
}

impl Plugin {
    fn missing(name: &'static str) -> Self {
        Self {
            name,
            folder: scratch(),
        }
    }

    /// Builds a C file against the installed header alone.
    fn in_c(name: &'static str, source: &str) -> Self {
        let plugin = Self::missing(name);
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I"])
            .arg(prefix().join("include"));
        run(cc.arg(root().join(source)).arg("-o").arg(plugin.file())).success();
        plugin
    }

    /// Builds a copy of a crate, outside the workspace.
    fn in_rust(name: &'static str, source: &str) -> Self {
        let (plugin, source) = (Self::missing(name), root().join(source));
        let copy = plugin.folder.path().join("crate");
        let manifest = fs::read_to_string(source.join("Cargo.toml")).unwrap();
        let manifest = manifest.replace("path = \"", &format!("path = \"{}/", source.display()));
        fs::create_dir_all(copy.join("src")).unwrap();
        fs::write(copy.join("Cargo.toml"), manifest).unwrap();
        fs::copy(source.join("src/lib.rs"), copy.join("src/lib.rs")).unwrap();
        // The workspace's versions are downloaded already.
        fs::copy(root().join("Cargo.lock"), copy.join("Cargo.lock")).unwrap();

        let _lock = lock("outside-plugins");
        let output = target().join("outside-plugins");
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(copy)
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo
            .args(["build", "--offline", "--target-dir"])
            .arg(&output);
        run_within(&mut cargo, Duration::from_secs(600)).success();
        fs::copy(
            output.join(format!("debug/libmca_btl_{name}.so")),
            plugin.file(),
        )
        .unwrap();
        plugin
    }

    fn faulty() -> Self {
        Self::in_c("pipe", "tests/programs/plugins/faulty.c")
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join(format!("mca_btl_{}.so", self.name))
    }

    fn path(&self) -> &OsStr {
        self.folder.path().as_os_str()
    }

    /// A job that finds this plugin.
    fn job(&self) -> Job {
        Job::new(compile("network/traffic.c")).mca("mca_base_component_path", self.path())
    }
}

fn check_plugin(file: &Path, fault: &str) -> Outcome {
    run(tool("trunkline-info")
        .env("FAULT", fault)
        .arg("--check-plugin")
        .arg(file))
}

#[track_caller]
fn assert_runs_over(job: Job, transport: &str) {
    assert_eq!(
        job.run().quiet_success().stdout,
        format!("ok over {transport}\n")
    );
}
