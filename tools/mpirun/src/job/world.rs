//! What the root knows of one `MPI_COMM_WORLD` while it runs: which hosts have started it or are in
//! its fence, and which ranks have ended. The job passes each report of the hosts to a method here.

use std::collections::{BTreeSet, HashSet};

use trunkline_bootstrap::Identity;

use super::directory::Directory;
use super::explain::Explanation;
use crate::protocol::{Commit, HostId, Published, RankId, Stage, World};

#[derive(Default)]
pub struct RunningWorld {
    pub job_id: u64,
    /// Each rank's host.
    pub hosts: Vec<HostId>,
    /// The hosts with a rank that is not dead.
    pub distinct_hosts: HashSet<HostId>,
    /// The rank that waits for the outcome of its spawn.
    pub spawner: Option<RankId>,
    /// It could not start in full, so its ranks' deaths are no news.
    pub cancelled: bool,
    /// What its parents call the spawn.
    pub label: u64,
    /// Its parents have had it killed, so only they need hear of its ranks' deaths.
    pub is_abandoned: bool,
    pub uses_mpi: bool,
    pub explanation: Explanation,
    pub directory: Directory,
    /// The hosts that have yet to start their ranks, and those that have yet to enter the fence.
    unstarted: HashSet<HostId>,
    outside_fence: HashSet<HostId>,
    /// The ranks that have ended, but for those that are dead in a job that goes on.
    ended: Vec<RankId>,
    dead: BTreeSet<u32>,
    never_joined: Option<RankId>,
    /// The ranks that have started MPI again, until all have.
    rejoined: HashSet<RankId>,
}

impl RunningWorld {
    pub fn new(world: &World, hosts: Vec<HostId>, spawner: Option<RankId>, label: u64) -> Self {
        let distinct_hosts: HashSet<_> = hosts.iter().copied().collect();
        Self {
            job_id: world.identity.parse().map_or(0, |it: Identity| it.job_id),
            unstarted: distinct_hosts.clone(),
            outside_fence: distinct_hosts.clone(),
            distinct_hosts,
            hosts,
            directory: Directory::new(world.id),
            spawner,
            label,
            uses_mpi: spawner.is_some(),
            ..Self::default()
        }
    }

    /// Returns whether every host has now started its ranks.
    pub fn on_host_started(&mut self, host: HostId) -> bool {
        self.unstarted.remove(&host) && self.unstarted.is_empty()
    }

    pub fn is_starting_on(&self, host: HostId) -> bool {
        self.unstarted.contains(&host)
    }

    pub fn on_fence(&mut self, host: HostId, published: Published) {
        self.directory.add(host, published);
        self.outside_fence.remove(&host);
    }

    /// What ends the fence, once every host has entered it.
    pub fn take_commit(&mut self) -> Option<Commit> {
        (self.outside_fence.is_empty() && !self.distinct_hosts.is_empty()).then(|| {
            self.outside_fence.clone_from(&self.distinct_hosts);
            self.directory.take_commit()
        })
    }

    pub fn on_rejoined(&mut self, rank: RankId) {
        self.rejoined.insert(rank);
        self.end_rejoining();
    }

    fn end_rejoining(&mut self) {
        if self.rejoined.len() + self.dead.len() == self.hosts.len() {
            self.rejoined.clear();
        }
    }

    pub fn on_ended(&mut self, rank: RankId, stage: Stage) {
        self.ended.push(rank);
        if stage == Stage::Started {
            self.never_joined.get_or_insert(rank);
        }
    }

    /// Notes that `ranks`, which ran on `host`, are dead.
    pub fn on_dead(&mut self, host: HostId, ranks: &[u32]) {
        self.dead.extend(ranks);
        self.rejoined.retain(|it| !ranks.contains(&it.rank));
        self.end_rejoining();
        if self.not_dead().all(|(_, other)| other != host) {
            self.distinct_hosts.remove(&host);
            self.outside_fence.remove(&host);
        }
    }

    pub fn is_dead(&self, rank: u32) -> bool {
        self.dead.contains(&rank)
    }

    /// The other ranks, with their hosts.
    pub fn not_dead(&self) -> impl Iterator<Item = (u32, HostId)> {
        ((0..).zip(self.hosts.iter().copied())).filter(|(rank, _)| !self.dead.contains(rank))
    }

    /// The ranks of `host` that have not ended.
    pub fn running_on(&self, host: HostId) -> Vec<u32> {
        let ended: HashSet<u32> = self.ended.iter().map(|it| it.rank).collect();
        let there = self.not_dead().filter(|&(_, other)| other == host);
        (there.map(|(rank, _)| rank).filter(|it| !ended.contains(it))).collect()
    }

    pub fn is_over(&self) -> bool {
        self.ended.len() + self.dead.len() >= self.hosts.len()
    }

    pub fn ended(&self) -> &[RankId] {
        &self.ended
    }

    /// A rank for which the others would wait for ever, and what it did.
    pub fn missing(&self) -> Option<(RankId, &'static str)> {
        const NEVER_JOINED: &str = "exited without calling MPI_Init, but others wait for it";
        const NOT_REJOINED: &str = "has exited, but others start MPI again and wait for it; \
                                    after MPI_Finalize, all ranks must open a session or none";
        match (self.never_joined, self.ended.first()) {
            (Some(rank), _) if self.uses_mpi => Some((rank, NEVER_JOINED)),
            (_, Some(&rank)) if !self.rejoined.is_empty() => Some((rank, NOT_REJOINED)),
            _ => None,
        }
    }
}
