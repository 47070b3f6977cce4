//! Numbers all processes of a communicator alike everywhere, including both groups of an intercommunicator.

use std::collections::BTreeMap;
use std::sync::Arc;

use trunkline_framework::{Members, Peer, job};

#[derive(Clone)]
pub enum Roster {
    /// Ranks of this job.
    Own(Members),
    /// The ids by rank, and the ranks by id. The number of another job's peer may be used again.
    Listed(Arc<[u64]>, Arc<BTreeMap<u64, u32>>),
}

impl Roster {
    /// The group with the lower first id comes first.
    pub(super) fn new(local: &Members, remote: Option<&Members>) -> Self {
        if remote.is_none() && job().is_some_and(|job| local.are_within(job.size)) {
            return Self::Own(local.clone());
        }
        let mut groups = Vec::from_iter(std::iter::once(local).chain(remote));
        groups.sort_by_key(|group| group.get(0).id());
        let ids = Vec::from_iter(groups.into_iter().flat_map(Members::iter).map(Peer::id));
        let ranks = ids.iter().copied().zip(0..).collect();
        Self::Listed(ids.into(), Arc::new(ranks))
    }

    pub(super) fn size(&self) -> u32 {
        match self {
            Self::Own(members) => members.list().len() as u32,
            Self::Listed(ids, _) => ids.len() as u32,
        }
    }

    /// `None` if there is no such rank, or if it belongs to a job that has been forgotten.
    pub fn peer(&self, rank: u32) -> Option<Peer> {
        match self {
            Self::Own(members) => (rank < self.size()).then(|| members.get(rank)),
            Self::Listed(ids, _) => Peer::from_id(*ids.get(rank as usize)?),
        }
    }

    pub fn rank_of(&self, peer: Peer) -> Option<u32> {
        match self {
            Self::Own(members) => Some(members.list().position(peer.0)? as u32),
            Self::Listed(_, ranks) => ranks.get(&peer.id()).copied(),
        }
    }
}
