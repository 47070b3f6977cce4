//! The processes of a group, which the communicators that have that group share.

use std::sync::{Arc, OnceLock};

use trunkline_bootstrap::ProcessMapping;

use super::placement::Placement;
use super::rank_list::{RankList, Run};
use crate::proc::Peer;

/// Distinct processes, by rank. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct Members(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    peers: RankList,
    highest: u32,
    table: OnceLock<Arc<[Peer]>>,
    placement: OnceLock<Arc<Placement>>,
}

impl Members {
    /// The numbers of the peers.
    #[inline]
    pub fn list(&self) -> &RankList {
        &self.0.peers
    }

    /// The process behind `rank`, which must be below the size.
    #[inline]
    pub fn get(&self, rank: u32) -> Peer {
        Peer(self.list().get(rank as usize))
    }

    /// The processes, by rank.
    pub fn iter(&self) -> impl Iterator<Item = Peer> + Clone {
        self.list().iter().map(Peer)
    }

    /// A table of the processes, which is made on first use and takes four bytes for each.
    pub fn table(&self) -> &Arc<[Peer]> {
        self.0.table.get_or_init(|| self.iter().collect())
    }

    /// Whether all are ranks of this process's job, which has `job_size` of them.
    #[inline]
    pub fn are_within(&self, job_size: u32) -> bool {
        self.0.highest < job_size
    }

    /// Where they run, as the rank `own` sees it. They must all be ranks of the `mapping`'s job.
    pub(crate) fn placement_by(&self, mapping: &ProcessMapping, own: u32) -> &Arc<Placement> {
        let segments = self.list().runs().flat_map(|run| {
            let mut index = 0;
            std::iter::from_fn(move || {
                let left = Some(run.len - index).filter(|&left| left > 0)?;
                let (host, following) = mapping.locate(run.get(index));
                let len = match u32::try_from(run.stride) {
                    Ok(stride) => following.div_ceil(stride).min(left),
                    Err(_) => 1,
                };
                index += len;
                Some((host, len))
            })
        });
        self.placement(segments, own)
    }

    /// The `segments` are those of [`Placement::new`]. Only the first call reads them.
    pub(crate) fn placement(
        &self,
        segments: impl Iterator<Item = (u64, u32)>,
        own: u32,
    ) -> &Arc<Placement> {
        (self.0.placement).get_or_init(|| Arc::new(Placement::new(segments, own)))
    }
}

impl PartialEq for Members {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.list() == other.list()
    }
}

impl From<RankList> for Members {
    fn from(peers: RankList) -> Self {
        let highest = |run: Run| run.first.max(run.get(run.len - 1));
        Self(Arc::new(Shared {
            highest: peers.runs().map(highest).max().unwrap_or(0),
            peers,
            ..Shared::default()
        }))
    }
}

impl FromIterator<Peer> for Members {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        RankList::from_iter(peers.into_iter().map(|peer| peer.0)).into()
    }
}

impl From<Arc<[Peer]>> for Members {
    fn from(table: Arc<[Peer]>) -> Self {
        let members: Self = table.iter().copied().collect();
        members.0.table.get_or_init(|| table);
        members
    }
}
