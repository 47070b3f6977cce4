//! Making and merging intercommunicators. Every call here is collective over both groups.

use std::sync::Arc;

use trunkline_framework::block_on;

use super::{Comm, Heritage};
use crate::raw::error::fail;
use crate::raw::joining::{self, Bridge};
use crate::raw::meeting::{Meeting, label};
use crate::raw::{Errhandler, Group, Info, Peer, Result};

impl Comm {
    /// Joins this communicator's group to another. The two leaders find each other through
    /// `bridge`, a communicator and the other leader's rank in it, which only they need give.
    pub fn create_inter(
        &self,
        leader: i32,
        bridge: Option<(&Self, i32)>,
        tag: i32,
    ) -> Result<Arc<Self>> {
        self.require_intra()?;
        if tag < 0 {
            fail!(Tag, "the tag {tag} is negative");
        }
        let other_leader = || {
            let Some((bridge, rank)) = bridge else {
                fail!(
                    Comm,
                    "the local leader needs a communicator that reaches the remote one"
                );
            };
            let peer = bridge.remote.as_ref().unwrap_or(&bridge.group).peer(rank)?;
            Ok((peer, label((bridge.identity, "leaders", tag))))
        };
        let join = |remote, occasion| self.join_group(remote, occasion);
        introduce(
            &self.group,
            leader,
            self.next_occasion(),
            other_leader,
            join,
        )
    }

    /// Joins two groups with no parent. Only the local leader needs the true `remote`. An empty
    /// group gives none.
    pub fn inter_from_groups(
        (local, leader): (&Group, i32),
        (remote, remote_leader): (&Group, i32),
        tag: &str,
        info: &Info,
        errhandler: Errhandler,
    ) -> Result<Option<Arc<Self>>> {
        if local.size() == 0 || (remote.size() == 0 && local.size() == 1) {
            return Ok(None);
        }
        let other_leader = || Ok((remote.peer(remote_leader)?, label(("leaders", tag))));
        let heritage = Heritage {
            errhandler,
            info: info.clone(),
            ..Heritage::default()
        };
        let join = |remote, occasion| Self::join(local, remote, occasion, heritage);
        introduce(local, leader, label(("side", tag)), other_leader, join).map(Some)
    }

    /// Joins this communicator's group to `remote`, where every process of both already knows
    /// the other group and has the same `occasion`, a number that tells this call from others.
    pub fn join_group(&self, remote: Group, occasion: u64) -> Result<Arc<Self>> {
        Self::join(&self.group, remote, occasion, self.heritage())
    }

    fn join(local: &Group, remote: Group, occasion: u64, heritage: Heritage) -> Result<Arc<Self>> {
        if remote.size() == 0 || local.intersection(&remote).size() > 0 {
            fail!(
                Group,
                "an intercommunicator needs two groups that share no process"
            );
        }
        Self::among(local, Some(remote), occasion, heritage)
    }

    /// An intracommunicator of both groups, in which the one that says `high` comes last.
    pub fn merge(&self, high: bool) -> Result<Arc<Self>> {
        self.remote_group()?;
        let mut roster = self.roster(None, high.into())?;
        let remote = roster.remote.take().unwrap_or_default();
        let local_first = match (roster.local[0].1.key, remote[0].1.key) {
            (own, other) if own == other => roster.local_first,
            (own, other) => own < other,
        };
        let at = if local_first { roster.local.len() } else { 0 };
        roster.local.splice(at..at, remote);
        Ok(roster.wire().into_comm(self.heritage()))
    }
}

/// The leaders swap their groups and tell their own. `join` gets the other group, and an occasion
/// that both share. `other_leader` gives the leader its counterpart and their occasion.
fn introduce(
    group: &Group,
    leader: i32,
    occasion: u64,
    other_leader: impl FnOnce() -> Result<(Peer, u64)>,
    join: impl FnOnce(Group, u64) -> Result<Arc<Comm>>,
) -> Result<Arc<Comm>> {
    let own_leader = group.peer(leader)?;
    let mut bridge = None;
    let swap = || {
        let (other, shared) = other_leader()?;
        if group.rank_of(other).is_some() {
            fail!(Rank, "the remote leader is a member of the local group");
        }
        let mut pair = [own_leader, other];
        pair.sort_by_key(|peer| peer.id());
        let ids: Vec<u64> = group.members().map(Peer::id).collect();
        let leaders = Meeting::new(&Group::new(pair.into()), shared)?;
        let mut news = block_on(leaders.swap(&ids))?;
        bridge = Some(Ok(Bridge::Messages(leaders, other)));
        news.push(shared);
        Ok(news)
    };
    let is_leader = group.rank() == Some(leader);
    let news = if is_leader { swap() } else { Ok(Vec::new()) };
    // A leader that failed sends an empty list, so that its group does not wait for ever.
    let told = news.clone().unwrap_or_default();
    let told = block_on(Meeting::new(group, occasion)?.broadcast(leader as usize, told));
    // The other leader counts on this one, which therefore goes on although a member has died.
    let mut told = if is_leader { news } else { told }?;
    let Some(shared) = told.pop() else {
        fail!(
            Other,
            "the local leader, rank {leader}, could not reach the remote one"
        );
    };
    let peers: Option<Vec<Peer>> = told.into_iter().map(Peer::from_id).collect();
    match peers {
        Some(peers)
            if !group
                .members()
                .chain(peers.clone())
                .any(Peer::is_in_other_job) =>
        {
            join(group.derive(peers), shared)
        }
        // Between jobs, only the leaders are sure to know each other.
        _ => {
            let met = joining::introduce(group, leader, occasion, bridge)?;
            join(met.remote, met.occasion)
        }
    }
}
