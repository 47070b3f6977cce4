//! The functions, from `table/functions/`.

use anyhow::{Context, Result, bail, ensure};

use crate::Abi;
use crate::kinds::{Argument, Kinds, Parameter};

macro_rules! chapter_files {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../table/functions/", $name, ".txt")))),*]
    };
}

const CHAPTERS: [(&str, &str); 18] = chapter_files![
    "environment",
    "point_to_point",
    "requests",
    "datatypes",
    "collectives",
    "communicators",
    "attributes",
    "topologies",
    "errors",
    "info",
    "processes",
    "windows",
    "files",
    "tools",
    "interop",
    "fault_tolerance",
    "extensions",
    "foreign"
];

/// A row's name that starts with none of these gets `MPI_` before it.
const FULL_NAMES: [&str; 3] = ["MPIX_", "MPIR_", "OMPI_"];

/// One file of functions.
pub struct Chapter {
    /// The file's first line.
    pub title: String,
    /// Its rows, with the other forms of each collective added.
    pub functions: Vec<Function>,
}

/// The three forms of a collective, which share an implementation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `MPI_Bcast`.
    Blocking,
    /// `MPI_Ibcast`.
    Nonblocking,
    /// `MPI_Bcast_init`.
    Persistent,
}

/// The Rust function behind a row.
#[derive(Clone, Debug)]
pub struct Implementation {
    /// Its path from `capi/src/calls`, or the whole call if the row gives the arguments.
    pub path: String,
    /// Whether it returns a `Result`.
    pub fallible: bool,
}

/// One MPI function, with its large-count variant if it has one.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// Its full C name.
    pub name: String,
    /// Its arguments, in C's order.
    pub arguments: Vec<Argument>,
    /// What it returns, if not an error code.
    pub returns: Option<Parameter>,
    /// Its form, if it is a collective.
    pub form: Option<Form>,
    /// What carries it out, if it is supported.
    pub implementation: Option<Implementation>,
    /// What to call when an argument is rejected, so that other ranks do not wait for this one.
    pub decline: Option<String>,
    /// The parameters at which a plain `MPI_ERR_ARG` from `raw` points.
    pub blamed: Vec<String>,
    /// Whether its binding is compiled once for each ABI, for speed.
    pub hot: bool,
    /// Whether it always fails, so that its arguments need no conversion.
    pub refused: bool,
    /// Whether the implementation takes the `Call` as its first argument.
    pub wants_call: bool,
    /// Whether C may pass further arguments.
    pub variadic: bool,
    /// Whether it is another library's extension, which only C has.
    pub is_foreign: bool,
    /// The name of its file in the table.
    pub chapter: &'static str,
    /// Another library's name for it.
    pub alias: Option<String>,
    /// The ABIs that its row names.
    named: Vec<Abi>,
}

