//! The one table of processes: who they are, where they are, and which of them have failed.
//!
//! Everything else names a process by its number in this table, a [`Peer`]. The ranks of the job
//! have their world rank as their number, and an entry only from the fetch of their modex until
//! their links are ranked. Processes of other jobs get the numbers above those while they are connected.

use crate::error::Error;
use crate::modex::ModexEntry;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use trunkline_bootstrap::snapshot::RANK_BITS;
use trunkline_plugin_sdk::{PeerId, Process};

/// Freed numbers rest behind this many others, since a program may keep a group that has them.
const RESTING: usize = 256;

/// A process as this process numbers it. World rank `r` is `Peer(r)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

/// A process whose modex entry is known.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Proc {
    /// The same in every process: the id of its job above its rank.
    pub id: PeerId,
    /// The key that the ranks of its job share.
    pub secret: [u8; 32],
    pub modex: ModexEntry,
}

impl Proc {
    /// What plugins are told about it.
    pub fn process(&self) -> Process {
        Process {
            id: self.id,
            host: self.modex.host,
            secret: self.secret,
            flags: 0,
            local_size: 0,
        }
    }
}

/// A peer that has been given up, and why.
struct Failure {
    peer: u32,
    cause: String,
}

#[derive(Default)]
pub(crate) struct ProcTable {
    /// The id of this job's rank 0.
    first_id: PeerId,
    rank: u32,
    size: u32,
    known: BTreeMap<u32, Box<Proc>>,
    /// The number of each process of another job.
    remote: FxHashMap<PeerId, u32>,
    freed: VecDeque<u32>,
    /// In the order in which they were noticed.
    failures: Vec<Failure>,
    /// The processes that the launcher has declared dead, whether or not they are known here.
    declared_dead: BTreeSet<PeerId>,
    /// No peer can be reached any more, for the reason that `failures` gives for this process.
    is_cut_off: bool,
}

impl ProcTable {
    /// The table of the process `own` in a job of `size` ranks.
    pub fn new(own: Proc, size: u32) -> Self {
        let rank = (own.id % (1 << RANK_BITS)) as u32;
        Self {
            first_id: own.id - u64::from(rank),
            rank,
            size,
            known: [(rank, own.into())].into(),
            ..Self::default()
        }
    }

    /// This process's rank in its job.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    pub fn job_size(&self) -> u32 {
        self.size
    }

    pub fn get(&self, peer: u32) -> Option<&Proc> {
        self.known.get(&peer).map(Box::as_ref)
    }

    pub fn own(&self) -> Result<&Proc, Error> {
        (self.get(self.rank)).ok_or_else(|| Error::new("MPI is not initialised"))
    }

    /// Enters the modex of a rank of this job.
    pub fn add_rank(&mut self, rank: u32, modex: ModexEntry) -> Result<(), Error> {
        let (id, own) = (self.id_of(rank), self.own()?);
        if modex.pml != own.modex.pml {
            return Err(Error::new(format!(
                "this rank uses the PML {} and rank {rank} uses the PML {}; set the parameter pml \
                 alike on all ranks",
                own.modex.pml, modex.pml
            )));
        }
        let secret = own.secret;
        self.known.insert(rank, Proc { id, secret, modex }.into());
        Ok(())
    }

    /// Drops the entry of another rank of this job, for which only the modules had a use.
    pub fn drop_modex(&mut self, peer: u32) {
        if peer < self.size && peer != self.rank {
            self.known.remove(&peer);
        }
    }

    /// Enters a process of another job, and returns its number.
    pub fn add_remote(&mut self, proc: Proc) -> Result<u32, Error> {
        let unused = self.size + (self.remote.len() + self.freed.len()) as u32;
        let rested = (self.freed.len() > RESTING).then(|| self.freed.pop_front());
        let peer = rested.flatten().unwrap_or(unused);
        // `rank_of` gives the ids of other jobs the numbers from here on.
        if peer >= 1 << RANK_BITS {
            return Err(Error::new(format!(
                "a process can know {} others at once; disconnect from some",
                1 << RANK_BITS
            )));
        }
        self.failures.retain(|it| it.peer != peer);
        self.remote.insert(proc.id, peer);
        self.known.insert(peer, proc.into());
        Ok(peer)
    }

    /// Undoes [`Self::add_remote`].
    pub fn remove_remote(&mut self, peer: u32) {
        if let Some(proc) = self.known.remove(&peer) {
            self.remote.remove(&proc.id);
            self.freed.push_back(peer);
            self.failures.retain(|it| it.peer != peer);
        }
    }

    /// The number of a process of this job, without checking its rank. Other ids give a number
    /// above every peer's.
    #[inline(always)]
    pub fn rank_of(&self, id: PeerId) -> u32 {
        u32::try_from(id ^ self.first_id).unwrap_or(u32::MAX)
    }

    #[inline]
    pub fn number_of(&self, id: PeerId) -> Option<u32> {
        let rank = Some(self.rank_of(id)).filter(|&rank| rank < self.size);
        rank.or_else(|| self.remote.get(&id).copied())
    }

    pub fn id_of(&self, peer: u32) -> PeerId {
        (self.get(peer)).map_or(self.first_id | u64::from(peer), |proc| proc.id)
    }

    /// What messages to the user call a peer.
    pub fn name_of(&self, peer: u32) -> String {
        let job = if peer < self.size {
            ""
        } else {
            " of a joined job"
        };
        format!("rank {}{job}", self.id_of(peer) % (1 << RANK_BITS))
    }

    pub fn fail(&mut self, peer: u32, cause: String) {
        self.failures.push(Failure { peer, cause });
    }

    /// Fails every peer for good.
    pub fn fail_all(&mut self, cause: String) {
        (self.is_cut_off, self.failures) = (true, Vec::new());
        self.fail(self.rank, cause);
        // Leak checkers take a hash table that stays for lost memory.
        self.remote = FxHashMap::default();
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// The peers that have been given up, in that order.
    pub fn failed(&self) -> impl Iterator<Item = u32> {
        self.failures.iter().map(|it| it.peer)
    }

    /// A peer that has failed and `is_member`. It is cheap while none has.
    #[inline]
    pub fn failed_among(&self, is_member: impl Fn(u32) -> bool) -> Option<u32> {
        (self.failed()).find(|&peer| self.is_cut_off || is_member(peer))
    }

    /// Why a peer was given up, if it was.
    pub fn failure(&self, peer: u32) -> Option<&str> {
        let failure = (self.failures.iter()).find(|it| self.is_cut_off || it.peer == peer);
        failure.map(|it| it.cause.as_str())
    }

    /// Returns whether that is news.
    pub fn declare_dead(&mut self, id: PeerId) -> bool {
        self.declared_dead.insert(id)
    }

    /// Whether some process of the job with this id has been declared dead.
    pub fn has_death_in(&self, job: u64) -> bool {
        let first = self.declared_dead.range(job << RANK_BITS..).next();
        first.is_some_and(|id| id >> RANK_BITS == job)
    }

    /// Whether the launcher, or a peer that has it from the launcher, has said that `peer` is dead.
    pub fn is_declared_dead(&self, peer: u32) -> bool {
        self.declared_dead.contains(&self.id_of(peer))
    }
}
