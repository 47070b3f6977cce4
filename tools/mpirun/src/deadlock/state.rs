//! [`JobState`] holds what is known of every rank after one round of snapshots. The root's watchdog
//! fills it in, and the other files of this folder read it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use trunkline_bootstrap::ranges;
use trunkline_bootstrap::snapshot::{RANK_BITS, Snapshot, Wait};

use crate::protocol::{ProcState, RankId, WorldId};

/// A wait shorter than this is part of no cycle or mismatch: snapshots are not taken at one instant.
const SETTLED_SECONDS: f64 = 0.2;
/// A list of ranks is cut after this many characters.
const LONGEST_LIST: usize = 60;

/// What is known of one rank.
pub enum RankState {
    /// Its own answer.
    Snapshot(Box<Snapshot>),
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
    pub hosts: HashMap<RankId, String>,
}

impl JobState {
    /// The rank with a process id, unless that belongs to another job.
    pub(super) fn rank_of(&self, id: u64) -> Option<RankId> {
        Some(RankId {
            world: *self.worlds.get(&(id >> RANK_BITS))?,
            rank: (id % (1 << RANK_BITS)) as u32,
        })
    }

    pub(super) fn members<'a>(
        &'a self,
        ids: &'a [Range<u64>],
    ) -> impl Iterator<Item = RankId> + 'a {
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
        let worlds = || self.worlds.iter();
        (ids.iter())
            .flat_map(move |ids| worlds().flat_map(move |(&job, &world)| within(ids, job, world)))
    }

    pub(super) fn snapshot(&self, rank: RankId) -> Option<&Snapshot> {
        match self.ranks.get(&rank)? {
            RankState::Snapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = (RankId, &Snapshot)> {
        (self.ranks.keys()).filter_map(|&rank| Some((rank, self.snapshot(rank)?)))
    }

    pub(super) fn settled_waits(&self, rank: RankId) -> impl Iterator<Item = &Wait> {
        let waits = self.snapshot(rank).into_iter().flat_map(|it| &it.waits);
        waits.filter(|wait| wait.seconds >= SETTLED_SECONDS)
    }
}

/// For example "ranks 0-3,8 and rank 0 of spawned world 1".
pub(super) fn name_ranks(ranks: impl IntoIterator<Item = RankId>) -> String {
    let mut worlds = BTreeMap::<WorldId, Vec<Range<u32>>>::new();
    for RankId { world, rank } in ranks {
        worlds.entry(world).or_default().push(rank..rank + 1);
    }
    let name = |(world, ranks): (WorldId, Vec<_>)| {
        let count = ranks.len();
        let mut list = ranges::format(ranks);
        if let Some(cut) = list.get(..LONGEST_LIST).and_then(|start| start.rfind(',')) {
            list = format!("{},... ({count} in all)", &list[..cut]);
        }
        match world {
            0 => ranges::label(&list),
            _ => format!("{} of spawned world {world}", ranges::label(&list)),
        }
    };
    let names: Vec<_> = worlds.into_iter().map(name).collect();
    names.join(" and ")
}
