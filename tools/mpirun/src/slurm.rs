//! The hosts of the Slurm allocation that `mpirun` runs in.

use std::env;

use anyhow::{Context, Result, ensure};

use crate::hosts::{self, Entry, MAX_HOSTS, MAX_NAME};

/// The allocation's nodes with their slots, or `None` outside an allocation.
pub fn allocation() -> Result<Option<Vec<Entry>>> {
    let Ok(nodes) = env::var("SLURM_JOB_NODELIST") else {
        return Ok(None);
    };
    let names = expand_nodes(&nodes).with_context(|| format!("SLURM_JOB_NODELIST={nodes:.200}"))?;
    let mut entries = hosts::parse_list(&names.join(",")).context("SLURM_JOB_NODELIST")?;
    let counts = env::var("SLURM_TASKS_PER_NODE").or_else(|_| env::var("SLURM_JOB_CPUS_PER_NODE"));
    let mut slots = counts
        .ok()
        .and_then(|text| expand_counts(&text))
        .unwrap_or_default()
        .into_iter();
    entries
        .iter_mut()
        .for_each(|entry| entry.slots = slots.next());
    Ok(Some(entries))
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
        let (count, times) = word
            .trim_end_matches(')')
            .split_once("(x")
            .unwrap_or((word, "1"));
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
