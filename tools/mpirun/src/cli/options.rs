//! The options of `mpirun`, as clap reads them. Their comments are the text of `--help` and of the
//! manual page.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, CommandFactory, Parser, value_parser};

use super::output::{Directive, Display};
use super::placement::{BindTo, MapBy, RankBy};
use super::values::{self, FaultTolerance, Launcher, Stdin, UniverseSize};
use crate::cpu_list::CpuList;
use crate::pattern::Pattern;
use crate::protocol::MAX_RANKS;

pub const PROGRAM_HEADING: &str = "Options for one program";

/// The options of the whole job.
#[derive(Parser, Debug)]
#[command(
    name = "mpirun",
    about = "Start an MPI job on this host or on many",
    long_about = None,
    version = concat!("(Trunkline) ", env!("CARGO_PKG_VERSION")),
    // Horovod and others choose their options by finding these words.
    long_version = concat!("(Trunkline) ", env!("CARGO_PKG_VERSION"), "\n\nIt takes the options of Open MPI."),
    override_usage = "mpirun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...\n       mpirun --status [MPIRUN_PID]",
    after_help = "Long options may be written with one dash, as in -np 4 or -mca btl self,sm.",
    args_override_self = true,
    arg_required_else_help = true
)]
pub struct Options {
    /// Set a parameter (trunkline-info lists them)
    #[arg(long, aliases = ["gmca", "prtemca", "pmixmca", "omca"], num_args = 2,
          value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub mca: Vec<String>,
    /// Read parameters from files
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub tune: Vec<PathBuf>,
    /// Read the programs and their options from a file, one to a line
    #[arg(long, visible_alias = "configfile", value_name = "FILE")]
    pub app: Option<PathBuf>,
    /// Send TCP traffic only over this interface [default: $HYDRA_IFACE, or all]
    #[arg(long, value_name = "NAME")]
    pub iface: Option<String>,
    /// Show which transports serve which peers, and why
    #[arg(long)]
    pub explain: bool,
    /// Leave programs on the MPI library that they were built for (the parameter mpi_redirect)
    #[arg(long)]
    pub no_redirect: bool,
    /// Go on when a rank or a host dies, and tell the survivors (the parameter mpi_ft_enable)
    #[arg(long, value_name = "KIND", ignore_case = true)]
    pub with_ft: Option<FaultTolerance>,
    /// Say what each rank waits for after this long, and end the job [default: $MPIEXEC_TIMEOUT, or never]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub timeout: Option<std::time::Duration>,
    /// Report where the time went, with advice: FILE.html, FILE.json, FILE.txt, or - to print it. May be repeated
    #[arg(long, value_name = "FILE", value_parser = values::report_file)]
    pub report: Vec<PathBuf>,
    /// Start nothing, but write the report of another launcher's job from the folder that its ranks left
    #[arg(long, value_name = "FOLDER", conflicts_with = "command")]
    pub merge_report: Option<PathBuf>,
    /// With --merge-report, wait for ranks that are finalising, and then remove the folder
    #[arg(long, hide = true, requires = "merge_report")]
    pub await_ranks: bool,
    /// Start nothing, but say what each rank of a running job waits for [default: all your jobs here]
    #[arg(long, value_name = "MPIRUN_PID", exclusive = true)]
    pub status: Option<Option<u32>>,
    /// Like --status, but list every rank with its host, its process id and its line
    #[arg(long, value_name = "MPIRUN_PID", exclusive = true)]
    pub list_ranks: Option<Option<u32>>,
    /// Accepted for other launchers' scripts; Trunkline needs none of them
    #[arg(long, action = ArgAction::Count, visible_alias = "allow-run-as-root")]
    oversubscribe: u8,

