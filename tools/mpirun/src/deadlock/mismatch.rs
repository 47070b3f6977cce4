//! Finds ranks that have entered different collectives, or not the one that others wait in.

use std::collections::{BTreeMap, BTreeSet};

use trunkline_bootstrap::snapshot::{Cause, Collective, History, Snapshot};

use super::abridge::most_histories;
use super::state::{JobState, group_key, name_ranks, settled_waits};
use super::words::{name_communicator, with_root};
use crate::protocol::RankId;

/// More communicators than this are not looked at.
const MOST: usize = 8;

/// A line for each communicator on which a rank waits in a collective that others have not joined.
pub fn find(state: &JobState) -> Vec<String> {
    let mut earliest = BTreeMap::<_, Collective>::new();
    for (_, snapshot) in state.snapshots() {
        for collective in collectives(&snapshot).filter(|it| it.entry.number > 0) {
            let known = earliest.get(&sequence(collective));
            if known.is_none_or(|known| collective.entry.number < known.entry.number) {
                earliest.insert(sequence(collective), collective.clone());
            }
            if earliest.len() > MOST {
                earliest.pop_last();
            }
        }
    }
    let judge = |awaited: &Collective| {
        let mut members = Members::new();
        for rank in state.members(group_key(awaited)) {
            if let Some(position) = position(state, rank, awaited) {
                members.entry(position).or_default().push(rank);
            }
        }
        divergence(&members, awaited).or_else(|| absence(&members, awaited))
    };
    earliest.values().filter_map(judge).collect()
}

/// How far a member has come among the collectives of a communicator.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// As in [`History`].
    count: u64,
    kinds: u64,
    /// The numbers and roots of those in which it waits.
    roots: Vec<(u64, u32)>,
}

type Members = BTreeMap<Position, Vec<RankId>>;

fn collectives(snapshot: &Snapshot) -> impl Iterator<Item = &Collective> {
    settled_waits(snapshot).filter_map(|wait| match &wait.cause {
        Cause::Collective(collective) => Some(collective),
        _ => None,
    })
}

/// What its number counts in.
fn sequence(collective: &Collective) -> (u64, bool) {
    (collective.communicator.identity, collective.entry.blocking)
}

/// `None` if its history may have been cut off. A rank that did not answer is taken to be behind.
fn position(state: &JobState, rank: RankId, like: &Collective) -> Option<Position> {
    let snapshot = state.snapshot(rank).unwrap_or_default();
    let mut histories = snapshot.histories.iter();
    let Some(history) = histories.find(|it| (it.identity, it.blocking) == sequence(like)) else {
        let is_whole = snapshot.histories.len() < most_histories(state.world_size(rank.world));
        return is_whole.then(Position::default);
    };
    let waits = collectives(&snapshot).filter(|it| sequence(it) == sequence(like));
    Some(Position {
        count: history.count,
        kinds: history.kinds,
        roots: waits
            .filter_map(|it| Some((it.entry.number, it.entry.root?)))
            .collect(),
    })
}

/// The first place, up to the one that is awaited, at which members called different things.
fn divergence(members: &Members, awaited: &Collective) -> Option<String> {
    let (last, (identity, blocking)) = (awaited.entry.number, sequence(awaited));
    (last.saturating_sub(History::DEPTH) + 1..=last).find_map(|number| {
        let mut calls = BTreeMap::<_, Vec<&[RankId]>>::new();
        for (
            &Position {
                count,
                kinds,
                ref roots,
            },
            ranks,
        ) in members
        {
            let root = roots.iter().find(|it| it.0 == number).map(|it| it.1);
            let history = History {
                identity,
                blocking,
                count,
                kinds,
            };
            if let Some(function) = history.function(number) {
                calls.entry((function, root)).or_default().push(ranks);
            }
        }
        // Only a rank that is still in the call knows its root.
        let functions: BTreeSet<_> = calls.keys().map(|(function, _)| function).collect();
        let roots: BTreeSet<_> = calls.keys().filter_map(|(_, root)| *root).collect();
        if functions.len() < 2 && roots.len() < 2 {
            return None;
        }
        let name = |((function, root), ranks): (_, Vec<&[RankId]>)| {
            format!(
                "{function}{} on {}",
                with_root(root),
                name_ranks(ranks.concat())
            )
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
fn absence(members: &Members, awaited: &Collective) -> Option<String> {
    let Collective {
        entry,
        communicator,
        ..
    } = awaited;
    let behind = members.iter().filter(|(it, _)| it.count < entry.number);
    let behind: Vec<_> = behind.flat_map(|(_, ranks)| ranks).copied().collect();
    let judged: usize = members.values().map(Vec::len).sum();
    let is_partial = judged < communicator.size;
    (!behind.is_empty()).then(|| {
        format!(
            "missing from {} on {}: {}{}",
            entry.kind.function(entry.blocking),
            name_communicator(communicator),
            name_ranks(behind),
            if is_partial {
                ", and perhaps others"
            } else {
                ""
            },
        )
    })
}
