//! [`JobState`] holds what is known of every rank after one round of snapshots. The root's watchdog
//! fills it in, and the other files of this folder read it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use trunkline_bootstrap::snapshot::{Cause, Collective, RANK_BITS, Snapshot, Wait};

use super::locations::Locations;
use crate::protocol::{HostId, ProcState, ROOT, RankId, WorldId};
use crate::range_set::RangeSet;

/// A wait shorter than this is part of no cycle or mismatch: snapshots are not taken at one instant.
const SETTLED_SECONDS: f64 = 0.2;
/// A list of ranks is cut after this many characters.
const LONGEST_LIST: usize = 60;
/// The ranks of further worlds are not named.
const MOST_WORLDS: usize = 8;

/// A communicator's identity and its first member, which every part of its members has.
pub(super) type GroupKey = (u64, Option<u64>);

pub(super) fn group_key(collective: &Collective) -> GroupKey {
    let first = collective.members.first().map(|run| run.start);
    (collective.communicator.identity, first)
}

/// What is known of one rank.
pub enum RankState {
    /// Its own answer, as [`JobState::pack`] left it.
    Snapshot(Box<[u8]>),
    /// What its host's launcher sees of it.
    Process(ProcState),
    /// Its host has not answered.
    Unheard,
}

/// All ranks of a job, at about one moment.
#[derive(Default)]
pub struct JobState {
    /// The world behind each job id.
    pub worlds: HashMap<u64, WorldId>,
    pub ranks: BTreeMap<RankId, RankState>,
    /// Each world's ranks' hosts; empty if the job has only one.
    pub hosts: HashMap<WorldId, Vec<HostId>>,
    pub host_names: Vec<String>,
    /// Filled in only if the round is described.
    pub locations: Locations,
    /// The ids of the members of each communicator in which some rank waits.
    members: HashMap<GroupKey, RangeSet<u64>>,
}

impl JobState {
    /// Encodes a snapshot, which takes a fraction of the room. The members of its collectives are
    /// kept once for all ranks, and it retains only the first run and one of another job.
    pub fn pack(&mut self, mut snapshot: Snapshot) -> RankState {
        for wait in &mut snapshot.waits {
            if let Cause::Collective(collective) = &mut wait.cause {
                let known = self.members.entry(group_key(collective)).or_default();
                let members = std::mem::take(&mut collective.members);
                members.iter().for_each(|run| known.insert(run.clone()));
                let foreign = members.iter().find(|run| self.rank_of(run.start).is_none());
                collective.members = members
                    .first()
                    .into_iter()
                    .chain(foreign)
                    .cloned()
                    .collect();
            }
        }
        RankState::Snapshot(snapshot.encode().as_slice().into())
    }

    fn host_id(&self, rank: RankId) -> HostId {
        let hosts = self.hosts.get(&rank.world);
        hosts
            .and_then(|it| it.get(rank.rank as usize))
            .map_or(ROOT, |&host| host)
    }

    pub(super) fn host_of(&self, rank: RankId) -> Option<&str> {
        (self.host_names.get(self.host_id(rank) as usize)).map(String::as_str)
    }

    /// `None` if the job has only one host.
    pub(super) fn host_name(&self, rank: RankId) -> Option<&str> {
        self.host_of(rank).filter(|_| !self.hosts.is_empty())
    }

    /// The hosts that have told of ranks which still run.
    pub fn answering_hosts(&self) -> HashSet<HostId> {
        let is_silent = |it| {
            matches!(
                it,
                &RankState::Unheard | RankState::Process(ProcState::Ended)
            )
        };
        let ranks = self.ranks.iter().filter(|&(_, state)| !is_silent(state));
        ranks.map(|(&rank, _)| self.host_id(rank)).collect()
    }

    pub(super) fn world_size(&self, world: WorldId) -> u32 {
        let last = self
            .ranks
            .range(
                ..=RankId {
                    world,
                    rank: u32::MAX,
                },
            )
            .next_back();
        last.map_or(0, |(last, _)| last.rank + 1)
    }

    /// The rank with a process id, unless that belongs to another job.
    pub(super) fn rank_of(&self, id: u64) -> Option<RankId> {
        Some(RankId {
            world: *self.worlds.get(&(id >> RANK_BITS))?,
            rank: (id % (1 << RANK_BITS)) as u32,
        })
    }

    /// Those that are known of a communicator in which some rank waits.
    pub(super) fn members(&self, group: GroupKey) -> impl Iterator<Item = RankId> {
        // A range may be far longer than the job, so only the job's part of it is walked.
        let within = move |ids: &Range<u64>, job: u64, world: WorldId| {
            let place = |id: u64| RankId {
                world,
                rank: id.saturating_sub(job << RANK_BITS).min(1 << RANK_BITS) as u32,
            };
            let ranks = self
                .ranks
                .range(place(ids.start)..place(ids.end.max(ids.start)));
            ranks.map(|(&rank, _)| rank)
        };
        let runs = self.members.get(&group).map(RangeSet::runs);
        runs.into_iter().flatten().flat_map(move |ids| {
            (self.worlds.iter()).flat_map(move |(&job, &world)| within(&ids, job, world))
        })
    }

    pub(super) fn snapshot(&self, rank: RankId) -> Option<Snapshot> {
        self.ranks.get(&rank)?.snapshot()
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = (RankId, Snapshot)> {
        (self.ranks.iter()).filter_map(|(&rank, state)| Some((rank, state.snapshot()?)))
    }
}

impl RankState {
    pub(super) fn snapshot(&self) -> Option<Snapshot> {
        match self {
            Self::Snapshot(encoded) => Snapshot::decode(encoded),
            _ => None,
        }
    }
}

pub(super) fn settled_waits(snapshot: &Snapshot) -> impl Iterator<Item = &Wait> {
    (snapshot.waits.iter()).filter(|wait| wait.seconds >= SETTLED_SECONDS)
}

/// For example "ranks 0-3,8 and rank 0 of spawned world 1".
pub(super) fn name_ranks(ranks: impl IntoIterator<Item = RankId>) -> String {
    let mut worlds = BTreeMap::<WorldId, RangeSet<u32>>::new();
    for RankId { world, rank } in ranks {
        worlds.entry(world).or_default().add(rank);
    }
    let name = |(&world, ranks): (&WorldId, &RangeSet<u32>)| match world {
        0 => ranks.label(LONGEST_LIST),
        _ => format!("{} of spawned world {world}", ranks.label(LONGEST_LIST)),
    };
    let further = (worlds.len() > MOST_WORLDS).then(|| "ranks of further worlds".to_owned());
    let names = Vec::from_iter(worlds.iter().take(MOST_WORLDS).map(name).chain(further));
    names.join(" and ")
}
