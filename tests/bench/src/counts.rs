//! Counts the instructions of small calls with callgrind, and holds them to the recorded figures.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use trunkline_tests::root;

use crate::cases::{COUNTED, COUNTED_SET};
use crate::results::{Measured, OURS};

/// The page whose table holds the figures.
const RECORD: &str = "docs/performance.md";
/// The C library picks its routines by processor, which moves a count by a few instructions.
const TOLERANCE: f64 = 1.05;

/// Completes a launcher's command for one rank so that it runs two, the first under callgrind.
pub fn add_ranks(launcher: &mut Command, program: &Path, folder: &Path) {
    let names = COUNTED.map(|(name, _)| name);
    // With the clock stopped, the thread would take the program for absent, and the peer would sleep.
    launcher.env("TRUNKLINE_MCA_mpi_async_progress", "0");
    launcher.env("TRUNKLINE_MCA_mpi_spin_time", "10000000");
    launcher.current_dir(folder);
    launcher.args(["valgrind", "-q", "--tool=callgrind", "--collect-atstart=no"]);
    launcher.arg(program).args(names);
    launcher.args([":", "-n", "1"]).arg(program).args(names);
}

/// The instructions per call of each case, from the dumps in `folder`.
pub fn read(folder: &Path) -> Result<BTreeMap<String, f64>> {
    let mut counts = BTreeMap::<String, f64>::new();
    for entry in fs::read_dir(folder)? {
        let dump = fs::read_to_string(entry?.path()).unwrap_or_default();
        let field = |name| dump.lines().find_map(|line| line.strip_prefix(name));
        let label = field("desc: Trigger: Client Request: ").and_then(|it| it.split_once(' '));
        if let (Some((calls, name)), Some(total)) = (label, field("totals: ")) {
            let count = (total.parse::<f64>()? / calls.parse::<f64>()?).round();
            let least = counts.entry(name.to_owned()).or_insert(count);
            *least = least.min(count);
        }
    }
    Ok(counts)
}

/// Fails if some call of Trunkline's takes more instructions than are recorded.
pub fn check(results: &[Measured]) -> Result<()> {
    let page = fs::read_to_string(root().join(RECORD))?;
    let sets = results.iter().filter(|it| it.set.name == COUNTED_SET);
    let mut risen = Vec::new();
    for (case, samples) in sets.flat_map(Measured::rows) {
        let recorded = page.lines().find_map(|row| {
            let mut cells = row.split('|').skip(1).map(str::trim);
            (cells.next()? == case.label).then(|| cells.next()?.parse::<f64>().ok())?
        });
        let label = &case.label;
        let recorded = recorded.with_context(|| format!("{RECORD} has no count for {label}"))?;
        let count = samples.median(OURS, &case.id).unwrap_or(f64::INFINITY);
        if count > recorded * TOLERANCE {
            risen.push(format!("{label} takes {count} instead of {recorded}"));
        }
    }
    ensure!(
        risen.is_empty(),
        "{}. Win the instructions back, or record the new counts in {RECORD}",
        risen.join("; ")
    );
    Ok(())
}
