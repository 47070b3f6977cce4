//! A launcher gathers its settings in a [`Launch`], reads its own parameters from it, and forwards
//! it to the ranks on every host.

use std::path::{Path, PathBuf};

use crate::setting::{LAUNCHER_PREFIX, PREFIXES};
use crate::{Error, ParameterFile, Registry, Setting, Source, forward};

/// The settings known only where the launcher runs: `--mca`, its environment and `--tune` files.
///
/// ```
/// use mca_params::{FORWARD_VARIABLE, Launch};
///
/// let launch = Launch::new([("btl", "self,sm")], &[])?;
/// let mut rank = std::process::Command::new("./app");
/// rank.env(FORWARD_VARIABLE, launch.forwarded()?);
/// # Ok::<(), mca_params::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Launch {
    settings: Vec<Setting>,
    exports: Vec<(String, Option<String>)>,
}

impl Launch {
    /// Gathers the `--mca` pairs, this process's environment and the `--tune` files, of which the
    /// first wins. A name given two different values with `--mca` is an error.
    pub fn new(
        mca: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        tune_files: &[PathBuf],
    ) -> Result<Self, Error> {
        let mut launch = Self::default();
        for (name, value) in mca {
            let setting = Setting::new(name.as_ref(), value.as_ref(), Source::CommandLine);
            let conflicts = |other: &&Setting| other.name == setting.name && **other != setting;
            if let Some(earlier) = launch.settings.iter().find(conflicts) {
                let reason = format!("it is also given as {:?}; keep one", earlier.value);
                return Err(Error::invalid(&setting, reason));
            }
            launch.settings.push(setting);
        }
        launch.settings.extend(Setting::from_environment(PREFIXES));
        for path in tune_files {
            let mut file = ParameterFile::read(path)?;
            for setting in &mut file.settings {
                if let Source::File { line, .. } = setting.source {
                    setting.source = Source::Tune {
                        path: path.clone(),
                        line,
                    };
                }
            }
            launch.settings.extend(file.settings);
            launch.exports.extend(file.exports);
        }
        Ok(launch)
    }

    /// The launcher's own view of the parameters, with this host's files below these settings.
    /// It alone reads `PRTE_MCA_*`.
    pub fn registry(&self, prefix: Option<&Path>) -> Result<Registry, Error> {
        let mut settings = self.settings.clone();
        settings.extend(Setting::from_environment(&[LAUNCHER_PREFIX]));
        Registry::with_files(settings, prefix)
    }

    /// The tune files' `-x` options: a variable, and its value unless that is to be inherited.
    pub fn exports(&self) -> &[(String, Option<String>)] {
        &self.exports
    }

    /// The value of [`crate::FORWARD_VARIABLE`] for every rank. Set it even when it is empty, so
    /// that a job started from inside another does not inherit that one's.
    pub fn forwarded(&self) -> Result<String, Error> {
        forward::encode(&self.settings)
    }
}