    #[command(flatten)]
    pub environment: EnvironmentOptions,
    #[command(flatten)]
    pub placement: PlacementOptions,
    #[command(flatten)]
    pub io: OutputOptions,
    #[command(flatten)]
    pub remote: RemoteOptions,
    #[command(flatten)]
    pub(super) program: Program,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Environment")]
pub struct EnvironmentOptions {
    /// Give every rank a variable; a final * in a name matches any ending
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    pub export: Vec<OsString>,
    /// Give every rank a variable
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub genv: Vec<OsString>,
    /// Pass these variables to other hosts
    #[arg(
        long,
        alias = "envlist",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    pub genvlist: Vec<OsString>,
    /// Pass all variables to other hosts
    #[arg(long, alias = "envall")]
    pub genvall: bool,
    /// Pass only the variables that are named
    #[arg(long, alias = "envnone", overrides_with = "genvall")]
    pub genvnone: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Placement")]
pub struct PlacementOptions {
    /// Ranks per host
    #[arg(
        short = 'N',
        long,
        visible_alias = "ppn",
        alias = "perhost",
        value_name = "COUNT"
    )]
    #[arg(value_parser = rank_count())]
    pub npernode: Option<u32>,
    /// slot, node, socket, numa, seq or ppr:COUNT:node, then :PE=CORES for several cores per rank
    #[arg(long, value_name = "POLICY")]
    pub map_by: Option<MapBy>,
    /// How ranks are numbered: slot, node, socket, numa, fill or span [default: as they are mapped]
    #[arg(long, value_name = "ORDER")]
    pub rank_by: Option<RankBy>,
    /// A file with lines of "rank N=HOST slot=CORES"
    #[arg(long, alias = "rf", value_name = "FILE")]
    pub rankfile: Option<PathBuf>,
    /// Use only these cores of each host
    #[arg(long, alias = "cpu-list", value_name = "CORES")]
    pub cpu_set: Option<CpuList>,
    /// The same as --map-by :PE=CORES
    #[arg(long, alias = "cpus-per-proc", value_name = "CORES")]
    #[arg(value_parser = rank_count())]
    pub cpus_per_rank: Option<u32>,
    /// Put no rank on this host
    #[arg(long)]
    pub nolocal: bool,
    /// Refuse more ranks than slots
    #[arg(long)]
    pub nooversubscribe: bool,
    /// The value of MPI_UNIVERSE_SIZE [default: the slots of all hosts]
    #[arg(long, value_name = "COUNT", value_parser = values::universe_size)]
    pub usize: Option<UniverseSize>,
    /// none, hwthread, core, l2cache, l3cache, numa or socket, perhaps with :COUNT, or user:0+1,2+3 [default: equal shares of the cores]
    #[arg(long, value_name = "UNIT")]
    pub bind_to: Option<BindTo>,
    /// Count hardware threads as cores
    #[arg(long)]
    pub use_hwthread_cpus: bool,
    /// Show each rank's host and CPUs
    #[arg(long, aliases = ["display-map", "print-rank-map"])]
    pub report_bindings: bool,
    /// Show where ranks run
    #[arg(
        long,
        value_name = "WHAT,...",
        value_delimiter = ',',
        ignore_case = true
    )]
    pub display: Vec<Display>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Input and output")]
pub struct OutputOptions {
    /// Start each line with [job,rank]<stream>:
    #[arg(long)]
    pub tag_output: bool,
    /// Start each line with the rank in brackets
    #[arg(short = 'l', long)]
    pub prepend_rank: bool,
    /// Also write each rank's output under this directory
    #[arg(long, value_name = "DIR")]
    pub output_filename: Option<PathBuf>,
    /// tag, tag-detailed, rank, timestamp, merge, dir=DIR[:nocopy] or file=NAME[:nocopy]
    #[arg(long, value_name = "HOW,...", value_delimiter = ',')]
    pub output: Vec<Directive>,
    /// Start each line with this, where %r is the rank and %h its host
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub prepend_pattern: Option<Pattern>,
    /// Write standard output to files with such names instead
    #[arg(long, value_name = "PATTERN")]
    pub outfile_pattern: Option<Pattern>,
    /// The same for standard error
    #[arg(long, value_name = "PATTERN")]
    pub errfile_pattern: Option<Pattern>,
    /// The rank that reads standard input, or none
    #[arg(long, value_name = "RANK", default_value = "0", value_parser = values::stdin)]
    pub stdin: Stdin,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Other hosts")]
pub struct RemoteOptions {
    /// Where Trunkline is installed on other hosts [default: as here]
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<PathBuf>,
    /// How to reach other hosts [default: the scheduler's way inside an allocation, otherwise ssh]
    #[arg(long, alias = "bootstrap")]
    pub launcher: Option<Launcher>,
    /// The command to use instead of ssh (the parameter plm_rsh_agent)
    #[arg(long, alias = "bootstrap-exec", value_name = "COMMAND")]
    pub launcher_exec: Option<String>,
}

/// One of the programs between colons.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = PROGRAM_HEADING)]
pub struct Program {
    /// The number of ranks [default: one per slot]
    #[arg(short = 'n', short_alias = 'c', long = "np", value_name = "COUNT")]
    #[arg(value_parser = rank_count())]
    pub count: Option<u32>,
    /// The hosts to use
    #[arg(
        short = 'H',
        long,
        visible_alias = "hosts",
        value_name = "HOST[:SLOTS],..."
    )]
    pub host: Vec<String>,
    /// A file of hosts, in Open MPI's or Hydra's syntax
    #[arg(short = 'f', long, visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// The ranks' working directory
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    /// Directories to search for the program before PATH
    #[arg(long, value_name = "DIR:...")]
    pub path: Option<OsString>,
    /// Give this program's ranks a variable
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub env: Vec<OsString>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present_any = ["app", "status", "list_ranks", "merge_report"])]
    pub command: Vec<OsString>,
}

/// A whole command line.
pub struct CommandLine {
    pub options: Options,
    pub programs: Vec<Program>,
}

fn rank_count() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

/// The definition of the command line, for manual pages and shell completions.
pub fn command() -> clap::Command {
    Options::command()
}
