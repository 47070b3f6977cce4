//! `trunkline-info`: what is installed, how it is set, and how fast it is.

mod calibrate;
mod check_hosts;
mod format;
mod listing;
mod measure;
mod ompi_info;

use std::env;
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser};
use mca_params::Launch;

use crate::listing::Listing;
use crate::measure::Jobs;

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

    /// Check that a transport plugin keeps the rules of the plugin ABI
    #[arg(long, value_name = "FILE.so", group = "format")]
    check_plugin: Option<PathBuf>,

    /// Check the InfiniBand and RoCE ports of two hosts, and each rail between them [default: the
    /// first two hosts of the allocation, or this host]
    #[arg(long, value_name = "HOST,HOST", num_args = 0..=1, value_delimiter = ',')]
    #[arg(group = "format", conflicts_with_all = ["param", "changed"])]
    check_hosts: Option<Vec<String>>,

    /// Measure the transports, and write a parameter file that ranks them by the results
    #[arg(long, group = "format", conflicts_with_all = ["param", "changed"])]
    calibrate: bool,

    /// Calibrate between two hosts, or on one [default: this host]
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "HOST,HOST")]
    #[arg(value_delimiter = ',', requires = "calibrate")]
    host: Vec<String>,

    /// The file that --calibrate writes; it replaces only an unedited calibration
    #[arg(short, long, value_name = "FILE", requires = "calibrate")]
    #[arg(default_value = "trunkline-calibration.toml")]
    output: PathBuf,

    /// Be a rank of a job that --calibrate or --check-hosts starts
    #[arg(long, hide = true, value_name = "REQUEST")]
    calibration_rank: Option<String>,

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
    let outcome = if ompi_info::is_called() {
        trunkline_manual::write_if_asked(ompi_info::Arguments::command);
        ompi_info::run(&ompi_info::Arguments::parse())
    } else {
        trunkline_manual::write_if_asked(Arguments::command);
        run(&Arguments::parse())
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, such as `head`, is no failure.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("trunkline-info: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: &Arguments) -> Result<()> {
    if let Some(request) = &arguments.calibration_rank {
        return measure::be_rank(request);
    }
    let mca = arguments.mca.chunks(2).map(|pair| (&pair[0], &pair[1]));
    let launch = Launch::new(mca, &arguments.tune)?;
    let jobs = |hosts| Jobs::new(hosts, &arguments.mca, &arguments.tune);
    if let Some(hosts) = &arguments.check_hosts {
        return check_hosts::run(jobs(hosts)?);
    }
    match &arguments.check_plugin {
        Some(file) => check_plugin(file, &launch),
        None if arguments.calibrate => calibrate::run(&jobs(&arguments.host)?, &arguments.output),
        None => list(arguments, &launch),
    }
}

fn check_plugin(file: &Path, launch: &Launch) -> Result<()> {
    let parameters = launch.registry(env::current_exe()?.ancestors().nth(2))?;
    trunkline_conformance::check_plugin(&path::absolute(file)?, &parameters, |finding| {
        // The exit status gives the verdict, even if nobody reads to the end.
        let _ = writeln!(io::stdout(), "{finding}");
    })
    .map_err(|broken| anyhow!("{}: {broken}", file.display()))
}

fn list(arguments: &Arguments, launch: &Launch) -> Result<()> {
    let mut listing = Listing::gather(launch)?;
    listing.narrow(&arguments.param)?;
    if arguments.changed {
        listing.components.clear();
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
