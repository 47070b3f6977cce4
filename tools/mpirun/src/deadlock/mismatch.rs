//! Finds ranks that have entered different collectives, or not the one that others wait in.

use std::collections::{BTreeMap, BTreeSet};

use trunkline_bootstrap::snapshot::{Cause, Collective, History};

use super::state::{JobState, name_ranks};
use super::words::{name_communicator, with_root};
use crate::protocol::RankId;

/// More communicators than this are not looked at.
const MOST: usize = 8;

/// A line for each communicator on which a rank waits in a collective that others have not joined.
pub fn find(state: &JobState) -> Vec<String> {
    let mut earliest = BTreeMap::<_, &Collective>::new();
    let all = state
        .ranks
        .keys()
        .flat_map(|&rank| collectives(state, rank));
    for collective in all.filter(|collective| collective.entry.number > 0) {
        let known = earliest.entry(sequence(collective)).or_insert(collective);
        if collective.entry.number < known.entry.number {
            *known = collective;
        }
    }
    let awaited = earliest.into_values().take(MOST);
    (awaited.filter_map(|it| divergence(state, it).or_else(|| absence(state, it)))).collect()
}

fn collectives(state: &JobState, rank: RankId) -> impl Iterator<Item = &Collective> {
    (state.settled_waits(rank)).filter_map(|wait| match &wait.cause {
        Cause::Collective(collective) => Some(collective),
        _ => None,
    })
}

/// What its number counts in.
fn sequence(collective: &Collective) -> (u64, bool) {
    (collective.communicator.identity, collective.entry.blocking)
}

fn history<'a>(state: &'a JobState, rank: RankId, like: &Collective) -> Option<&'a History> {
    let mut histories = state.snapshot(rank)?.histories.iter();
    histories.find(|history| (history.identity, history.blocking) == sequence(like))
}

/// The first place, up to the one that is awaited, at which members called different things.
fn divergence(state: &JobState, awaited: &Collective) -> Option<String> {
    let last = awaited.entry.number;
    (last.saturating_sub(History::DEPTH) + 1..=last).find_map(|number| {
        let mut calls = BTreeMap::<_, Vec<RankId>>::new();
        for rank in state.members(&awaited.members) {
            let is_this =
                |it: &&Collective| sequence(it) == sequence(awaited) && it.entry.number == number;
            let root = collectives(state, rank)
                .find(is_this)
                .and_then(|it| it.entry.root);
            let function = history(state, rank, awaited).and_then(|it| it.function(number));
            if let Some(function) = function {
                calls.entry((function, root)).or_default().push(rank);
            }
        }
        // Only a rank that is still in the call knows its root.
        let functions: BTreeSet<_> = calls.keys().map(|(function, _)| function).collect();
        let roots: BTreeSet<_> = calls.keys().filter_map(|(_, root)| *root).collect();
        if functions.len() < 2 && roots.len() < 2 {
            return None;
        }
        let name = |((function, root), ranks)| {
            format!("{function}{} on {}", with_root(root), name_ranks(ranks))
        };
        let calls: Vec<_> = calls.into_iter().take(MOST).map(name).collect();
        Some(format!(
            "different collectives: number {number} on {} is {}",
            name_communicator(&awaited.communicator),
            calls.join(", but "),
        ))
    })
}

/// The members that have not come as far as the collective, or cannot say.
fn absence(state: &JobState, awaited: &Collective) -> Option<String> {
    let Collective { entry, .. } = awaited;
    let is_behind =
        |&rank: &RankId| history(state, rank, awaited).is_none_or(|it| it.count < entry.number);
    let behind: Vec<_> = state.members(&awaited.members).filter(is_behind).collect();
    (!behind.is_empty()).then(|| {
        format!(
            "missing from {} on {}: {}",
            entry.kind.function(entry.blocking),
            name_communicator(&awaited.communicator),
            name_ranks(behind),
        )
    })
}
