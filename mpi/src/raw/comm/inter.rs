//! Making and merging intercommunicators. Every call here is collective over both groups.

use std::sync::Arc;

use trunkline_framework::block_on;

use super::entries::Entries;
use super::{Comm, Inherited, LeaderLink, exchange_cards};
use crate::raw::error::fail;
use crate::raw::group_comm::{CallId, GroupComm};
use crate::raw::{Class, Errhandler, Error, FtClass, Group, Info, Peer, Result};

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
            let peer = bridge.peer(rank)?;
            Ok((peer, bridge.call_id(("leaders", tag))))
        };
        let join = |remote, call_id| Self::join(&self.group, remote, call_id, self.inherited());
        exchange_groups(&self.group, leader, self.next_call_id(), other_leader, join)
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
        let other_leader = || Ok((remote.peer(remote_leader)?, CallId::of(("leaders", tag))));
        let inherited = Inherited::new(errhandler, info);
        let join = |remote, call_id| Self::join(local, remote, call_id, inherited);
        let call_id = CallId::of(("side", tag));
        exchange_groups(local, leader, call_id, other_leader, join).map(Some)
    }

    /// Joins this communicator's group to `remote`, where every process of both already knows
    /// the other group and has the same `call_id`, a number that tells this call from others.
    pub fn join_group(&self, remote: Group, call_id: u64) -> Result<Arc<Self>> {
        Self::join(
            &self.group,
            remote,
            self.own_call(call_id),
            self.inherited(),
        )
    }

    fn join(
        local: &Group,
        remote: Group,
        call_id: CallId,
        inherited: Inherited,
    ) -> Result<Arc<Self>> {
        if remote.size() == 0 || local.intersection(&remote).size() > 0 {
            fail!(
                Group,
                "an intercommunicator needs two groups that share no process"
            );
        }
        Self::among(local, Some(remote), call_id, inherited)
    }

    /// An intracommunicator of both groups, in which the one that says `high` comes last.
    pub fn merge(&self, high: bool) -> Result<Arc<Self>> {
        let (group, remote) = (self.group.clone(), Some(self.remote_group()?.clone()));
        let entries = Entries::gather(group, remote, self.next_call_id(), None, high.into());
        let mut agreement = block_on(entries)?;
        let remote = agreement.remote.take().unwrap_or_default();
        let local_first = match (agreement.local[0].1.key, remote[0].1.key) {
            (own, other) if own == other => agreement.local_first,
            (own, other) => own < other,
        };
        let own = agreement.local.len();
        agreement.local.extend(remote);
        if !local_first {
            agreement.local.rotate_left(own);
        }
        Ok(agreement.into_comm(self.inherited()))
    }
}

/// The leaders swap their groups and tell their own. `join` gets the other group, and a call id
/// that both share. `other_leader` gives the leader its counterpart and their call id.
fn exchange_groups(
    group: &Group,
    leader: i32,
    call_id: CallId,
    other_leader: impl FnOnce() -> Result<(Peer, CallId)>,
    join: impl FnOnce(Group, CallId) -> Result<Arc<Comm>>,
) -> Result<Arc<Comm>> {
    let own_leader = group.peer(leader)?;
    let mut link = None;
    let swap = || {
        let (other, mut shared) = other_leader()?;
        shared.parents[1] = call_id.parents[0];
        if group.rank_of(other).is_some() {
            fail!(Rank, "the remote leader is a member of the local group");
        }
        let mut pair = [own_leader, other];
        pair.sort_by_key(|peer| peer.id());
        let ids: Vec<u64> = group.members().map(Peer::id).collect();
        let leaders = GroupComm::new(&Group::new(pair.into()), shared)?;
        let mut message = block_on(leaders.swap(&ids))?;
        link = Some(Ok(LeaderLink::Messages(leaders, other)));
        message.push(shared.hash);
        Ok(message)
    };
    let is_leader = group.rank() == Some(leader);
    let message = if is_leader { swap() } else { Ok(Vec::new()) };
    // A leader that failed sends only the class, if ULFM has one, so that its group does not wait for ever.
    let excuse = |error: Error| Vec::from_iter(error.ft_class().map(|class| class as u64));
    let told = message.clone().unwrap_or_else(excuse);
    let told = block_on(GroupComm::new(group, call_id)?.broadcast(leader as usize, told));
    // The other leader counts on this one, which therefore goes on although a member has died.
    let mut told = if is_leader { message } else { told }?;
    let last = told.pop();
    let Some(shared) = last.filter(|_| !told.is_empty()) else {
        let text = format!("the local leader, rank {leader}, could not reach the remote one");
        return Err(
            match last.and_then(|class| FtClass::ALL.get(class as usize)) {
                Some(&class) => Error::of_ft_class(class, text),
                None => Error::new(Class::Other, text),
            },
        );
    };
    let peers: Option<Vec<Peer>> = told.into_iter().map(Peer::from_id).collect();
    let in_this_job = |peers: &Vec<Peer>| {
        !(group.members().chain(peers.iter().copied())).any(|peer| peer.is_in_other_job())
    };
    if let Some(peers) = peers.filter(in_this_job) {
        return join(group.derive(peers), call_id.with_hash(shared));
    }
    // Between jobs, only the leaders are sure to know each other.
    let other = exchange_cards(group, leader, call_id, link)?;
    join(other.group, call_id.with_hash(other.call_id))
}
