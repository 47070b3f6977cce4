//! `cargo xtask bench`: the same programs on Trunkline and its peers, in alternating rounds.

mod applications;
mod cases;
mod counts;
mod library;
mod measure;
mod network;
mod options;
mod placement;
mod plot;
mod program;
mod report;
mod results;
mod sets;

use std::fs;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::library::Library;
use crate::measure::Bench;
use crate::options::Options;

fn main() -> Result<()> {
    let options = Options::parse();
    let sets = sets::select(&options)?;
    let libraries = (options.libraries.iter())
        .map(|&vendor| Library::find(vendor, options.prefix.clone(), options.mca.clone()))
        .collect::<Result<Vec<_>>>()?;

    let mut bench = Bench::new(&options, &libraries)?;
    let mut results = bench.measure(sets)?;
    placement::keep_alike(&mut results);

    let report = report::markdown(&results, &bench.versions(), &options);
    print!("{report}");
    fs::create_dir_all(&options.output)?;
    fs::write(options.output.join("results.md"), report)?;
    plot::draw(&results, &options.output)?;
    eprintln!("Wrote the results to {}", options.output.display());
    ensure!(
        !bench.ours_failed(),
        "some of Trunkline's jobs failed; see above"
    );
    match options.check {
        true => counts::check(&results),
        false => Ok(()),
    }
}
