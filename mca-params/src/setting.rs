//! A name and a value as the user wrote them, before any declaration gives them a type.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

/// The variable through which ranks receive [`Launch::forwarded`](crate::Launch::forwarded).
pub const FORWARD_VARIABLE: &str = "TRUNKLINE_LAUNCH_PARAMS";

const OUR_PREFIX: &str = "TRUNKLINE_MCA_";
/// The prefixes of the variables that ranks read, and their launcher too.
pub(crate) const PREFIXES: &[&str] = &[OUR_PREFIX, "OMPI_MCA_"];
/// Open MPI 5's prefix for the parameters of its launcher.
pub(crate) const LAUNCHER_PREFIX: &str = "PRTE_MCA_";
/// The installation's file whose settings beat all others.
pub(crate) const OVERRIDE_FILE: &str = "etc/openmpi-mca-params-override.conf";

/// Where a value came from, highest precedence first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Set by the program itself.
    Code,
    /// `--mca name value`.
    CommandLine,
    /// The named variable: `TRUNKLINE_MCA_*`, then `OMPI_MCA_*`.
    Environment(String),
    /// A file given to `--tune`.
    Tune {
        /// The file, on the launcher's host.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
    },
    /// The user's or the installation's parameter file.
    File {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
    },
    /// Nobody set it.
    Default,
}

impl Source {
    /// Lower wins.
    pub fn precedence(&self) -> u8 {
        match self {
            Self::Code => 0,
            Self::File { .. } if self.is_override_file() => 0,
            Self::CommandLine => 1,
            Self::Environment(variable) if variable.starts_with(OUR_PREFIX) => 2,
            Self::Environment(_) => 3,
            Self::Tune { .. } => 4,
            Self::File { .. } => 5,
            Self::Default => 6,
        }
    }

    pub(crate) fn is_override_file(&self) -> bool {
        matches!(self, Self::File { path, .. } if path.ends_with(OVERRIDE_FILE))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code => f.write_str("the program"),
            Self::CommandLine => f.write_str("the command line"),
            Self::Environment(variable) => write!(f, "environment variable {variable}"),
            Self::Tune { path, line } => write!(f, "tune file {}:{line}", path.display()),
            Self::File { path, line } => write!(f, "file {}:{line}", path.display()),
            Self::Default => f.write_str("default"),
        }
    }
}

/// One assignment from one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// The parameter, as the user spelt it.
    pub name: String,
    /// Its text.
    pub value: String,
    /// Where it was written.
    pub source: Source,
}

impl Setting {
    pub(crate) fn new(name: &str, value: &str, source: Source) -> Self {
        Self {
            name: name.trim().to_owned(),
            value: value.trim().to_owned(),
            source,
        }
    }

    /// The settings in this process's variables that begin with one of `prefixes`.
    pub(crate) fn from_environment(prefixes: &[&str]) -> Vec<Self> {
        let parse = |(variable, value): (OsString, OsString)| {
            let variable = variable.to_str()?;
            let name = prefixes.iter().find_map(|it| variable.strip_prefix(it))?;
            let source = Source::Environment(variable.to_owned());
            Some(Self::new(name, &value.to_string_lossy(), source))
        };
        std::env::vars_os().filter_map(parse).collect()
    }

    /// Whether this sets the parameter `name`, given that `vader` is another name of `sm`.
    pub(crate) fn sets(&self, name: &str) -> bool {
        self.name == name
            || (self.name.strip_prefix("btl_vader_"))
                .is_some_and(|rest| name.strip_prefix("btl_sm_") == Some(rest))
    }
}
