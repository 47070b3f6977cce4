//! The questions that build systems ask a wrapper, in Open MPI's and MPICH's spellings.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, Command};

use crate::flags::Flags;
use crate::language::Language;

/// A question that is answered instead of compiling.
#[derive(Clone, Copy)]
pub enum Probe {
    Command,
    CompileCommand,
    LinkCommand,
    Compiler,
    CompileFlags,
    LinkFlags,
    IncludeDirs,
    LibraryDirs,
    Libraries,
    Version,
}

/// Each probe's spellings, which take one dash or two, and its help.
const PROBES: [(Probe, &[&str], &str); 10] = [
    (
        Probe::Command,
        &["show", "showme"],
        "Print the command instead of running it",
    ),
    (
        Probe::CompileCommand,
        &["compile-info", "compile_info"],
        "Print the command that compiles",
    ),
    (
        Probe::LinkCommand,
        &["link-info", "link_info"],
        "Print the command that links",
    ),
    (Probe::Compiler, &["showme:command"], "Print the compiler"),
    (
        Probe::CompileFlags,
        &["showme:compile", "show-compile-info"],
        "Print the compiler's flags",
    ),
    (
        Probe::LinkFlags,
        &["showme:link", "show-link-info"],
        "Print the linker's flags",
    ),
    (
        Probe::IncludeDirs,
        &["showme:incdirs"],
        "Print the folder of headers",
    ),
    (
        Probe::LibraryDirs,
        &["showme:libdirs"],
        "Print the folder of libraries",
    ),
    (
        Probe::Libraries,
        &["showme:libs"],
        "Print the libraries' names",
    ),
    (
        Probe::Version,
        &["showme:version"],
        "Print Trunkline's version",
    ),
];

impl Probe {
    /// Takes the first probe out of `arguments`.
    pub fn take(arguments: &mut Vec<OsString>) -> Result<Option<Self>> {
        for (index, argument) in arguments.iter().enumerate() {
            let Some(name) = argument.to_str().and_then(|text| text.strip_prefix('-')) else {
                continue;
            };
            let name = name.strip_prefix('-').unwrap_or(name);
            if let Some((probe, ..)) = PROBES.iter().find(|(_, names, _)| names.contains(&name)) {
                arguments.remove(index);
                return Ok(Some(*probe));
            }
            if name.starts_with("showme:") {
                bail!("unknown option {argument:?}; --help lists them");
            }
        }
        Ok(None)
    }

    pub fn answer(self, flags: &Flags) -> String {
        let words = match self {
            Self::Command => flags.command_with(flags.may_link()),
            Self::CompileCommand => flags.command_with(false),
            Self::LinkCommand => flags.command_with(true),
            Self::Compiler => flags.compiler.clone(),
            Self::CompileFlags => flags.compile(),
            Self::LinkFlags => flags.link(),
            Self::IncludeDirs => vec![flags.include_dir.clone().into()],
            Self::LibraryDirs => vec![flags.library_dir.clone().into()],
            Self::Libraries => flags.libraries.iter().map(OsString::from).collect(),
            Self::Version => vec!["Trunkline".into(), env!("CARGO_PKG_VERSION").into()],
        };
        let quoted: Vec<String> = words
            .iter()
            .map(|word| quote(&word.to_string_lossy()))
            .collect();
        quoted.join(" ")
    }
}

/// Quotes for a shell, in the one form that CMake also reads: `-I"/a b"`.
fn quote(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "+,-./:=@_".contains(c))
    {
        return word.to_owned();
    }
    let option = ["-I", "-L", "-Wl,"]
        .into_iter()
        .find(|option| word.starts_with(option));
    let (option, value) = word.split_at(option.map_or(0, str::len));
    let escape = |text: String, special: char| text.replace(special, &format!("\\{special}"));
    let value = ['\\', '"', '$', '`']
        .into_iter()
        .fold(value.to_owned(), escape);
    format!("{option}\"{value}\"")
}

/// Describes the wrapper for its help. Arguments are not parsed with it: most are the compiler's.
pub fn command(language: &Language) -> Command {
    let probes = PROBES.map(|(_, names, help)| {
        let flag = Arg::new(names[0]).long(names[0]).action(ArgAction::SetTrue);
        flag.visible_aliases(&names[1..]).help(help)
    });
    let [ours, open_mpi, mpich] = language.variables;
    let library = language.libraries[0];
    Command::new(language.wrapper)
        .version(env!("CARGO_PKG_VERSION"))
        .disable_version_flag(true)
        .about(format!(
            "Compile and link {} programs with Trunkline's lib{library}",
            language.name
        ))
        .arg(
            Arg::new("ARGUMENT")
                .num_args(0..)
                .help("Files and options for the compiler"),
        )
        .args(probes)
        .after_help(format!(
            "Options take one dash or two. The compiler is {}, unless {ours}, {open_mpi} or \
             {mpich} names another.",
            language.default_compiler
        ))
}
