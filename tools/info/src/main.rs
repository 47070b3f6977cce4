//! `trunkline-info`: what is installed, and how it is set.

mod format;
mod listing;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::listing::Listing;

/// List Trunkline's components, their modules on this host, and the parameters in force
#[derive(Parser)]
#[command(name = "trunkline-info", version)]
struct Arguments {
    /// List only these parameters: `--param btl`, `--param btl tcp`
    #[arg(long, num_args = 1..=2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,

    /// List only the parameters that differ from their defaults
    #[arg(long)]
    changed: bool,

    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,

    /// Print the parameters' defaults and help as a Markdown reference
    #[arg(long, group = "format")]
    markdown: bool,

    /// Set a parameter, as for mpirun
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,

    /// Read parameters from files, as for mpirun
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    tune: Vec<PathBuf>,

    /// Accepted for ompi_info's users; everything is always listed
    #[arg(short, long, hide = true)]
    all: bool,

    /// Accepted for ompi_info's users; everything is always listed
    #[arg(long, hide = true)]
    level: Option<u8>,
}

fn main() -> ExitCode {
    trunkline_manual::write_if_asked(Arguments::command);
    let Err(error) = list(&Arguments::parse()) else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, such as `head`, is no failure.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("trunkline-info: {error}");
    ExitCode::FAILURE
}

fn list(arguments: &Arguments) -> Result<()> {
    let mut listing = Listing::gather(&arguments.mca, &arguments.tune)?;
    listing.narrow(&arguments.param)?;
    if arguments.changed {
        listing
            .parameters
            .retain(|parameter| !parameter.is_default());
    }
    if arguments.markdown {
        listing.generalise();
    }
    let write = match arguments {
        Arguments { json: true, .. } => format::json,
        Arguments { markdown: true, .. } => format::markdown,
        _ => format::text,
    };
    Ok(write(&listing, &mut io::stdout().lock())?)
}
