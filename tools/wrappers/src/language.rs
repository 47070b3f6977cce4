//! Chooses the compiler, macros and libraries from the name under which the wrapper was called.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};

/// One wrapper's compiler, headers and libraries.
pub struct Language {
    pub wrapper: &'static str,
    pub name: &'static str,
    pub default_compiler: &'static str,
    /// Variables that name another compiler; the first wins.
    pub variables: [&'static str; 3],
    pub macros: &'static [&'static str],
    pub libraries: &'static [&'static str],
}

const C: Language = Language {
    wrapper: "mpicc",
    name: "C",
    default_compiler: "cc",
    variables: ["TRUNKLINE_CC", "OMPI_CC", "MPICH_CC"],
    macros: &[],
    libraries: &["mpi"],
};

const C_STANDARD_ABI: Language = Language {
    wrapper: "mpicc_abi",
    macros: &["MPI_ABI"],
    libraries: &["mpi_abi"],
    ..C
};

const CXX: Language = Language {
    wrapper: "mpicxx",
    name: "C++",
    default_compiler: "c++",
    variables: ["TRUNKLINE_CXX", "OMPI_CXX", "MPICH_CXX"],
    ..C
};

const FORTRAN: Language = Language {
    wrapper: "mpifort",
    name: "Fortran",
    default_compiler: "gfortran",
    variables: ["TRUNKLINE_FC", "OMPI_FC", "MPICH_FC"],
    libraries: &["mpifort", "mpi"],
    ..C
};

/// MPICH's options that name another compiler.
const COMPILER_OPTIONS: [&str; 3] = ["-cc=", "-cxx=", "-fc="];

impl Language {
    pub fn for_wrapper(called_as: &Path) -> &'static Self {
        match called_as.file_stem().and_then(|name| name.to_str()) {
            Some("mpicxx" | "mpic++" | "mpiCC") => &CXX,
            Some("mpifort" | "mpif90" | "mpif77") => &FORTRAN,
            Some("mpicc_abi") => &C_STANDARD_ABI,
            _ => &C,
        }
    }

    /// The compiler's command, such as `ccache gcc`. Takes `-cc=...` out of `arguments`.
    pub fn compiler(&self, arguments: &mut Vec<OsString>) -> Result<Vec<OsString>> {
        let mut chosen = (self.variables.iter())
            .find_map(|variable| env::var(variable).ok().filter(|value| !value.is_empty()));
        arguments.retain(|argument| {
            let text = argument.to_str().unwrap_or_default();
            let named = COMPILER_OPTIONS
                .iter()
                .find_map(|option| text.strip_prefix(option));
            chosen = named.map(str::to_owned).or(chosen.take());
            named.is_none()
        });
        let text = chosen.as_deref().unwrap_or(self.default_compiler);
        if Path::new(text).is_absolute() && Path::new(text).is_file() {
            return Ok(vec![text.into()]);
        }
        let words = (shlex::split(text).filter(|words| !words.is_empty()))
            .with_context(|| format!("the compiler {text:?} is empty or has an unclosed quote"))?;
        Ok(words.into_iter().map(OsString::from).collect())
    }
}
