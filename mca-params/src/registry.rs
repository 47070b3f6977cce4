//! The [`Registry`] holds the settings of one process. It is loaded once, each part of the program
//! then declares its parameters, and at the end `unknown` lists the settings that none took.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use crate::setting::{OVERRIDE_FILE, PREFIXES};
use crate::value::split_list;
use crate::{Error, Kind, ParameterFile, Selection, Setting, Source, Unknown, Value};
use crate::{FORWARD_VARIABLE, forward, unknown};

const USER_FILES: [&str; 2] = [".trunkline/mca-params.toml", ".openmpi/mca-params.conf"];
const PREFIX_FILES: [&str; 2] = ["etc/mca-params.toml", "etc/openmpi-mca-params.conf"];

const FILES: Declaration = Declaration::new(
    "mca_base_param_files",
    Kind::List,
    "",
    "Parameter files to read instead of the user's and the installation's; the first wins",
);
const STRICT: Declaration = Declaration::new(
    "mca_base_strict",
    Kind::Bool,
    "false",
    "Make an unknown parameter an error instead of a warning",
);

/// Everything that is said once about a parameter.
#[derive(Clone, Copy, Debug)]
pub struct Declaration<'a> {
    /// `framework_component_parameter`.
    pub name: &'a str,
    /// Its type.
    pub kind: Kind,
    /// Its value when nobody sets it, written as a user would.
    pub default: &'a str,
    /// One sentence for `trunkline-info` and the manual.
    pub help: &'a str,
    /// Other names that set it.
    pub aliases: &'a [&'a str],
}

impl<'a> Declaration<'a> {
    /// A declaration with no aliases.
    pub const fn new(name: &'a str, kind: Kind, default: &'a str, help: &'a str) -> Self {
        Self {
            name,
            kind,
            default,
            help,
            aliases: &[],
        }
    }
}

/// A declared parameter and its value.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// See [`Declaration::name`].
    pub name: String,
    /// See [`Declaration::kind`].
    pub kind: Kind,
    /// See [`Declaration::default`].
    pub default: String,
    /// See [`Declaration::help`].
    pub help: String,
    /// See [`Declaration::aliases`].
    pub aliases: Vec<String>,
    /// The value in force.
    pub value: Value,
    /// Where that came from.
    pub source: Source,
}

impl Parameter {
    /// Whether the value is the default's, whoever set it.
    pub fn is_default(&self) -> bool {
        self.kind.parse(&self.default).as_ref() == Ok(&self.value)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name)
            .chain(&self.aliases)
            .map(String::as_str)
    }
}

/// The settings from every source, and the parameters declared so far.
///
/// The default registry has no settings and reads nothing.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    /// Highest precedence first.
    settings: Vec<Setting>,
    parameters: BTreeMap<String, Parameter>,
    /// The notice of [`Registry::replace_foreign_components`].
    pub(crate) replaced: Option<String>,
}

impl Registry {
    /// Gathers `overrides` (which win, the last first), what the launcher forwarded, the
    /// environment, the user's files and those in `prefix`'s `etc/`. Open MPI's override file there
    /// beats them all.
    pub fn load(
        prefix: Option<&Path>,
        overrides: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Error> {
        let mut settings = from_code(overrides);
        // Before the launcher's copy, so that `-x` or a wrapper script can change a variable.
        settings.extend(Setting::from_environment(PREFIXES));
        if let Some(forwarded) = env::var_os(FORWARD_VARIABLE) {
            settings.extend(forward::decode(&forwarded.to_string_lossy())?);
        }
        Self::with_files(settings, prefix)
    }

    /// A registry with only these settings, which ignores the environment and all files.
    pub fn isolated(
        overrides: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        Self {
            settings: from_code(overrides),
            ..Self::default()
        }
    }

    pub(crate) fn with_files(
        mut settings: Vec<Setting>,
        prefix: Option<&Path>,
    ) -> Result<Self, Error> {
        settings.sort_by_key(|setting| setting.source.precedence());
        let file = prefix.map(|prefix| prefix.join(OVERRIDE_FILE));
        let file = file.filter(|path| path.exists());
        let file = file.map(|path| ParameterFile::read(&path)).transpose()?;
        let overrides = file.unwrap_or_default().settings;
        let mut registry = Self {
            settings: [overrides, settings].concat(),
            ..Self::default()
        };
        let files = match split_list(&registry.register(FILES)?.to_string()) {
            named if named.is_empty() => default_files(prefix),
            named => named.into_iter().map(PathBuf::from).collect(),
        };
        for path in files {
            registry
                .settings
                .extend(ParameterFile::read(&path)?.settings);
        }
        registry.register(STRICT)?;
        Ok(registry)
    }

    /// Declares a parameter and returns its value. Declaring it again returns the same value.
    pub fn register(&mut self, declaration: Declaration<'_>) -> Result<Value, Error> {
        let (name, kind, aliases) = (declaration.name, declaration.kind, declaration.aliases);
        if let Some(known) = self.parameters.get(name) {
            if known.kind != kind {
                let name = name.to_owned();
                return Err(Error::Redeclared {
                    name,
                    first: known.kind,
                    second: kind,
                });
            }
            return Ok(known.value.clone());
        }
        let applies = |setting: &&Setting| {
            setting.sets(name) || aliases.iter().any(|alias| setting.sets(alias))
        };
        let setting = (self.settings.iter().find(applies).cloned())
            .unwrap_or_else(|| Setting::new(name, declaration.default, Source::Default));
        let value = kind
            .parse(&setting.value)
            .map_err(|reason| Error::invalid(&setting, reason))?;
        let parameter = Parameter {
            name: name.to_owned(),
            kind,
            default: declaration.default.to_owned(),
            help: declaration.help.to_owned(),
            aliases: aliases.iter().map(|&alias| alias.to_owned()).collect(),
            value: value.clone(),
            source: setting.source,
        };
        self.parameters.insert(name.to_owned(), parameter);
        Ok(value)
    }

    /// Declares a [`Kind::Bool`] and returns its value.
    pub fn boolean(&mut self, name: &str, default: &str, help: &str) -> Result<bool, Error> {
        let value = self.register(Declaration::new(name, Kind::Bool, default, help))?;
        Ok(value == Value::Bool(true))
    }

    /// Declares a [`Kind::Integer`] and returns its value.
    pub fn integer(&mut self, name: &str, default: &str, help: &str) -> Result<i64, Error> {
        let value = self.register(Declaration::new(name, Kind::Integer, default, help))?;
        Ok(value
            .as_integer()
            .expect("a value has its declaration's kind"))
    }

    /// Declares a [`Kind::Size`] and returns its value.
    pub fn size(&mut self, name: &str, default: &str, help: &str) -> Result<u64, Error> {
        let value = self.register(Declaration::new(name, Kind::Size, default, help))?;
        Ok(value.as_size().expect("a value has its declaration's kind"))
    }

    /// Declares a [`Kind::Text`] and returns its value.
    pub fn text(&mut self, name: &str, default: &str, help: &str) -> Result<String, Error> {
        Ok(self
            .register(Declaration::new(name, Kind::Text, default, help))?
            .to_string())
    }

    /// Declares the list that selects a framework's components, such as `btl`, and reads it.
    pub fn selection(&mut self, name: &str, help: &str) -> Result<Selection, Error> {
        let list = self.register(Declaration::new(name, Kind::List, "", help))?;
        Selection::parse(&list.to_string()).map_err(|reason| self.invalid(name, reason))
    }

    /// The error for a well-formed value of `name` that its user cannot accept, such as a number
    /// out of range or a component that does not exist. It names the value and its source.
    pub fn invalid(&self, name: &str, reason: impl Into<String>) -> Error {
        let setting = match self.get(name) {
            Some(known) => Setting::new(name, &known.value.to_string(), known.source.clone()),
            None => Setting::new(name, "", Source::Default),
        };
        Error::invalid(&setting, reason)
    }

    /// The setting of `name` that wins, whether or not `name` is declared.
    pub fn setting(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.sets(name))
    }

