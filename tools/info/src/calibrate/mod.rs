//! `--calibrate`: measures each rail between two ranks, and writes the results as parameters.
//!
//! `crossovers` and `ranking` turn the times into figures, and `file` saves them.

mod crossovers;
mod file;
mod ranking;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::measure::{Jobs, Pair, Speed, Task};
use crossovers::{Crossovers, Protocol, Sweeps};
use ranking::Calibrated;

/// Each protocol is timed in this many jobs, since one may share its cores with other work.
const ROUNDS: usize = 4;

/// Calibrates every rail, shows the progress, and writes `output`.
pub fn run(jobs: &Jobs, output: &Path) -> Result<()> {
    let destination = file::Destination::new(output)?;
    let out = &mut io::stdout();
    let survey = jobs.survey()?;
    writeln!(out, "Calibrating {}", survey.place)?;
    let (mut rails, mut failed) = (Vec::new(), Vec::new());
    let count = survey.pairs.len();
    for (number, pair) in (1..).zip(survey.pairs) {
        write!(out, "[{number}/{count}] {} ", pair.label())?;
        match measure(jobs, &pair) {
            Ok(rail) => {
                writeln!(out, " {}; {}", rail.speed, rail.crossovers)?;
                rails.push(rail);
            }
            Err(cause) => {
                writeln!(out, " cannot be measured: {cause:#}")?;
                failed.push(pair);
            }
        }
    }
    for (name, reason) in &survey.unusable {
        writeln!(out, "{name} is left out: {reason}")?;
    }
    ensure!(
        !rails.is_empty(),
        "no transport could be measured, so {} was not written",
        output.display()
    );

    ranking::level_latencies(&mut rails);
    for change in ranking::promote(&mut rails) {
        writeln!(out, "{change}")?;
    }
    let demoted = ranking::demote(&failed, &rails);
    destination.write(&file::describe(&survey.place, &rails, &demoted))?;
    let name = output.to_string_lossy();
    let name = shlex::try_quote(&name)?;
    writeln!(out, "Wrote {name}. To use it: mpirun --tune {name} ...")?;
    Ok(())
}

/// Runs the jobs for one rail, and prints a dot for each.
fn measure(jobs: &Jobs, pair: &Pair) -> Result<Calibrated> {
    let tick = || write!(io::stdout(), ".").and_then(|()| io::stdout().flush());
    tick()?;
    let speed: Speed = jobs.measure(pair, Task::Speed, &[])?;
    let mut sweeps = Sweeps::default();
    for _ in 0..ROUNDS {
        for protocol in Protocol::offered(pair.rdma()) {
            tick()?;
            let times = jobs.measure(pair, Task::Sweep, &protocol.forced().settings())?;
            sweeps.add(protocol, times);
        }
    }
    let own = &pair.ends[0];
    let present = Crossovers {
        eager_limit: own.eager_limit,
        rdma_threshold: pair.rdma().then_some(own.rdma_threshold),
    };
    Ok(Calibrated {
        pair: pair.clone(),
        crossovers: sweeps.best(present),
        latency_us: speed.latency_us.round().max(1.0) as u64,
        exclusivity: own.exclusivity,
        speed,
    })
}
