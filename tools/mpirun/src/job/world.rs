//! What the root knows of one `MPI_COMM_WORLD` while it runs: which hosts have started it or are in
//! its fence, and which ranks have ended. The job passes each report of the hosts to a method here.

use std::collections::HashSet;

use trunkline_bootstrap::Identity;

use super::directory::Directory;
use super::explain::Explanation;
use crate::protocol::{Commit, HostId, Published, RankId, Stage, World};

#[derive(Default)]
pub struct RunningWorld {
    pub job_id: u64,
    /// Each rank's host.
    pub hosts: Vec<HostId>,
    pub distinct_hosts: HashSet<HostId>,
    /// The rank that waits for the outcome of its spawn.
    pub spawner: Option<RankId>,
    /// It could not start in full, so its ranks' deaths are no news.
    pub cancelled: bool,
    pub uses_mpi: bool,
    pub explanation: Explanation,
    pub directory: Directory,
    hosts_started: usize,
    hosts_in_fence: usize,
    ended: Vec<RankId>,
    never_joined: Option<RankId>,
    /// The ranks that have started MPI again, until all have.
    rejoined: HashSet<RankId>,
}

impl RunningWorld {
    pub fn new(world: &World, hosts: Vec<HostId>, spawner: Option<RankId>) -> Self {
        Self {
            job_id: world.identity.parse().map_or(0, |it: Identity| it.job_id),
            distinct_hosts: hosts.iter().copied().collect(),
            hosts,
            directory: Directory::new(world.id),
            spawner,
            uses_mpi: spawner.is_some(),
            ..Self::default()
        }
    }

    /// Returns whether every host has now started its ranks.
    pub fn on_host_started(&mut self) -> bool {
        self.hosts_started += 1;
        self.hosts_started == self.distinct_hosts.len()
    }

    /// Returns what ends the fence if this host was the last to enter it.
    pub fn on_fence(&mut self, host: HostId, published: Published) -> Option<Commit> {
        self.directory.add(host, published);
        self.hosts_in_fence = (self.hosts_in_fence + 1) % self.distinct_hosts.len();
        (self.hosts_in_fence == 0).then(|| self.directory.take_commit())
    }

    pub fn on_rejoined(&mut self, rank: RankId) {
        self.rejoined.insert(rank);
        if self.rejoined.len() == self.hosts.len() {
            self.rejoined.clear();
        }
    }

    /// Returns whether every rank has now ended.
    pub fn on_ended(&mut self, rank: RankId, stage: Stage) -> bool {
        self.ended.push(rank);
        if stage == Stage::Started {
            self.never_joined.get_or_insert(rank);
        }
        self.ended.len() >= self.hosts.len()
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
