//! Parses Open MPI's rank files, which have lines of `rank N=HOST slot=CORES`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::cpu_list::CpuList;
use crate::hosts::{self, Entry};
use crate::protocol::MAX_RANKS;

/// One rank's host, and its CPUs unless it is to be unbound.
pub type Place = (Entry, Option<CpuList>);

/// Returns the places of ranks 0 and up. The host `+nX` is `known[X]`.
pub fn parse(text: &str, known: &[&str]) -> Result<Vec<Place>> {
    let mut places = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        let parsed = parse_line(line, known).with_context(|| format!("line {number}"))?;
        if let Some((rank, place)) = parsed
            && let Some((earlier, _)) = places.insert(rank, (number, place))
        {
            bail!("line {number}: rank {rank} is on line {earlier} too; keep one");
        }
    }
    ensure!(
        !places.is_empty(),
        "it names no rank; write lines such as `rank 0=HOST slot=0-3`"
    );
    let numbered = (0..)
        .zip(places)
        .map(|(expected, (rank, (number, place)))| {
            ensure!(
                rank == expected,
                "line {number}: rank {rank} has a line and rank {expected} has none; add one"
            );
            Ok(place)
        });
    numbered.collect()
}

fn parse_line(line: &str, known: &[&str]) -> Result<Option<(u32, Place)>> {
    let spaced = hosts::spaced(line);
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let is = |word: &str, keyword| word.eq_ignore_ascii_case(keyword);
    let (rank, host, cpus) = match words[..] {
        [] => return Ok(None),
        [first, rank, "=", host] if is(first, "rank") => (rank, host, None),
        [first, rank, "=", host, key, "=", ref cpus @ ..]
            if is(first, "rank") && (is(key, "slot") || is(key, "slots")) =>
        {
            (rank, host, Some(cpus))
        }
        _ => bail!(
            "expected `rank N=HOST slot=CORES`, not \"{:.60}\"",
            hosts::without_comment(line)
        ),
    };
    let number = rank.parse().ok().filter(|&rank| rank < MAX_RANKS);
    let number =
        number.with_context(|| format!("\"{rank:.40}\" is not a rank below {MAX_RANKS}"))?;
    let host = match host.strip_prefix("+n").or(host.strip_prefix("+N")) {
        Some(index) => {
            let name = index.parse().ok().and_then(|index: usize| known.get(index));
            name.with_context(|| {
                let last = known.len().saturating_sub(1);
                format!(
                    "{host:.40} is not among the job's hosts, +n0 to +n{last}; add hosts with -H"
                )
            })?
        }
        None => host,
    };
    let cpus = cpus.map(|words| join(words).parse().map_err(|cause: String| anyhow!(cause)));
    let place = (hosts::with_slots(host, 1)?, cpus.transpose()?);
    Ok(Some((number, place)))
}

/// Drops the spaces around punctuation, but not those between two numbers.
fn join(words: &[&str]) -> String {
    let is_digit = |c: char| c.is_ascii_digit();
    words.iter().fold(String::new(), |text, word| {
        let parts_numbers = text.ends_with(is_digit) && word.starts_with(is_digit);
        text + if parts_numbers { " " } else { "" } + word
    })
}
