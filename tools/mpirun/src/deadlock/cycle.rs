//! Finds ranks that wait for each other in a circle, for the description of a stuck job.

use std::collections::HashMap;

use trunkline_bootstrap::snapshot::{Cause, Entry, Snapshot};

use super::state::{GroupKey, JobState, group_key, settled_waits};
use crate::protocol::{RankId, WorldId};

/// A longer cycle is shown by its ends.
const LONGEST: usize = 8;

/// What a rank's first wait is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Awaited {
    Rank(RankId),
    Collective(GroupKey, Entry),
    Finalize(WorldId),
    Other,
}

/// Names one cycle of waits, if following each rank's first wait leads into one.
pub fn find(state: &JobState) -> Option<String> {
    let awaited = |(rank, snapshot)| Some((rank, awaited(state, rank, &snapshot)?));
    let waits: Vec<_> = state.snapshots().filter_map(awaited).collect();
    let place_of = |rank| waits.binary_search_by_key(&rank, |it| it.0).ok();
    // For each collective, and each world that finalises, a member that waits for something else.
    let mut stragglers = HashMap::new();
    let mut follow = |place: usize| {
        let own = waits[place].1;
        let is_elsewhere = |&place: &usize| waits[place].1 != own;
        match own {
            Awaited::Rank(rank) => place_of(rank),
            Awaited::Collective(group, _) => *stragglers
                .entry(own)
                .or_insert_with(|| state.members(group).filter_map(place_of).find(is_elsewhere)),
            Awaited::Finalize(world) => *stragglers.entry(own).or_insert_with(|| {
                (0..waits.len()).find(|at| waits[*at].0.world == world && is_elsewhere(at))
            }),
            Awaited::Other => None,
        }
    };
    let mut is_visited = vec![false; waits.len()];
    for start in 0..waits.len() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(place) = next {
            if std::mem::replace(&mut is_visited[place], true) {
                match path.iter().position(|&rank| rank == waits[place].0) {
                    Some(first) => return Some(name(&path[first..])),
                    None => break,
                }
            }
            path.push(waits[place].0);
            next = follow(place);
        }
    }
    None
}

fn awaited(state: &JobState, rank: RankId, snapshot: &Snapshot) -> Option<Awaited> {
    let transfer = match (
        &settled_waits(snapshot).next()?.cause,
        &snapshot.pending[..],
    ) {
        (Cause::Collective(it), _) => {
            return Some(Awaited::Collective(group_key(it), it.entry));
        }
        (Cause::Finalize, _) => return Some(Awaited::Finalize(rank.world)),
        (Cause::Transfer(transfer), _) | (Cause::Anything, [transfer]) => Some(transfer),
        _ => None,
    };
    let peer = transfer
        .filter(|it| !it.matched)
        .and_then(|it| state.rank_of(it.peer?));
    Some(peer.map_or(Awaited::Other, Awaited::Rank))
}

fn name(cycle: &[RankId]) -> String {
    let steps =
        |ranks: &[RankId]| String::from_iter(ranks.iter().map(|rank| format!("rank {rank} -> ")));
    let (count, first) = (cycle.len(), cycle[0]);
    if count <= LONGEST {
        return format!("cycle of waits: {}rank {first}", steps(cycle));
    }
    let (start, end) = (steps(&cycle[..3]), steps(&cycle[count - 1..]));
    format!("cycle of {count} waits: {start}... -> {end}rank {first}")
}
