//! The questions that build systems ask a wrapper, in Open MPI's and MPICH's spellings.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, Command};

use crate::flags::Flags;
use crate::language::Language;

/// A question that is answered instead of compiling.
pub struct Probe {
    /// Its spellings, which take one dash or two.
    names: &'static [&'static str],
    help: &'static str,
    words: fn(&Flags) -> Vec<OsString>,
}

const PROBES: [Probe; 10] = [
    Probe {
        names: &["show", "showme"],
        help: "Print the command instead of running it",
        words: |flags| flags.command_with(flags.may_link()),
    },
    Probe {
        names: &["compile-info", "compile_info"],
        help: "Print the command that compiles",
        words: |flags| flags.command_with(false),
    },
    Probe {
        names: &["link-info", "link_info"],
        help: "Print the command that links",
        words: |flags| flags.command_with(true),
    },
    Probe {
        names: &["showme:command"],
        help: "Print the compiler",
        words: |flags| flags.compiler.clone(),
    },
    Probe {
        names: &["showme:compile", "show-compile-info"],
        help: "Print the compiler's flags",
        words: Flags::compile,
    },
    Probe {
        names: &["showme:link", "show-link-info"],
        help: "Print the linker's flags",
        words: Flags::link,
    },
    Probe {
        names: &["showme:incdirs"],
        help: "Print the folder of headers",
        words: |flags| vec![flags.include_dir.clone().into()],
    },
    Probe {
        names: &["showme:libdirs"],
        help: "Print the folder of libraries",
        words: |flags| vec![flags.library_dir.clone().into()],
    },
    Probe {
        names: &["showme:libs"],
        help: "Print the libraries' names",
        words: |flags| flags.language.libraries.iter().map(Into::into).collect(),
    },
    Probe {
        names: &["showme:version"],
        help: "Print Trunkline's version",
        words: |_| vec!["Trunkline".into(), env!("CARGO_PKG_VERSION").into()],
    },
];

impl Probe {
    /// Takes the first probe out of `arguments`.
    pub fn take(arguments: &mut Vec<OsString>) -> Result<Option<Self>> {
        for (index, argument) in arguments.iter().enumerate() {
            let Some(name) = argument.to_str().and_then(|text| text.strip_prefix('-')) else {
                continue;
            };
            let name = name.strip_prefix('-').unwrap_or(name);
            if let Some(probe) = PROBES.into_iter().find(|probe| probe.names.contains(&name)) {
                arguments.remove(index);
                return Ok(Some(probe));
            }
            if name.starts_with("showme:") {
                bail!("unknown option {argument:?}; --help lists them");
            }
        }
        Ok(None)
    }

    pub fn answer(self, flags: &Flags) -> String {
        let words = (self.words)(flags).into_iter();
        let quoted: Vec<_> = words.map(|word| quote(&word.to_string_lossy())).collect();
        quoted.join(" ")
    }
}

/// Quotes for a shell, in the one form that CMake also reads: `-I"/a b"`.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "+,-./:=@_".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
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
    let probes = PROBES.map(|Probe { names, help, .. }| {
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
