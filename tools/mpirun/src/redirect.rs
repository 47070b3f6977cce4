//! Sets the variables that make a program load Trunkline's libraries, whichever MPI it was built
//! for.
//!
//! `LD_LIBRARY_PATH` loses against an RPATH and against a library that is opened by its path. The
//! audit library, from `tools/redirect`, wins against both.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mca_params::Registry;
use serde::{Deserialize, Serialize};

use crate::params;

const AUDITOR: &str = "trunkline/redirect.so";
const SUPPRESSIONS: &str = "trunkline/valgrind.supp";
/// The loader ignores a longer entry of `LD_AUDIT`.
const LONGEST_AUDITOR: usize = 254;

/// The value of [`params::REDIRECT`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Redirect {
    is_on: bool,
}

impl Redirect {
    pub fn new(registry: &mut Registry) -> Result<Self> {
        let is_on = registry.register(params::REDIRECT)?.as_bool() == Some(true);
        Ok(Self { is_on })
    }

    /// The variables to change on this host, given their values so far. Empty means unset.
    pub fn variables(
        self,
        prefix: Option<&Path>,
        value_of: impl Fn(&str) -> Option<OsString>,
    ) -> Vec<(&'static str, OsString)> {
        let Some(lib) = prefix.map(|it| it.join("lib")).filter(|lib| lib.is_dir()) else {
            return Vec::new();
        };
        // An enclosing job or the module file may have added our entries already.
        let list = |name, first: Option<PathBuf>, is_ours: &dyn Fn(&Path) -> bool| {
            let old = value_of(name).filter(|old| !old.is_empty());
            let others = old.iter().flat_map(env::split_paths);
            let entries = first.into_iter().chain(others.filter(|it| !is_ours(it)));
            let entries: Vec<_> = entries.map(PathBuf::into_os_string).collect();
            (name, entries.join(":".as_ref()))
        };
        let folder = self.is_on.then(|| lib.clone());
        let auditor = self.auditor(prefix).ok();
        let mut variables = vec![
            list("LD_LIBRARY_PATH", folder, &|entry| entry == lib),
            list("LD_AUDIT", auditor.clone(), &|it| it.ends_with(AUDITOR)),
        ];
        let mut options = OsString::from("--suppressions=");
        options.push(lib.join(SUPPRESSIONS));
        // Valgrind has no quoting.
        if auditor.is_some() && !(options.as_encoded_bytes().iter()).any(u8::is_ascii_whitespace) {
            if let Some(old) = value_of("VALGRIND_OPTS") {
                options.extend([" ".into(), old]);
            }
            variables.push(("VALGRIND_OPTS", options));
        }
        variables
    }

    /// The audit library, or why this host does without it.
    pub fn auditor(self, prefix: Option<&Path>) -> Result<PathBuf, &'static str> {
        if !self.is_on {
            return Err("--no-redirect is given, or mpi_redirect is false");
        }
        let file = prefix.map(|prefix| prefix.join("lib").join(AUDITOR));
        let file = (file.filter(|file| file.is_file()))
            .ok_or("this installation has no lib/trunkline/redirect.so")?;
        let bytes = file.as_os_str().as_encoded_bytes();
        if bytes.contains(&b':') || bytes.len() > LONGEST_AUDITOR {
            return Err("Trunkline's path has a colon or is too long for the loader; move it");
        }
        Ok(file)
    }
}
