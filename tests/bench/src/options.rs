//! The command line.

use std::path::PathBuf;

use clap::{Parser, value_parser};
use trunkline_tests::target;

use crate::library::Vendor;

/// Runs the same programs on Trunkline and its peers in alternating rounds, and prints Markdown.
///
/// Peers are installed under target/peers, unless TRUNKLINE_PEERS names a folder that holds
/// openmpi/, mpich/ and intel/.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// Only these sets: sm, tcp, crowded, wide-sm, wide-tcp, wide-crowded, applications, overlap, recovery,
    /// instructions, startup, solver, idle, scale, sweep, imb, csum, joined, threads, and as root rails and hosts
    #[arg(long = "set", value_name = "SET", value_delimiter = ',')]
    pub sets: Vec<String>,

    /// Only these cases, each NAME for the set's cases of that name, or NAME[/VARIANT]:SIZE for any
    /// size. tests/bench/src/cases.rs lists the names
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',')]
    pub cases: Vec<String>,

    /// Only these libraries
    #[arg(long = "lib", value_name = "LIBRARY", value_delimiter = ',')]
    #[arg(default_value = "trunkline,openmpi,ucx,mpich,intel")]
    pub libraries: Vec<Vendor>,

    /// Rounds, of which the median counts
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    pub rounds: u32,

    /// How long each case is timed in a round
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(1..=60_000))]
    pub milliseconds: u32,

    /// A parameter for Trunkline
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub mca: Vec<String>,

    /// The most ranks that peers run in the scale set; they take minutes at 256
    #[arg(long, default_value_t = 16, value_name = "RANKS")]
    pub peer_ranks: usize,

    /// Measure this installation instead of building one
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<PathBuf>,

    /// Fail if a call takes more instructions than docs/performance.md records
    #[arg(long)]
    pub check: bool,

    /// Where to write results.md, latency.svg and bandwidth.svg
    #[arg(long, value_name = "DIR", default_value_os_t = target().join("bench"))]
    pub output: PathBuf,
}
