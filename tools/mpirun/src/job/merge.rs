//! `--merge-report`: makes the report of another launcher's job from the files of its ranks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use trunkline_bootstrap::profile::{Process, ProfileTotals};
use trunkline_bootstrap::report_folder::{file_name, parse_file_name};
use trunkline_bootstrap::snapshot::RANK_BITS;
use trunkline_bootstrap::traffic::TrafficTotals;

use super::traffic::Traffic;
use crate::local::trimmed_totals;
use crate::protocol::{Failure, RankId};

/// How long ranks that have left `MPI_Finalize` get for writing their files.
const PATIENCE: Duration = Duration::from_secs(30);

/// Writes `files`, or else those that the job was to write. If the job `is_ending` well, it waits
/// for its ranks, and removes the folder once the report is whole.
pub fn merge(folder: &Path, files: Vec<PathBuf>, is_ending: bool) -> Result<()> {
    let (known, size) = any_rank(folder).with_context(|| format!("--merge-report {folder:?}"))?;
    let deadline = Instant::now() + if is_ending { PATIENCE } else { Duration::ZERO };
    let files = match files.is_empty() {
        true => known.reports.iter().map(PathBuf::from).collect(),
        false => files,
    };
    let mut traffic = Traffic::of(files, vec![known.command], known.started)?;
    traffic.add_world(0, (0..size).map(|_| "unknown"));
    let (mut longest, mut unfinished, mut failure) = (0f64, 0, None);
    for rank in 0..size {
        let has_ended = |it: &(TrafficTotals, ProfileTotals)| it.1.has_ended;
        let mut counted = read(folder, rank, size);
        while !counted.as_ref().is_some_and(has_ended) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
            counted = read(folder, rank, size);
        }
        unfinished += u32::from(!counted.as_ref().is_some_and(has_ended));
        let Some((totals, mut profile)) = counted else {
            continue;
        };
        longest = longest.max(totals.seconds);
        let aborted = profile.aborted.take();
        failure = failure.or(aborted.map(|(status, text)| Failure::with_status(status, text)));
        traffic.set_host(rank, profile.process.take().unwrap_or_default().host);
        let counted = trimmed_totals(totals, Some(profile), size);
        traffic.add(RankId { world: 0, rank }, counted);
    }
    let failure = failure.or((unfinished > 0).then(|| {
        Failure::new(format!(
            "{unfinished} of {size} ranks have not finalised; they were killed or are still running"
        ))
    }));
    let written = traffic.write(
        Duration::try_from_secs_f64(longest)?,
        failure.as_ref(),
        None,
    );
    io::stdout().write_all(&written.output)?;
    ensure!(written.refusals.is_empty(), written.refusals.join("; "));
    if is_ending && unfinished == 0 {
        // A network file system keeps the files that ranks still have open.
        let _ = fs::remove_dir_all(folder);
    }
    Ok(())
}

fn read(folder: &Path, rank: u32, size: u32) -> Option<(TrafficTotals, ProfileTotals)> {
    let file = File::open(folder.join(file_name(rank, size))).ok()?;
    let (totals, profile) = TrafficTotals::read_with_profile(&file, size, None).ok()?;
    Some((totals, profile?))
}

/// What the lowest rank that has started says of itself, and the size of its world.
fn any_rank(folder: &Path) -> Result<(Process, u32)> {
    let names = fs::read_dir(folder)?.flatten().map(|it| it.file_name());
    let mut ranks = Vec::from_iter(names.filter_map(|name| parse_file_name(name.to_str()?)));
    ranks.retain(|&(rank, size)| rank < size && size <= 1 << RANK_BITS);
    ranks.sort_unstable();
    let process = |(rank, size)| Some((read(folder, rank, size)?.1.process?, size));
    ranks.into_iter().find_map(process).ok_or_else(|| {
        anyhow!("no rank has left its counters there; name the folder that mpi_report has made")
    })
}
