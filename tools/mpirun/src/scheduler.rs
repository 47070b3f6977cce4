//! Finds the batch scheduler's allocation that `mpirun` runs in, and reads its hosts and slots.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::values::Launcher;
use crate::hosts::{self, Entry};
use crate::params::variable;
use crate::slurm;

pub struct Allocation {
    pub launcher: Launcher,
    /// An error matters only if the user has named no hosts.
    pub hosts: Result<Vec<Entry>>,
}

type Parser = fn(&str) -> Result<Vec<Entry>>;

/// `None` outside an allocation. Slurm comes first, since it can imitate the others' variables.
pub fn allocation() -> Result<Option<Allocation>> {
    let file = |name, parse: Parser| {
        let path = variable(name)?;
        let text = mca_params::read_text(Path::new(&path)).map_err(Into::into);
        Some(text.and_then(|text| parse(&text)).with_context(|| {
            format!("cannot take the job's hosts from {name}={path}; name them with -H instead")
        }))
    };
    let (launcher, hosts) = if let Some(hosts) = slurm::allocation()? {
        (Launcher::Slurm, Ok(hosts))
    } else if let Some(hosts) = file("PBS_NODEFILE", parse_lines) {
        (Launcher::Pbs, hosts)
    } else if let Some(hosts) = file("PE_HOSTFILE", parse_lines) {
        (Launcher::Sge, hosts)
    } else if let Some(list) = variable("LSB_MCPU_HOSTS") {
        let hosts = parse_pairs(&list).with_context(|| format!("LSB_MCPU_HOSTS={list:.200}"));
        (Launcher::Lsf, hosts)
    } else if let Some(hosts) = file("LSB_DJOB_HOSTFILE", parse_lines) {
        (Launcher::Lsf, hosts)
    } else if let Some(list) = variable("LSB_HOSTS") {
        let slots = list
            .split_whitespace()
            .map(|host| hosts::with_slots(host, 1));
        let hosts = slots.collect::<Result<_>>().context("LSB_HOSTS");
        (Launcher::Lsf, hosts)
    } else {
        return Ok(None);
    };
    Ok(Some(Allocation { launcher, hosts }))
}

/// A line for each slot, from PBS and LSF, or Grid Engine's `HOST SLOTS QUEUE PROCESSORS`.
pub fn parse_lines(text: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut words = hosts::without_comment(line).split_whitespace();
        if let Some(host) = words.next() {
            let slots = words.next().map_or(Ok(1), hosts::slot_count);
            let entry = slots.and_then(|slots| hosts::with_slots(host, slots));
            entries.push(entry.with_context(|| format!("line {number}"))?);
        }
    }
    ensure!(!entries.is_empty(), "it names no host");
    Ok(entries)
}

/// LSF's `HOST SLOTS HOST SLOTS ...`.
pub fn parse_pairs(text: &str) -> Result<Vec<Entry>> {
    let words: Vec<_> = text.split_whitespace().collect();
    let entry = |pair: &[&str]| match *pair {
        [host, slots] => hosts::with_slots(host, hosts::slot_count(slots)?),
        _ => bail!("the last host has no number of slots"),
    };
    words.chunks(2).map(entry).collect()
}
