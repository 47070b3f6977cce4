//! How a launcher hands its settings to ranks, on any host, without losing their sources.

use std::env;
use std::path::{Path, PathBuf};

use crate::setting::LAUNCHER_PREFIX;
use crate::{Error, ParameterFile, Registry, Setting, Source};

/// The variable through which ranks receive [`Launch::forwarded`].
pub const FORWARD_VARIABLE: &str = "TRUNKLINE_LAUNCH_PARAMS";

/// Linux refuses to start a program with a variable of 128 KiB.
const MAX_FORWARD_BYTES: usize = 120 << 10;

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
                return Err(setting.invalid(reason));
            }
            launch.settings.push(setting);
        }
        launch
            .settings
            .extend(Setting::from_environment(env::vars_os()));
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
        settings.extend(Setting::with_prefixes(&[LAUNCHER_PREFIX], env::vars_os()));
        Registry::with_files(settings, prefix)
    }

    /// The tune files' `-x` options: a variable, and its value unless that is to be inherited.
    pub fn exports(&self) -> &[(String, Option<String>)] {
        &self.exports
    }

    /// The value of [`FORWARD_VARIABLE`] for every rank. Set it even when it is empty, so that a
    /// job started from inside another does not inherit that one's.
    pub fn forwarded(&self) -> Result<String, Error> {
        let words: Vec<String> = self.settings.iter().flat_map(encode).collect();
        let text = shlex::try_join(words.iter().map(String::as_str))
            .map_err(|cause| Error::Forward(cause.to_string()))?;
        if text.len() > MAX_FORWARD_BYTES {
            return Err(Error::Forward(format!(
                "the settings take {} bytes and the limit is {MAX_FORWARD_BYTES}; \
                 move some to ~/.trunkline/mca-params.toml",
                text.len()
            )));
        }
        Ok(text)
    }
}

/// Name, value, then the source as a tag and a place; the tag of a tune file is the line.
fn encode(setting: &Setting) -> [String; 4] {
    let (tag, place) = match &setting.source {
        Source::Environment(variable) => ("env".to_owned(), variable.clone()),
        Source::Tune { path, line } => (line.to_string(), path.display().to_string()),
        _ => ("mca".to_owned(), String::new()),
    };
    [setting.name.clone(), setting.value.clone(), tag, place]
}

pub(crate) fn decode(text: &str) -> Result<Vec<Setting>, Error> {
    let decode_one = |words: &[String]| {
        let [name, value, tag, place] = words else {
            return None;
        };
        let source = match tag.as_str() {
            "mca" => Source::CommandLine,
            "env" => Source::Environment(place.clone()),
            line => Source::Tune {
                path: place.into(),
                line: line.parse().ok()?,
            },
        };
        Some(Setting::new(name, value, source))
    };
    shlex::split(text)
        .and_then(|words| words.chunks(4).map(decode_one).collect())
        .ok_or_else(|| Error::Forward("not as mpirun wrote it; unset this variable".to_owned()))
}

/// Whatever reads as forwarded settings must be forwarded unchanged.
#[cfg(fuzzing)]
pub fn fuzz_forwarded(text: &str) {
    let launch = Launch {
        settings: decode(text).unwrap_or_default(),
        exports: Vec::new(),
    };
    if let Ok(written) = launch.forwarded() {
        assert_eq!(decode(&written).unwrap(), launch.settings);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarding_keeps_awkward_values_and_every_source() {
        let tune = Source::Tune {
            path: "my dir/it's.conf".into(),
            line: 7,
        };
        let settings = vec![
            Setting::new(
                "a",
                "two  words \"quoted\" $HOME #\n^x\\ é",
                Source::CommandLine,
            ),
            Setting::new("b", "", Source::Environment("OMPI_MCA_b".into())),
            Setting::new("c", "1", tune),
        ];
        let launch = Launch {
            settings: settings.clone(),
            exports: Vec::new(),
        };
        assert_eq!(decode(&launch.forwarded().unwrap()).unwrap(), settings);
        assert!(decode("a b mca").is_err());
    }
}
