//! The folder in which generated C and Fortran are compiled, and from which they are installed.

use std::ffi::OsString;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::Command;
use std::thread::ScopedJoinHandle;
use std::{env, fs};

use anyhow::Result;
use trunkline_capi_gen::Table;

use crate::build::Build;
use crate::prefix::Prefix;

pub struct BuildDir<'a> {
    pub table: &'a Table,
    /// The hand-written sources: the repository's `capi`.
    pub sources: PathBuf,
    pub folder: PathBuf,
    pub prefix: &'a Prefix,
}

impl<'a> BuildDir<'a> {
    pub fn new(build: &Build, table: &'a Table, prefix: &'a Prefix) -> Result<Self> {
        let folder = build.target.join("capi").join(build.profile.name());
        fs::create_dir_all(&folder)?;
        Ok(Self {
            table,
            sources: build.root.join("capi"),
            folder,
            prefix,
        })
    }

    /// A command that links the library `soname`, once it is given its inputs.
    pub fn linker(&self, soname: &str) -> Command {
        let mut linker = compiler("CC", "cc");
        linker.current_dir(&self.folder);
        linker.args(["-shared", "-Wl,-z,defs", "-o", soname]);
        linker.arg(format!("-Wl,-soname,{soname}"));
        linker
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.join(name), text)?)
    }

    pub fn install(&self, destination: &str, name: &str) -> Result<()> {
        self.prefix
            .copy(&self.folder.join(name), format!("{destination}/{name}"))
    }

    /// Installs a library, with the other names that linkers and programs know it by.
    pub fn install_library(&self, soname: &str, other_names: &[&str]) -> Result<()> {
        self.install("lib", soname)?;
        (other_names.iter()).try_for_each(|name| self.prefix.link(soname, format!("lib/{name}")))
    }
}

pub fn compiler(variable: &str, default: &str) -> Command {
    Command::new(env::var_os(variable).unwrap_or_else(|| OsString::from(default)))
}

pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
