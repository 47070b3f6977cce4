//! Why a job is stuck: what its ranks' snapshots prove, and what they say in words.

mod cycle;
mod mismatch;
mod proof;
mod words;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use trunkline_bootstrap::ranges;
use trunkline_bootstrap::snapshot::{RANK_BITS, Snapshot, Wait};

use crate::protocol::{Presence, RankId, WorldId};
pub use proof::{Standstill, Verdict};

/// A wait shorter than this is part of no cycle or mismatch: snapshots are not taken at one instant.
const SETTLED_SECONDS: f64 = 0.2;
/// A list of ranks is cut after this many characters.
const LONGEST_LIST: usize = 60;

/// What is known of one rank.
pub enum Sighting {
    /// Its own answer.
    Snapshot(Box<Snapshot>),
    /// What its host's launcher sees of it.
    Presence(Presence),
    /// Its host has not answered.
    Unheard,
}

/// All ranks of a job, at about one moment.
#[derive(Default)]
pub struct Scene {
    /// The world behind each job id.
    pub worlds: HashMap<u64, WorldId>,
    pub ranks: BTreeMap<RankId, Sighting>,
    /// Each world's ranks' hosts; empty if the job has only one.
    pub hosts: HashMap<RankId, String>,
}

impl Scene {
    /// The rank with a process id, unless that belongs to another job.
    fn rank_of(&self, id: u64) -> Option<RankId> {
        Some(RankId {
            world: *self.worlds.get(&(id >> RANK_BITS))?,
            rank: (id % (1 << RANK_BITS)) as u32,
        })
    }

    fn members<'a>(&'a self, ids: &'a [Range<u64>]) -> impl Iterator<Item = RankId> + 'a {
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

    fn snapshot(&self, rank: RankId) -> Option<&Snapshot> {
        match self.ranks.get(&rank)? {
            Sighting::Snapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    fn snapshots(&self) -> impl Iterator<Item = (RankId, &Snapshot)> {
        (self.ranks.keys()).filter_map(|&rank| Some((rank, self.snapshot(rank)?)))
    }

    fn settled_waits(&self, rank: RankId) -> impl Iterator<Item = &Wait> {
        let waits = self.snapshot(rank).into_iter().flat_map(|it| &it.waits);
        waits.filter(|wait| wait.seconds >= SETTLED_SECONDS)
    }

    /// Indented lines: what each group of ranks is doing, then what is wrong among them.
    pub fn describe(&self) -> String {
        let findings = mismatch::find(self).into_iter().chain(cycle::find(self));
        let lines = words::groups(self).into_iter().chain(findings);
        lines.map(|line| format!("  {line}\n")).collect()
    }
}

/// For example "ranks 0-3,8 and rank 0 of spawned world 1".
fn name_ranks(ranks: impl IntoIterator<Item = RankId>) -> String {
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

/// Takes `bytes` as the snapshots of some ranks, one after the other, and judges them.
#[cfg(any(test, fuzzing))]
pub fn fuzz_snapshots(mut bytes: &[u8]) -> String {
    let mut scene = Scene::default();
    scene.worlds.insert(0, 0);
    for rank in 0..3 {
        let Ok((snapshot, rest)) = postcard::take_from_bytes(bytes) else {
            break;
        };
        bytes = rest;
        (scene.ranks).insert(RankId { world: 0, rank }, Sighting::Snapshot(snapshot));
    }
    let mut standstill = Standstill::default();
    standstill.extend(&scene);
    standstill.verdict(&scene);
    scene.describe()
}

#[cfg(test)]
mod tests {
    use trunkline_bootstrap::snapshot::{Cause, Collective, Communicator, Entry, Kind};

    use super::*;

    #[test]
    fn a_collective_of_all_possible_processes_is_described() {
        let collective = Collective {
            communicator: Communicator {
                identity: 0,
                name: "all".into(),
                size: 2,
            },
            members: vec![0..1, 1..u64::MAX],
            entry: Entry {
                kind: Kind::Barrier,
                blocking: true,
                number: 1,
                root: None,
            },
        };
        let mut waiting = Snapshot::default();
        waiting.waits.push(Wait {
            call: None,
            seconds: 1.0,
            cause: Cause::Collective(collective),
        });
        let words = fuzz_snapshots(&[waiting.encode(), Snapshot::default().encode()].concat());
        assert!(
            words.ends_with("communicator \"all\": ranks 0-1\n"),
            "{words}"
        );
    }
}
