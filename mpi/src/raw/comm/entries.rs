//! Making a communicator from a table of all its parent's processes.
//!
//! In [`Entries::gather`], one allgather tells all processes each one's colour, key and the
//! context ids on which it will receive. The ids need not be the same everywhere. A split then
//! selects its colour, and [`Entries::into_comm`] makes the communicator.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, cast_slice};
use trunkline_framework::{Context, PmlComm, RuntimeLocal, job};

use super::{Comm, Inherited};
use crate::raw::error::fail;
use crate::raw::group_comm::{CallId, GroupComm, stable_hash};
use crate::raw::{Group, Peer, Result};

/// Stands for context ids that could not be allocated, so that all processes fail together.
const EXHAUSTED: [u32; 2] = [u32::MAX; 2];

/// A number that no other process or call has. A call id may recur, but an identity must not: what is
/// said about a communicator can arrive long after it was freed.
pub(super) fn nonce() -> u64 {
    static COUNT: RuntimeLocal<AtomicU64> = RuntimeLocal::new(AtomicU64::default);
    let own = job().map(|job| Peer(job.rank).id());
    stable_hash((own, COUNT.get().fetch_add(1, Relaxed)))
}

/// What one process announces.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    /// The second is for collectives within one side of an intercommunicator.
    context_ids: [u32; 2],
    /// Without a colour, a [`nonce`].
    color: u64,
    pub key: i32,
    has_color: u32,
}

impl Entry {
    pub fn color(&self) -> Option<u64> {
        (self.has_color != 0).then_some(self.color)
    }
}

/// One side's entries.
type Side = Vec<(Peer, Entry)>;

/// The entries of all processes, and the contexts that this one has allocated.
pub(super) struct Entries {
    pub local: Side,
    pub remote: Option<Side>,
    /// Whether the local side leads, in an order on which both sides agree.
    pub local_first: bool,
    group: Group,
    context: Context,
    side_context: Option<Context>,
    identity: u64,
}

impl Entries {
    /// Collective over `group` and `remote`.
    pub async fn gather(
        group: Group,
        remote: Option<Group>,
        call_id: CallId,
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
        let own = Entry {
            context_ids: match (&context, &side_context) {
                (Ok(main), Ok(side)) => [main.id(), side.as_ref().map_or(0, Context::id)],
                _ => EXHAUSTED,
            },
            color: color.unwrap_or_else(nonce),
            key,
            has_color: color.is_some().into(),
        };
        let members = GroupComm::new(&everyone, call_id)?;
        members.check()?;
        let entries = members.allgather(own).await?;
        let (context, side_context) = (context?, side_context?);
        if entries.iter().any(|entry| entry.context_ids == EXHAUSTED) {
            fail!(
                Other,
                "another process has too many communicators; free some"
            );
        }
        let identity = stable_hash((call_id.hash, cast_slice::<_, [u64; 3]>(&entries)));
        let mut local: Side = everyone.members().zip(entries).collect();
        let remote = remote.map(|remote| {
            if local_first {
                local.split_off(group.size())
            } else {
                local.drain(..remote.size()).collect()
            }
        });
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
    pub fn select(mut self, color: u64) -> Option<Self> {
        for side in std::iter::once(&mut self.local).chain(&mut self.remote) {
            side.retain(|(_, entry)| entry.color() == Some(color));
            side.sort_by_key(|(_, entry)| entry.key);
            side.first()?;
        }
        self.identity = stable_hash((self.identity, color));
        Some(self)
    }

    /// The communicator of the processes as they are now listed, which include this one.
    pub fn into_comm(self, inherited: Inherited) -> Arc<Comm> {
        let members = |side: &Side| self.group.derive(side.iter().map(|&(peer, _)| peer));
        let group = members(&self.local);
        let rank = group.rank().expect("this process is listed") as u32;
        let pml = |context, group: &Group, side: &Side, which: usize| {
            let ids: Vec<u32> = side.iter().map(|(_, it)| it.context_ids[which]).collect();
            PmlComm::of(context, rank, group.shared().clone(), &ids)
        };
        let (pml, remote) = match self.remote.as_ref().zip(self.side_context) {
            None => (pml(self.context, &group, &self.local, 0), None),
            Some((far, side_context)) => {
                let (remote, local) = (members(far), pml(side_context, &group, &self.local, 1));
                (pml(self.context, &remote, far, 0), Some((remote, local)))
            }
        };
        Comm::new(pml, group, remote, self.identity, inherited)
    }
}