    /// Forgets every setting of `name`, and returns the one that won.
    pub(crate) fn withdraw(&mut self, name: &str) -> Option<Setting> {
        let all: Vec<_> = self.settings.extract_if(.., |it| it.sets(name)).collect();
        all.into_iter().next()
    }

    pub(crate) fn rewrite(&mut self, name: &str, value: &str) {
        if let Some(setting) = self.settings.iter_mut().find(|it| it.sets(name)) {
            setting.value = value.to_owned();
        }
    }

    /// The settings for this run that lose to the override file, each with the winner.
    pub(crate) fn overridden(&self) -> impl Iterator<Item = (&Setting, &Setting)> {
        let fixed = (self.settings.iter()).take_while(|it| it.source.is_override_file());
        let given = (self.settings.iter()).filter(|it| !matches!(it.source, Source::File { .. }));
        given.filter_map(move |loser| {
            let winner = fixed.clone().find(|it| it.name == loser.name)?;
            (winner.value != loser.value).then_some((loser, winner))
        })
    }

    /// The declared parameter `name`.
    pub fn get(&self, name: &str) -> Option<&Parameter> {
        self.parameters.get(name)
    }

    /// Every declared parameter, by name.
    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.values()
    }

    /// The names that are set but not declared; ask once every component has been opened.
    ///
    /// Open MPI's settings that mean nothing here, the launcher's, and those of components that
    /// declared nothing (they were not loaded) are left out.
    pub fn unknown(&self) -> Vec<Unknown> {
        let declared: Vec<&str> = self.parameters().flat_map(Parameter::names).collect();
        unknown::find(&self.settings, &declared)
    }

    /// Whether `mca_base_strict` makes each of [`Registry::unknown`] an error.
    pub fn is_strict(&self) -> bool {
        (self.get(STRICT.name)).is_some_and(|strict| strict.value == Value::Bool(true))
    }
}

fn from_code(
    overrides: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Vec<Setting> {
    let mut settings: Vec<Setting> = (overrides.into_iter())
        .map(|(name, value)| Setting::new(name.as_ref(), value.as_ref(), Source::Code))
        .collect();
    settings.reverse();
    settings
}

fn default_files(prefix: Option<&Path>) -> Vec<PathBuf> {
    let home = env::var_os("HOME").filter(|home| !home.is_empty());
    let user = home
        .iter()
        .flat_map(|home| USER_FILES.map(|file| Path::new(home).join(file)));
    let installed = prefix
        .iter()
        .flat_map(|prefix| PREFIX_FILES.map(|file| environment_of(prefix).join(file)));
    user.chain(installed).filter(|path| path.exists()).collect()
}

/// The Python environment into which the wheel has put `prefix`, or else `prefix` itself.
pub fn environment_of(prefix: &Path) -> &Path {
    let is_in_wheel = prefix.ends_with("libexec/trunkline-wheel");
    (prefix.ancestors().nth(2).filter(|_| is_in_wheel)).unwrap_or(prefix)
}