impl Function {
    /// Its C parameters.
    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.arguments
            .iter()
            .flat_map(|argument| &argument.parameters)
    }

    /// The C type of what it returns, if not an error code.
    pub(crate) fn result_type(&self) -> Option<&str> {
        self.returns.as_ref().map(|value| value.c_type(false))
    }

    /// Whether `abi` has it.
    pub fn is_in(&self, abi: Abi) -> bool {
        // Open MPI's library keeps the standard's removed functions, as MPICH's does.
        let has_all = abi.library() == Abi::OpenMpi && !self.is_foreign;
        has_all || self.named.is_empty() || self.named.contains(&abi.library())
    }

    /// Its C names, each with whether it is the large-count variant.
    pub fn variants(&self) -> Vec<(String, bool)> {
        let mut variants = vec![(self.name.clone(), false)];
        if self.parameters().any(Parameter::grows) {
            variants.push((format!("{}_c", self.name), true));
        }
        variants
    }

    /// Those of its variants that `abi` has. Open MPI's has no large counts.
    pub fn variants_in(&self, abi: Abi) -> Vec<(String, bool)> {
        let mut variants = self.variants();
        variants.retain(|&(_, large)| self.is_in(abi) && !(large && abi.library() == Abi::OpenMpi));
        variants
    }

    /// Parses `Name(arguments) [-> kind] [flags] [=> call[?]] [else path]`.
    fn parse(row: &str, kinds: &Kinds) -> Result<Function> {
        let (name, rest) = row.split_once('(').context("expected `(`")?;
        let (arguments, rest) = rest.split_once(')').context("expected `)`")?;
        let prefix = if FULL_NAMES.iter().any(|start| name.starts_with(start)) {
            ""
        } else {
            "MPI_"
        };
        let mut function = Function {
            name: format!("{prefix}{name}"),
            arguments: kinds.arguments(arguments)?,
            ..Function::default()
        };
        let (rest, decline) = split_off(rest, " else ");
        let (flags, implementation) = split_off(rest, " => ");
        function.decline = decline.map(str::to_owned);
        function.implementation = implementation.map(|path| Implementation {
            path: path.trim_end_matches('?').to_owned(),
            fallible: path.ends_with('?'),
        });
        let mut words = flags.split_whitespace();
        while let Some(word) = words.next() {
            let mut operand =
                |what| (words.next()).with_context(|| format!("expected a {what} after `{word}`"));
            match word {
                "->" => function.returns = kinds.argument(operand("kind")?)?.parameters.pop(),
                "alias" => function.alias = Some(operand("name")?.to_owned()),
                "blames" => {
                    let name = operand("name")?;
                    let exists = function.parameters().any(|each| each.name == name);
                    ensure!(exists, "there is no parameter `{name}` to blame");
                    function.blamed.push(name.to_owned());
                }
                "call" => function.wants_call = true,
                "collective" => function.form = Some(Form::Blocking),
                "hot" => function.hot = true,
                "refused" => function.refused = true,
                "mpich" => function.named.push(Abi::Mpich),
                "openmpi" => function.named.push(Abi::OpenMpi),
                "variadic" => function.variadic = true,
                _ => bail!("unknown flag `{word}`"),
            }
        }
        Ok(function)
    }

    /// The non-blocking and persistent forms of a blocking collective.
    fn other_forms(&self, kinds: &Kinds) -> Result<[Function; 2]> {
        let derive = |name: String, form: Form, extra: &str| -> Result<Function> {
            let mut function = Function {
                alias: (form == Form::Persistent).then(|| name.replace("MPI_", "MPIX_")),
                name,
                form: Some(form),
                hot: false,
                refused: false,
                ..self.clone()
            };
            function.arguments.extend(kinds.arguments(extra)?);
            Ok(function)
        };
        let stem = self.name.trim_start_matches("MPI_").to_lowercase();
        Ok([
            derive(format!("MPI_I{stem}"), Form::Nonblocking, "out request")?,
            derive(
                format!("{}_init", self.name),
                Form::Persistent,
                "info, out request",
            )?,
        ])
    }
}

/// What precedes `separator`, and what follows it if it is there.
fn split_off<'a>(text: &'a str, separator: &str) -> (&'a str, Option<&'a str>) {
    let (before, after) = text.split_once(separator).unzip();
    (before.unwrap_or(text), after)
}

pub(crate) fn load(kinds: &Kinds) -> Result<Vec<Chapter>> {
    let mut chapters = Vec::new();
    for (file, text) in CHAPTERS {
        let mut functions = Vec::new();
        for row in crate::rows::rows(text) {
            let mut function =
                Function::parse(&row, kinds).with_context(|| format!("{file}.txt: {row}"))?;
            function.is_foreign = file == "foreign";
            function.chapter = file;
            let others = function
                .form
                .map(|_| function.other_forms(kinds))
                .transpose()?;
            functions.push(function);
            functions.extend(others.into_iter().flatten());
        }
        let title = text.lines().next().unwrap_or(file).trim_start_matches("# ");
        chapters.push(Chapter {
            title: title.to_owned(),
            functions,
        });
    }
    Ok(chapters)
}
