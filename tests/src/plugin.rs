//! Plugins built as a third party would build them.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::{Job, compile, lock, prefix, root, run, run_within, scratch, target};

/// A plugin file, alone in a folder outside the checkout.
pub struct Plugin {
    /// The name of its component.
    pub name: &'static str,
    folder: TempDir,
}

impl Plugin {
    /// An empty folder.
    pub fn missing(name: &'static str) -> Self {
        Self {
            name,
            folder: scratch(),
        }
    }

    /// Builds a C file against the installed header alone.
    pub fn in_c(name: &'static str, source: &str) -> Self {
        let plugin = Self::missing(name);
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I"])
            .arg(prefix().join("include"));
        run(cc.arg(root().join(source)).arg("-o").arg(plugin.file())).success();
        plugin
    }

    /// Builds a copy of a crate, outside the workspace.
    pub fn in_rust(name: &'static str, source: &str) -> Self {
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

    /// The `.so` file.
    pub fn file(&self) -> PathBuf {
        self.folder.path().join(format!("mca_btl_{}.so", self.name))
    }

    /// The value for `mca_base_component_path`.
    pub fn path(&self) -> &OsStr {
        self.folder.path().as_os_str()
    }

    /// A job of checked traffic that finds this plugin.
    pub fn job(&self) -> Job {
        Job::new(compile("network/traffic.c")).mca("mca_base_component_path", self.path())
    }

    /// Makes this plugin the only transport between the ranks of `job`.
    pub fn carry(&self, job: Job) -> Job {
        job.mca("mca_base_component_path", self.path())
            .mca("btl", format!("self,{}", self.name))
    }
}
