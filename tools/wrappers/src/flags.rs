//! Builds the compiler's command line from the user's arguments and the prefix's flags.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::language::Language;

/// Options with which a compiler stops before linking.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// The user's arguments, and what MPI adds to them.
pub struct Flags {
    pub compiler: Vec<OsString>,
    pub arguments: Vec<OsString>,
    pub include_dir: PathBuf,
    pub library_dir: PathBuf,
    pub language: &'static Language,
}

impl Flags {
    pub fn new(
        language: &'static Language,
        prefix: &Path,
        compiler: Vec<OsString>,
        arguments: Vec<OsString>,
    ) -> Result<Self> {
        let library_dir = prefix.join("lib");
        ensure!(
            !language.libraries.contains(&"mpifort") || library_dir.join("libmpifort.so").exists(),
            "{} has no Fortran bindings; install gfortran, then install Trunkline again",
            prefix.display()
        );
        Ok(Self {
            compiler,
            arguments,
            include_dir: prefix.join("include"),
            library_dir,
            language,
        })
    }

    pub fn compile(&self) -> Vec<OsString> {
        let macros = self.language.macros.iter().map(|name| joined("-D", name));
        macros.chain([joined("-I", &self.include_dir)]).collect()
    }

    pub fn link(&self) -> Vec<OsString> {
        let directory = &self.library_dir;
        let mut flags = vec![joined("-L", directory)];
        // `-Wl,` would split the path at a comma, but more build systems understand it.
        if directory.to_string_lossy().contains(',') {
            flags.extend(["-Xlinker", "-rpath", "-Xlinker"].map(OsString::from));
            flags.push(directory.into());
        } else {
            flags.extend(["-Wl,-rpath".into(), joined("-Wl,", directory)]);
        }
        flags.extend(self.language.libraries.iter().map(|it| joined("-l", it)));
        flags
    }

    /// The whole command, with or without the flags for linking.
    pub fn command_with(&self, link: bool) -> Vec<OsString> {
        let link = if link { self.link() } else { Vec::new() };
        [&self.compiler[..], &self.compile(), &self.arguments, &link].concat()
    }

    /// The command to run. With no input, as in `mpicc -v`, there is nothing to link.
    pub fn command(&self) -> Vec<OsString> {
        let is_input = |word: &OsString| word == "-" || !word.as_encoded_bytes().starts_with(b"-");
        self.command_with(self.may_link() && self.arguments.iter().any(is_input))
    }

    pub fn may_link(&self) -> bool {
        let stops_early = |word: &OsString| NO_LINK.iter().any(|option| word == option);
        !self.arguments.iter().any(stops_early)
    }
}

fn joined(option: &str, value: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([OsStr::new(option), value.as_ref()])
}
