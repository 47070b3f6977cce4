//! Answers under the name `ompi_info`, in the forms that scripts expect of Open MPI's.

mod lines;

use std::env;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use mca_params::Launch;

use crate::listing::Listing;
use lines::{Line, OPEN_MPI_VERSION};

const NAME: &str = "ompi_info";

/// Describe Trunkline to scripts that were written for Open MPI; trunkline-info says more
#[derive(Parser)]
#[command(name = NAME, args_override_self = true)]
pub struct Arguments {
    /// Print everything
    #[arg(short, long)]
    all: bool,

    /// Print the version of Open MPI that Trunkline follows, and its own
    #[arg(short = 'V', long)]
    version: bool,

    /// Print the languages and features
    #[arg(short, long)]
    config: bool,

    /// Print the processor's and the system's type
    #[arg(long)]
    arch: bool,

    /// Print a folder of the installation, such as prefix, libdir or incdir, or all
    #[arg(long, value_name = "NAME")]
    path: Vec<String>,

    /// Print parameters: `--param btl tcp`, `--param all all`
    #[arg(long, alias = "params", num_args = 2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,

    /// Print fields between colons
    #[arg(long, alias = "parseable")]
    parsable: bool,

    /// Print for people, which is the default
    #[arg(long, overrides_with = "parsable")]
    pretty_print: bool,

    /// Has no effect: every parameter has level 1
    #[arg(short, long)]
    level: Option<u8>,

    /// Set a parameter, as for mpirun
    #[arg(long, alias = "gmca", num_args = 2, value_names = ["NAME", "VALUE"])]
    #[arg(allow_hyphen_values = true)]
    mca: Vec<String>,
}

pub fn is_called() -> bool {
    (env::args_os().next()).is_some_and(|name| Path::new(&name).ends_with(NAME))
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut out = io::stdout().lock();
    if arguments.version {
        let own = trunkline::raw::library_version();
        writeln!(out, "Open MPI v{OPEN_MPI_VERSION}\n\nThis is {own}.")?;
    }
    for line in gather(arguments)? {
        match arguments.parsable {
            true => write!(out, "{}", line.parsable)?,
            false => write!(out, "{}", line.pretty)?,
        }
    }
    Ok(())
}

fn gather(arguments: &Arguments) -> Result<Vec<Line>> {
    let program = env::current_exe()?;
    let prefix = (program.ancestors().nth(2)).context("the program is in no installation")?;
    let is_asked = arguments.version || arguments.config || arguments.arch;
    let is_summary =
        arguments.all || !is_asked && arguments.path.is_empty() && arguments.param.is_empty();

    let mut lines = Vec::new();
    if is_summary {
        lines.extend(lines::versions());
    }
    let usual = is_summary.then_some(if arguments.all { "all" } else { "prefix" });
    for name in usual
        .into_iter()
        .chain(arguments.path.iter().map(|it| &**it))
    {
        lines.extend(lines::paths(prefix, name)?);
    }
    if is_summary || arguments.arch {
        lines.push(lines::architecture());
    }
    if is_summary || arguments.config {
        lines.extend(lines::features(prefix));
    }
    if is_summary || !arguments.param.is_empty() {
        let mca = arguments.mca.chunks(2).map(|pair| (&pair[0], &pair[1]));
        let listing = Listing::gather(&Launch::new(mca, &[])?)?;
        let is_chosen = |framework: &str, component: &str| {
            arguments.param.as_chunks().0.iter().any(|[one, other]| {
                let other = if other == "vader" { "sm" } else { other };
                ["all", framework].contains(&&**one) && ["all", component].contains(&other)
            })
        };
        lines.extend(lines::components(&listing, |framework, component| {
            is_summary || is_chosen(framework, component)
        }));
        lines.extend(lines::parameters(&listing, |framework, component| {
            arguments.all || is_chosen(framework, component)
        }));
    }
    Ok(lines)
}
