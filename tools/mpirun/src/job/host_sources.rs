//! Finds a program's hosts: those [`named`] by its options, or else those [`implied`] by the
//! environment, an allocation or a parameter.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use mca_params::Registry;

use super::foreign;
use crate::cli::Program;
use crate::cli::values::Launcher;
use crate::hosts::{self, Mention};
use crate::params;
use crate::scheduler::Allocation;

/// The hosts that a program's options name. Given both, the list chooses among the file's hosts.
pub fn named(program: &Program, allocation: Option<&Allocation>) -> Result<Option<Vec<Mention>>> {
    let file = (program.hostfile.as_deref()).map(|path| read(path, allocation));
    let file = file.transpose()?;
    if program.host.is_empty() {
        return Ok(file);
    }
    let text = program.host.join(",");
    let list = hosts::parse_list(&text).with_context(|| format!("host list \"{text:.200}\""))?;
    // Of a host's several lines the first counts.
    let lines: HashMap<_, _> = file
        .iter()
        .flatten()
        .rev()
        .map(|it| (&it.entry.name, it))
        .collect();
    let chosen = list.into_iter().map(|entry| {
        let (name, line) = (&entry.name, lines.get(&entry.name));
        ensure!(
            file.is_none() || line.is_some(),
            "host {name} is not in the host file"
        );
        let settings = line.map(|line| line.settings.clone()).unwrap_or_default();
        Ok(Mention { entry, settings })
    });
    chosen.collect::<Result<_>>().map(Some)
}

/// Scripts pass on the scheduler's own file, where a host that is named once has one slot. So a bare
/// name gets the slots that the job has there. Slurm writes no such file.
fn read(path: &Path, allocation: Option<&Allocation>) -> Result<Vec<Mention>> {
    let allocation = allocation.filter(|it| it.launcher != Launcher::Slurm);
    let mut granted = HashMap::<_, u32>::new();
    for entry in allocation.iter().flat_map(|it| it.hosts.iter().flatten()) {
        let slots = granted.entry(&entry.name).or_default();
        *slots = slots.saturating_add(entry.slots.unwrap_or(1));
    }
    let mut mentions = hosts::read_mentions(path)?;
    for Mention { entry, .. } in &mut mentions {
        entry.slots = entry.slots.or(granted.get(&entry.name).copied());
    }
    Ok(mentions)
}

/// The hosts when no option names any, and whether they are the allocation's. Hydra's variables
/// beat an allocation and Open MPI's parameter does not, as under those launchers.
pub fn implied(
    allocation: Option<&Allocation>,
    registry: &mut Registry,
) -> Result<Option<(Vec<Mention>, bool)>> {
    if let Some((name, path)) = foreign::variable(&["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"]) {
        let mut mentions = read(path.as_ref(), allocation).context(name)?;
        // MPICH gives a bare name one slot, and Intel one per core.
        for Mention { entry, .. } in mentions.iter_mut().filter(|_| name == "HYDRA_HOST_FILE") {
            entry.slots.get_or_insert(1);
        }
        return Ok(Some((mentions, false)));
    }
    if let Some(allocation) = allocation {
        let entries = allocation.hosts.as_ref().map_err(|it| anyhow!("{it:#}"))?;
        let mentions = entries.iter().cloned().map(Into::into).collect();
        return Ok(Some((mentions, true)));
    }
    let path = registry.register(params::DEFAULT_HOST_FILE)?.to_string();
    if matches!(&*path, "" | "none") {
        return Ok(None);
    }
    let read = || {
        let text = mca_params::read_text(path.as_ref())?;
        // The file that Open MPI installs holds only comments.
        let names_hosts = text
            .lines()
            .any(|line| !hosts::without_comment(line).is_empty());
        names_hosts
            .then(|| hosts::mentions_in(path.as_ref(), &text))
            .transpose()
    };
    let invalid = |error| registry.invalid(params::DEFAULT_HOST_FILE.name, format!("{error:#}"));
    Ok(read().map_err(invalid)?.map(|mentions| (mentions, false)))
}

/// Each host's name once, in order.
pub fn distinct(mentions: &[Mention]) -> Vec<&str> {
    let mut seen = HashSet::new();
    let names = mentions.iter().map(|mention| mention.entry.name.as_str());
    names.filter(|&name| seen.insert(name)).collect()
}
