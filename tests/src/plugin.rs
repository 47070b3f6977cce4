//! Plugins built as a third party would build them.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Cargo, Job, prefix, root, run, scratch, write_manifest};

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
    pub fn in_c(name: &'static str, source: impl AsRef<Path>) -> Self {
        Self::with_headers(name, &root().join(source), &prefix().join("include"))
    }

    /// The transport `pipe`, which misbehaves as the variable `FAULT` says.
    pub fn faulty() -> Self {
        Self::in_c("pipe", "tests/programs/plugins/faulty.c")
    }

    /// Builds a C file against the folder `headers`.
    pub fn with_headers(name: &'static str, source: &Path, headers: &Path) -> Self {
        let plugin = Self::missing(name);
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I"]);
        run(cc.args([headers, source]).arg("-o").arg(plugin.file())).success();
        plugin
    }

    /// Builds a copy of a crate, outside the workspace.
    pub fn in_rust(name: &'static str, source: impl AsRef<Path>) -> Self {
        let source = root().join(source);
        Self::as_if_in(name, &source, &source)
    }

    /// Builds a copy of a crate, whose dependencies' paths are taken to start in `folder`.
    pub fn as_if_in(name: &'static str, source: &Path, folder: &Path) -> Self {
        let plugin = Self::missing(name);
        let copy = plugin.folder.path().join("crate");
        let manifest = fs::read_to_string(source.join("Cargo.toml")).unwrap();
        let anchored = format!("path = \"{}/", folder.display());
        write_manifest(&copy, &manifest.replace("path = \"", &anchored));
        fs::copy(source.join("src/lib.rs"), copy.join("src/lib.rs")).unwrap();

        let cargo = Cargo::in_folder("outside-plugins");
        cargo.run(&copy, &["build"]);
        let built = cargo.output(&format!("debug/libmca_btl_{name}.so"));
        fs::copy(built, plugin.file()).unwrap();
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
        Job::compiled("network/traffic.c").mca("mca_base_component_path", self.path())
    }

    /// Makes this plugin the only transport between the ranks of `job`.
    pub fn carry(&self, job: Job) -> Job {
        job.mca("mca_base_component_path", self.path())
            .mca("btl", format!("self,{}", self.name))
    }
}
