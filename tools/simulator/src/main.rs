//! `cargo xtask scale`: what collectives and communicators cost on machines too large to time.

mod calibrate;
mod collectives;
mod state;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use trunkline_simulator::{Binding, Form, Job, Kind, Machine, Mapping};

/// Simulates jobs, checks every result, and prints the costs beside their lower bounds.
#[derive(Parser)]
#[command(bin_name = "cargo xtask scale")]
struct Options {
    /// The jobs, each as HOSTSxRANKS with the ranks of one host
    #[arg(long, value_delimiter = ',', value_parser = shape, default_value = "1x16,1x256,8x32,4x256,16x256,64x256")]
    jobs: Vec<(usize, usize)>,
    /// The collectives [default: all]
    #[arg(long, value_delimiter = ',')]
    collectives: Vec<Kind>,
    /// How they are called
    #[arg(long, default_value = "blocking")]
    form: Form,
    /// Deal the ranks out to the hosts in turn
    #[arg(long)]
    map_by_node: bool,
    /// Deal a host's ranks out to its sockets in turn
    #[arg(long)]
    map_by_socket: bool,
    /// Set an MCA parameter
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"])]
    mca: Vec<String>,
    /// Print only what communicators, windows and neighbours cost, which jobs of 100,000 ranks allow
    #[arg(long)]
    state: bool,
    /// Instead, compare the simulator's times with those of two real ranks on this machine
    #[arg(long)]
    calibrate: bool,
}

/// Each rank takes about 150 KB, and a collective's data comes on top.
const MOST_RANKS: usize = 1 << 17;
const MOST_RANKS_WITH_DATA: usize = 1 << 14;

fn shape(text: &str) -> Result<(usize, usize), String> {
    let cores = Machine::CLUSTER.cores[3];
    let numbers = text
        .split_once('x')
        .and_then(|(hosts, ranks)| Some((hosts.parse().ok()?, ranks.parse().ok()?)));
    let fits = |&(hosts, ranks): &(usize, usize)| {
        (1..=cores).contains(&ranks) && (2..=MOST_RANKS).contains(&hosts.saturating_mul(ranks))
    };
    numbers.filter(fits).ok_or(format!(
        "expected a job like 4x64, of 2 to {MOST_RANKS} ranks and at most {cores} on a host"
    ))
}

fn main() -> Result<()> {
    if let Some(outcome) = calibrate::run_if_child() {
        return outcome;
    }
    let mut options = Options::parse();
    if options.calibrate {
        return calibrate::compare();
    }
    if options.collectives.is_empty() {
        options.collectives = Kind::value_variants().to_vec();
    }
    let job = |&(hosts, ranks): &(usize, usize)| Job {
        mapping: if options.map_by_node {
            Mapping::Cyclic
        } else {
            Mapping::Block
        },
        binding: if options.map_by_socket {
            Binding::BySocket
        } else {
            Binding::ByCore
        },
        parameters: options
            .mca
            .chunks(2)
            .map(|pair| (pair[0].clone(), pair[1].clone()))
            .collect(),
        ..Job::new(Machine::CLUSTER, hosts, ranks)
    };
    for job in options.jobs.iter().map(job) {
        ensure!(
            options.state || job.ranks <= MOST_RANKS_WITH_DATA,
            "the data of {} ranks would not fit in memory; add --state, or keep to {MOST_RANKS_WITH_DATA}",
            job.ranks
        );
        println!(
            "\n## {} ranks: {} × {}",
            job.ranks, job.hosts, job.ranks_per_host
        );
        if !options.state {
            collectives::print(&job, &options.collectives, options.form);
        }
        state::print(&job);
    }
    Ok(())
}
