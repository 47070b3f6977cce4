//! Finds ranks that wait for each other in a circle, for the description of a stuck job.

use std::collections::HashMap;

use trunkline_bootstrap::snapshot::{Cause, Collective, Entry};

use super::JobState;
use crate::protocol::RankId;

/// A longer cycle is shown by its ends.
const LONGEST: usize = 8;

/// Names one cycle of waits, if following each rank's first wait leads into one.
pub fn find(state: &JobState) -> Option<String> {
    let mut stragglers = Stragglers::new();
    // The rank from which each was first reached, and in how many steps.
    let mut visits = HashMap::<RankId, (RankId, usize)>::new();
    for &start in state.ranks.keys() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(rank) = next {
            match visits.get(&rank) {
                Some(&(from, steps)) if from == start => return Some(name(&path[steps..])),
                Some(_) => break,
                None => visits.insert(rank, (start, path.len())),
            };
            path.push(rank);
            next = awaited_by(state, rank, &mut stragglers);
        }
    }
    None
}

/// A collective, or with `None` the finalising of a world.
type Gathering = (u64, Option<Entry>);

/// For each gathering, a member that waits for something else.
type Stragglers = HashMap<Gathering, Option<RankId>>;

fn awaited_by(state: &JobState, rank: RankId, stragglers: &mut Stragglers) -> Option<RankId> {
    let cause = |rank| state.settled_waits(rank).next().map(|wait| &wait.cause);
    let gathering = gathering_of(rank, cause(rank)?);
    let is_elsewhere =
        |&other: &RankId| cause(other).is_some_and(|it| gathering_of(other, it) != gathering);
    match cause(rank)? {
        Cause::Transfer(transfer) if !transfer.matched => state.rank_of(transfer.peer?),
        Cause::Collective(Collective { members, .. }) => *(stragglers.entry(gathering?))
            .or_insert_with(|| state.members(members).find(is_elsewhere)),
        Cause::Finalize => *stragglers.entry(gathering?).or_insert_with(|| {
            let world = state.ranks.keys().filter(|other| other.world == rank.world);
            world.copied().find(is_elsewhere)
        }),
        Cause::Anything => match &state.snapshot(rank)?.pending[..] {
            [only] if !only.matched => state.rank_of(only.peer?),
            _ => None,
        },
        Cause::Transfer(_) | Cause::Outside => None,
    }
}

fn gathering_of(rank: RankId, cause: &Cause) -> Option<Gathering> {
    match cause {
        Cause::Collective(it) => Some((it.communicator.identity, Some(it.entry))),
        Cause::Finalize => Some((rank.world.into(), None)),
        _ => None,
    }
}

fn name(cycle: &[RankId]) -> String {
    let round = cycle.iter().chain(cycle.first());
    let mut steps: Vec<_> = round.map(|rank| format!("rank {rank}")).collect();
    if cycle.len() <= LONGEST {
        return format!("cycle of waits: {}", steps.join(" -> "));
    }
    steps.splice(3..cycle.len() - 1, ["...".to_owned()]);
    format!("cycle of {} waits: {}", cycle.len(), steps.join(" -> "))
}
