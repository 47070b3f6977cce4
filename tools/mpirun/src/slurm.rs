//! Reads the hosts and slots of a Slurm allocation, and tells which of Slurm's variables must be
//! kept from the `srun` that starts daemons.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

use crate::hosts::{self, Entry, MAX_HOSTS, MAX_NAME};

/// What `srun` reads after `SLURM_` or `SRUN_` to shape a step and its tasks. `sbatch` and users
/// set these with ranks in mind, while a daemon needs all that the job has on its host.
const STEP_OPTIONS: &[&str] = &[
    // Processors.
    "CPUS_PER_TASK TRES_PER_TASK CPU_BIND EXACT EXCLUSIVE OVERCOMMIT HINT THREADS_PER_CORE \
     NCORES_PER_SOCKET NSOCKETS_PER_NODE",
    // Memory.
    "MEM_BIND MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE",
    // Devices.
    "CPUS_PER_GPU GPUS GPUS_PER_NODE GPUS_PER_SOCKET GPUS_PER_TASK GPU_BIND GRES STEP_GRES \
     TRES_BIND",
    // Tasks and their places.
    "NPROCS NTASKS NTASKS_PER_CORE NTASKS_PER_GPU NTASKS_PER_NODE NTASKS_PER_SOCKET \
     NTASKS_PER_TRES DISTRIBUTION DIST_PLANESIZE ARBITRARY_NODELIST HOSTFILE",
    // What is run, and where its output goes, which holds the daemons' contact lines.
    "BCAST SRUN_MULTI LABELIO STDERRMODE STDOUTMODE UNBUFFEREDIO",
];

/// Marks the variables of one component of a heterogeneous job.
const COMPONENT_MARK: &str = "_HET_GROUP_";

/// The allocation's nodes with their slots, or `None` outside an allocation.
pub fn allocation() -> Result<Option<Vec<Entry>>> {
    let entries = components()?.concat();
    Ok((!entries.is_empty()).then_some(entries))
}

/// The number of components, if the job is heterogeneous.
fn heterogeneous() -> Option<u8> {
    env::var("SLURM_HET_SIZE").ok()?.parse().ok()
}

/// The nodes of each component. An ordinary job has one.
fn components() -> Result<Vec<Vec<Entry>>> {
    // In a heterogeneous job the plain variables are missing, or describe only one component.
    let suffixes = match heterogeneous() {
        Some(count) => (0..count)
            .map(|at| format!("{COMPONENT_MARK}{at}"))
            .collect(),
        None => vec![String::new()],
    };
    suffixes.iter().map(|suffix| component(suffix)).collect()
}

fn component(suffix: &str) -> Result<Vec<Entry>> {
    let read = |name: &str| env::var(format!("{name}{suffix}")).ok();
    let Some(nodes) = read("SLURM_JOB_NODELIST") else {
        return Ok(Vec::new());
    };
    let entries = expand_nodes(&nodes).and_then(|names| hosts::parse_list(&names.join(",")));
    let mut entries =
        entries.with_context(|| format!("SLURM_JOB_NODELIST{suffix}={nodes:.200}"))?;
    let counts = read("SLURM_TASKS_PER_NODE").or_else(|| read("SLURM_JOB_CPUS_PER_NODE"));
    let slots = counts.and_then(|text| expand_counts(&text));
    let mut slots = slots.unwrap_or_default().into_iter();
    (entries.iter_mut()).for_each(|entry| entry.slots = slots.next());
    Ok(entries)
}

/// In a heterogeneous job, the first component that has each node.
pub(crate) fn component_of_nodes() -> Result<HashMap<String, usize>> {
    let components = heterogeneous().map(|_| components()).transpose()?;
    let numbered = components.unwrap_or_default().into_iter().enumerate().rev();
    let nodes = numbered.flat_map(|(at, nodes)| nodes.into_iter().map(move |it| (it.name, at)));
    Ok(nodes.collect())
}

/// Our variables that must not reach the daemons' `srun`.
pub(crate) fn step_variables() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| {
        let name = name.to_str().unwrap_or_default();
        let option = name.strip_prefix("SLURM_").or(name.strip_prefix("SRUN_"));
        let option = option.and_then(|it| it.split(COMPONENT_MARK).next());
        let plain = option.and_then(|it| it.split("_PACK_GROUP_").next());
        (STEP_OPTIONS.iter().flat_map(|group| group.split(' '))).any(|it| Some(it) == plain)
    })
}

/// Expands `a[01-03,7],b`.
pub fn expand_nodes(list: &str) -> Result<Vec<String>> {
    let mut inside = false;
    let patterns = list.split(|c| {
        inside = c == '[' || (inside && c != ']');
        c == ',' && !inside
    });
    let mut names = Vec::new();
    for pattern in patterns {
        names.extend(expand_pattern(pattern)?);
        ensure!(names.len() <= MAX_HOSTS, "more than {MAX_HOSTS} hosts");
    }
    Ok(names)
}

fn expand_pattern(mut pattern: &str) -> Result<Vec<String>> {
    let mut stems = vec![String::new()];
    while let Some((before, rest)) = pattern.split_once('[') {
        let ranges;
        (ranges, pattern) = rest.split_once(']').context("a bracket is not closed")?;
        let mut longer = Vec::new();
        for stem in &stems {
            for range in ranges.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let (numbers, width) = (first.parse::<u32>()?..=last.parse()?, first.len());
                ensure!(!numbers.is_empty(), "the range {range:.40} runs backwards");
                check_length(stem.len() + before.len() + width)?;
                for number in numbers {
                    ensure!(longer.len() < MAX_HOSTS, "more than {MAX_HOSTS} hosts");
                    longer.push(format!("{stem}{before}{number:0width$}"));
                }
            }
        }
        stems = longer;
    }
    check_length(pattern.len())?;
    Ok(stems.into_iter().map(|stem| stem + pattern).collect())
}

fn check_length(len: usize) -> Result<()> {
    ensure!(len <= MAX_NAME, "a name is longer than {MAX_NAME} bytes");
    Ok(())
}

/// Expands `2(x3),1`.
pub fn expand_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for word in text.split(',') {
        let repeated = word.trim_end_matches(')').split_once("(x");
        let (count, times) = repeated.unwrap_or((word, "1"));
        let times = times.parse::<usize>().ok()?.min(MAX_HOSTS - counts.len());
        counts.extend(std::iter::repeat_n(count.parse::<u32>().ok()?, times));
    }
    Some(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compressed_lists_expand() {
        let names = expand_nodes("a[08-10,3],b,r[1-2]n[1-2]x").unwrap();
        assert_eq!(names.join(" "), "a08 a09 a10 a3 b r1n1x r1n2x r2n1x r2n2x");
        assert!(expand_nodes("a[0-4000000000]").is_err());
        assert!(expand_nodes("a[1").is_err());
        assert!(expand_nodes("a[2-1]").is_err());
        let long = "x".repeat(100_000);
        assert!(expand_nodes(&format!("{long}[1-60000]")).is_err());
        assert!(expand_nodes(&format!("[1-60000]{long}")).is_err());
        assert_eq!(expand_counts("2(x3),1"), Some(vec![2, 2, 2, 1]));
    }
}
