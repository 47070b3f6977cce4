//! The one exchange behind every communicator constructor: each process announces a colour, a key
//! and the contexts on which it will receive.

use std::sync::Arc;

use trunkline_coll::Coll;
use trunkline_framework::{Context, PmlComm};

use super::Wiring;
use crate::raw::error::fail;
use crate::raw::meeting::{Meeting, label};
use crate::raw::{Group, Peer, Result};

/// Stands for a context that could not be allocated, so that all processes fail together.
const EXHAUSTED: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub color: Option<u64>,
    pub key: i32,
    context: u32,
    /// For collectives within one side of an intercommunicator.
    side_context: u32,
}

/// One side's entries.
pub(super) type Side = Vec<(Peer, Entry)>;

pub(super) struct Roster {
    pub local: Side,
    pub remote: Option<Side>,
    /// Whether the local side leads, in an order on which both sides agree.
    pub local_first: bool,
    group: Group,
    context: Context,
    side_context: Option<Context>,
    identity: u64,
}

impl Roster {
    /// Meets all of `group` and `remote`.
    pub async fn gather(
        group: Group,
        remote: Option<Group>,
        occasion: u64,
        color: Option<u64>,
        key: i32,
    ) -> Result<Self> {
        let leader = |group: &Group| group.members().next().map(Peer::id);
        let local_first = remote
            .as_ref()
            .is_none_or(|remote| leader(&group) < leader(remote));
        let everyone = match &remote {
            None => group.clone(),
            Some(remote) if local_first => group.union(remote),
            Some(remote) => remote.union(&group),
        };
        let context = Context::allocate();
        let side_context = remote.as_ref().map(|_| Context::allocate()).transpose();
        let ids = match (&context, &side_context) {
            (Ok(main), Ok(side)) => pack(main.id(), side.as_ref().map_or(0, Context::id)),
            _ => EXHAUSTED,
        };
        let record = [
            ids,
            color.unwrap_or(0),
            pack(key as u32, color.is_some().into()),
        ];
        let records = Meeting::new(&everyone, occasion)?.allgather(record).await?;
        let (context, side_context) = (context?, side_context?);
        if records.iter().any(|record| record[0] == EXHAUSTED) {
            fail!(
                Other,
                "another process has too many communicators; free some"
            );
        }
        let mut local: Side = everyone
            .members()
            .zip(records.iter().map(Entry::decode))
            .collect();
        let remote = remote.map(|remote| {
            if local_first {
                local.split_off(group.size())
            } else {
                local.drain(..remote.size()).collect()
            }
        });
        let identity = label((occasion, records));
        Ok(Self {
            local,
            remote,
            local_first,
            group,
            context,
            side_context,
            identity,
        })
    }

    /// Keeps the processes of one colour, ordered by key. `None` if a side is left empty.
    pub fn select(mut self, color: u64) -> Option<Wiring> {
        for side in [Some(&mut self.local), self.remote.as_mut()]
            .into_iter()
            .flatten()
        {
            side.retain(|(_, entry)| entry.color == Some(color));
            side.sort_by_key(|(_, entry)| entry.key);
            side.first()?;
        }
        self.identity = label((self.identity, color));
        Some(self.wire())
    }

    /// Connects the processes as they are now listed, which include this one.
    pub fn wire(self) -> Wiring {
        let members = |side: &Side| self.group.derive(side.iter().map(|&(peer, _)| peer));
        let ids = |side: &Side, pick: fn(&Entry) -> u32| -> Vec<u32> {
            side.iter().map(|(_, entry)| pick(entry)).collect()
        };
        let mut group = members(&self.local);
        if group.peers() == self.group.peers() {
            group = self.group.clone();
        }
        let rank = group
            .rank()
            .expect("a roster lists the process that gathered it") as u32;
        let peers = group.peers().clone();
        let (Some(far), Some(side_context)) = (&self.remote, self.side_context) else {
            let team = PmlComm::new(
                self.context,
                rank,
                peers,
                &ids(&self.local, |own| own.context),
            );
            return Wiring::intra(team, group, self.identity);
        };
        let remote = members(far);
        let side = PmlComm::new(
            side_context,
            rank,
            peers,
            &ids(&self.local, |own| own.side_context),
        );
        let contexts = ids(far, |entry| entry.context);
        let team = Arc::new(PmlComm::new(
            self.context,
            rank,
            remote.peers().clone(),
            &contexts,
        ));
        let coll = Coll::inter(Arc::new(side), team.clone());
        Wiring {
            team,
            coll,
            group,
            remote: Some(remote),
            identity: self.identity,
        }
    }
}

fn pack(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl Entry {
    fn decode(&[ids, color, key]: &[u64; 3]) -> Self {
        Self {
            color: (key >> 32 != 0).then_some(color),
            key: key as i32,
            context: ids as u32,
            side_context: (ids >> 32) as u32,
        }
    }
}
