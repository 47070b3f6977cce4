//! Says where in the program some ranks are, and which processes on which hosts they are.

use std::collections::BTreeMap;

use super::state::{JobState, name_ranks};
use crate::protocol::RankId;

/// A group of ranks has this many lines at most for its places, and as many for its hosts.
const MOST_LINES: usize = 4;
/// And this many runs of process ids on each host.
const MOST_RUNS: usize = 16;

/// The lines for a group of ranks, which are in ascending order.
pub fn describe(state: &JobState, ranks: &[RankId]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut places = divide(ranks, |rank| Some(state.locations.lines(rank)));
    places.retain(|(place, _)| !place.is_empty());
    // The rank that is the odd one out must not be the one left out.
    places.sort_by_key(|(_, there)| there.len());
    for (place, there) in places.iter().take(MOST_LINES) {
        let who = (there.len() < ranks.len()).then(|| name_ranks(there.iter().copied()) + " ");
        let who = who.unwrap_or_default();
        lines.extend(place.iter().map(|line| format!("{who}{line}")));
    }
    lines.extend(rest(&places, "at", "lines"));

    let host = |rank| state.locations.pid(rank).and(state.host_of(rank));
    let hosts = divide(ranks, host);
    for (host, there) in hosts.iter().take(MOST_LINES) {
        let pids = Vec::from_iter(there.iter().filter_map(|&it| state.locations.pid(it)));
        let runs = pids.chunk_by(|one, next| one + 1 == *next);
        let mut runs = Vec::from_iter(runs.map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        }));
        if runs.len() > MOST_RUNS {
            runs.splice(MOST_RUNS.., ["...".to_owned()]);
        }
        let noun = if pids.len() == 1 { "pid" } else { "pids" };
        let who = (there.len() < ranks.len()).then(|| name_ranks(there.iter().copied()) + ": ");
        let (who, runs) = (who.unwrap_or_default(), runs.join(","));
        lines.push(format!("{who}{noun} {runs} on {host}"));
    }
    lines.extend(rest(&hosts, "on", "hosts"));
    lines
}

/// Divides ranks by a key. The parts are in the order of their first ranks.
fn divide<K: Ord>(ranks: &[RankId], key: impl Fn(RankId) -> Option<K>) -> Vec<(K, Vec<RankId>)> {
    let mut parts = BTreeMap::<K, Vec<RankId>>::new();
    for (rank, key) in ranks.iter().filter_map(|&rank| Some((rank, key(rank)?))) {
        parts.entry(key).or_default().push(rank);
    }
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_key(|(_, ranks)| ranks[0]);
    parts
}

fn rest<K>(parts: &[(K, Vec<RankId>)], preposition: &str, noun: &str) -> Option<String> {
    let rest = parts.get(MOST_LINES..).filter(|rest| !rest.is_empty())?;
    let ranks = name_ranks(rest.iter().flat_map(|(_, ranks)| ranks).copied());
    Some(format!(
        "{ranks} {preposition} other {noun}; mpirun --list-ranks shows all"
    ))
}

/// A line for each rank that has been located.
pub fn list(state: &JobState) -> String {
    let line = |&rank: &RankId| {
        let (pid, host) = (state.locations.pid(rank)?, state.host_of(rank)?);
        let places = state.locations.lines(rank).iter();
        let places = String::from_iter(places.map(|place| format!(", {place}")));
        Some(format!("  rank {rank}: pid {pid} on {host}{places}\n"))
    };
    state.ranks.keys().filter_map(line).collect()
}
