//! Ordered sets of processes.

use std::sync::{Arc, OnceLock};

use trunkline_framework::{Members, RankList};

use super::error::fail;
use super::{PROC_NULL, Peer, Result, SendBuffer, job};

/// Searching so many runs of ranks is as quick as an index, which takes memory for each member.
const RUNS_WITHOUT_INDEX: usize = 16;

/// How alike two groups or communicators are, from most to least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    /// The same communicator, or groups with the same members in the same order.
    Identical,
    /// Different communicators with identical groups.
    Congruent,
    /// The same members in another order.
    Similar,
    /// Different members.
    Unequal,
}

/// Processes, numbered from zero. Clones are cheap, and the default is the empty group.
#[derive(Clone, Default)]
pub struct Group {
    members: Members,
    ranks: Arc<Ranks>,
    /// That of the session from which the group derives.
    pub(super) send_buffer: Option<SendBuffer>,
}

/// Ranks by member, worked out when they are first asked for.
#[derive(Default)]
struct Ranks {
    /// Most groups are asked for no other, and so need no index.
    own: OnceLock<Option<i32>>,
    sorted_by_peer: OnceLock<Box<[i32]>>,
}

impl Group {
    /// The group of `peers`, which must be distinct.
    pub fn new(peers: Arc<[Peer]>) -> Self {
        Self::of(peers.into())
    }

    pub(super) fn of(members: Members) -> Self {
        Self {
            members,
            ranks: Arc::default(),
            send_buffer: None,
        }
    }

    /// A group of other members, in the same session.
    pub(super) fn derive(&self, peers: impl IntoIterator<Item = Peer>) -> Self {
        self.with_members(peers.into_iter().collect())
    }

    /// The members with `ranks`, which are distinct and exist, in that order.
    pub(super) fn subgroup(&self, ranks: &RankList) -> Self {
        self.with_members(self.members.list().select(ranks).into())
    }

    fn with_members(&self, members: Members) -> Self {
        if members == self.members {
            return self.clone();
        }
        Self {
            send_buffer: self.send_buffer.clone(),
            ..Self::of(members)
        }
    }

    /// The members by rank, as a table that takes memory for each.
    pub fn peers(&self) -> &Arc<[Peer]> {
        self.members.table()
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.list().len()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<i32> {
        let own = trunkline_framework::job()?.rank;
        let find = || Some(self.members.list().position(own)? as i32);
        *self.ranks.own.get_or_init(find)
    }

    /// The rank of `peer`, if it is a member.
    pub fn rank_of(&self, peer: Peer) -> Option<i32> {
        let list = self.members.list();
        if list.run_count() <= RUNS_WITHOUT_INDEX {
            return Some(list.position(peer.0)? as i32);
        }
        let peer_at = |&rank: &i32| list.get(rank as usize);
        let sorted = self.ranks.sorted_by_peer.get_or_init(|| {
            let mut ranks: Box<[i32]> = (0..self.size() as i32).collect();
            ranks.sort_by_cached_key(peer_at);
            ranks
        });
        Some(sorted[sorted.binary_search_by_key(&peer.0, peer_at).ok()?])
    }

    /// The member with a rank.
    pub fn peer(&self, rank: i32) -> Result<Peer> {
        let size = self.size();
        if rank as usize >= size {
            fail!(Rank, "rank {rank} is not in a group of {size} processes");
        }
        Ok(self.members.get(rank as u32))
    }

    /// The ranks in `other` of this group's `ranks`; `None` for those that are not members.
    pub fn translate(&self, ranks: &[i32], other: &Self) -> Result<Vec<Option<i32>>> {
        let translate = |&rank| match rank {
            PROC_NULL => Ok(Some(PROC_NULL)),
            rank => Ok(other.rank_of(self.peer(rank)?)),
        };
        ranks.iter().map(translate).collect()
    }

    /// Compares members and their order.
    pub fn compare(&self, other: &Self) -> Comparison {
        if self.members == other.members {
            Comparison::Identical
        } else if self.size() == other.size() && self.is_within(other) {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }

    /// Whether every member is also in `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        self.members == other.members || self.select(other, false).next().is_none()
    }

    /// This group's members, then the rest of `other`'s.
    pub fn union(&self, other: &Self) -> Self {
        self.derive(self.members().chain(other.select(self, false)))
    }

    /// The members that are also in `other`.
    pub fn intersection(&self, other: &Self) -> Self {
        self.derive(self.select(other, true))
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        self.derive(self.select(other, false))
    }

    /// The members with `ranks`, in that order.
    pub fn include(&self, ranks: &[i32]) -> Result<Self> {
        let mut named = vec![false; self.size()];
        for &rank in ranks {
            self.peer(rank)?;
            if std::mem::replace(&mut named[rank as usize], true) {
                fail!(Rank, "rank {rank} is listed twice");
            }
        }
        Ok(self.derive(ranks.iter().map(|&rank| self.members.get(rank as u32))))
    }

    /// The members without `ranks`.
    pub fn exclude(&self, ranks: &[i32]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// Like [`include`](Self::include), from triples of first rank, last rank and stride.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        let mut ranks = Vec::new();
        for &[first, last, stride] in ranges {
            let span = i64::from(last) - i64::from(first);
            if stride == 0 || span * i64::from(stride) < 0 {
                fail!(
                    Arg,
                    "a stride of {stride} does not lead from rank {first} to {last}"
                );
            }
            // One rank more than the group has is sure to be refused below.
            let room = (self.size() + 1).saturating_sub(ranks.len());
            let steps = (0..=span / i64::from(stride)).take(room);
            ranks.extend(steps.map(|step| (i64::from(first) + step * i64::from(stride)) as i32));
        }
        self.include(&ranks)
    }

    /// Like [`exclude`](Self::exclude), from triples of first rank, last rank and stride.
    pub fn exclude_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Peer> + '_ {
        self.members.iter()
    }

    /// The members, for a communicator to share.
    pub(super) fn shared(&self) -> &Members {
        &self.members
    }

    fn select(&self, other: &Self, inside: bool) -> impl Iterator<Item = Peer> {
        (self.members()).filter(move |&peer| other.rank_of(peer).is_some() == inside)
    }
}

pub(super) const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

pub(super) fn process_set(name: &str) -> Result<Group> {
    let job = job()?;
    let is_named = |pset: &&str| pset.eq_ignore_ascii_case(name);
    let ranks = match PROCESS_SETS.iter().position(is_named) {
        Some(0) => 0..job.size,
        Some(_) => job.rank..job.rank + 1,
        None => fail!(
            Arg,
            "there is no process set {name:?}, only {PROCESS_SETS:?}"
        ),
    };
    Ok(Group::of(RankList::from(ranks).into()))
}
