//! Dynamic process management: ports, published names, spawning and disconnection.
//!
//! Accepting, connecting, spawning and joining differ only in how the root gets a connection to the
//! other group's root. Over that the groups exchange business cards, and then make an
//! intercommunicator.

mod hints;
mod ports;
mod spawn;

use std::sync::Arc;

use trunkline_framework::block_on;
use trunkline_framework::dpm::{self, Connection};

pub use ports::{close_port, look_up_name, open_port, publish_name, unpublish_name};
pub use spawn::Program;
pub(super) use spawn::connect_to_parent;

use super::comm::{LeaderLink, exchange_cards};
use super::error::fail;
use super::group_comm::{CallId, GroupComm};
use super::{Class, Comm, Result};

impl Comm {
    /// Joins this group to the one at the far end of the connection that `root` opens. If that
    /// fails, every member gets the root's error.
    pub(super) fn join_over(
        &self,
        root: i32,
        open: impl FnOnce() -> Result<Connection>,
    ) -> Result<Arc<Self>> {
        self.require_root(root)?;
        self.join_as(root, self.next_call_id(), open)
    }

    fn require_root(&self, root: i32) -> Result<()> {
        self.require_intra()?;
        if !(0..self.size() as i32).contains(&root) {
            fail!(Root, "the root {root} is not among {} ranks", self.size());
        }
        Ok(())
    }

    fn join_as(
        &self,
        root: i32,
        call_id: CallId,
        open: impl FnOnce() -> Result<Connection>,
    ) -> Result<Arc<Self>> {
        let link = (self.rank() == root).then(|| open().map(|it| LeaderLink::Socket(it.into())));
        let other = exchange_cards(self.group(), root, call_id, link)?;
        self.join_group(other.group, other.call_id)
    }

    /// Frees it once every member has called this, and forgets the processes of other jobs that
    /// nothing else refers to. Members that have died are no error.
    pub fn disconnect(self: Arc<Self>) -> Result<()> {
        self.free()?;
        self.part()
    }

    /// What [`disconnect`](Self::disconnect) does after [`free`](Self::free).
    pub fn part(self: Arc<Self>) -> Result<()> {
        let remote = self.remote_group().cloned().unwrap_or_default();
        let mut members = Vec::from_iter(self.group().union(&remote).members());
        members.sort_by_cached_key(|peer| peer.id());
        let group_comm =
            GroupComm::new(&self.group().derive(members.clone()), self.next_call_id())?;
        let outcome = block_on(group_comm.barrier());
        drop(self);
        match outcome {
            Ok(()) => dpm::await_departures(&members),
            Err(dead) if dead.class() == Class::ProcAborted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
