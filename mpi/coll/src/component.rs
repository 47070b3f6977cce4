//! What a collective component is.
//!
//! `select` calls [`Component::query`] to get a *module*, which is the component's state for one
//! communicator. `coll` then offers each call to the modules with [`Component::run`], in the order
//! of their priorities, until one of them serves it.

use std::cell::Cell;
use std::sync::Arc;

use trunkline_framework::{Fault, PmlComm};

use crate::Collective;
use crate::turns::Turn;

/// How a collective ends.
pub type Result<T = ()> = std::result::Result<T, Fault>;

/// A module, or the reason why a communicator gets none.
pub(crate) type Answer<T> = std::result::Result<T, Refusal>;

/// A collective component. A value of the type is one of its modules.
pub(crate) trait Component: Sized {
    /// The name in `--mca coll`.
    const NAME: &str;
    /// The default of `coll_<name>_priority`. The highest is asked first.
    const PRIORITY: i64;
    /// Whether its modules serve every call, concurrently too, and are made without messages.
    /// The modules of other components are made later, and get one call at a time.
    const SERVES_ALL: bool = false;

    /// Makes the module for a communicator. All ranks call it together, and must answer alike.
    async fn query(query: &Query<'_>) -> Answer<Self>;

    /// Runs `collective`, with `tag` on its messages, or leaves it to the next module with `None`.
    ///
    /// That choice may depend only on what all ranks know alike: on packed sizes, but not on
    /// layouts, except in reductions, whose datatype is the same everywhere. A module that serves the
    /// call may end its `turn` early, and the next call then begins.
    async fn run(
        &self,
        tag: i32,
        collective: &Collective,
        turn: &mut Option<Turn<'_>>,
    ) -> Option<Result>;
}

/// What a component is told about a communicator.
pub(crate) struct Query<'a> {
    /// This rank's own group.
    pub local: &'a Arc<PmlComm>,
    /// The other group of an intercommunicator.
    pub remote: Option<&'a Arc<PmlComm>>,
    /// The tag for messages that set the module up.
    pub tag: i32,
    /// Whether all ranks belong to one job, and so run the same release.
    pub is_one_job: bool,
    /// This rank's host, if the ranks belong to one job and are on several hosts.
    pub host: Option<u64>,
    /// Whether the parameter `coll` selects the component of this name on every rank.
    pub is_selected: &'a dyn Fn(&str) -> bool,
    /// The most ranks of a host that should wait for each other in one group. Where ranks share
    /// processors that is all of them, since each level of a tree would wait for the scheduler.
    pub fan_in: usize,
    /// Whether several calls can be under way at once.
    pub overlaps: bool,
    /// How many short calls cost as much by messages as a region does.
    pub calls_before_region: usize,
    /// Whether a module has been made that shares memory among all ranks.
    pub has_region: Cell<bool>,
}

impl Query<'_> {
    /// The module that `create` makes, if the ranks are on one host and have no region yet.
    pub async fn sharing_memory<T>(&self, create: impl Future<Output = Answer<T>>) -> Answer<T> {
        require(self.host.is_none(), "the ranks are on several hosts")?;
        require(!self.has_region.get(), "a higher priority shares memory")?;
        create.await.inspect(|_| self.has_region.set(true))
    }
}

pub(crate) enum Refusal {
    /// The component does not suit the communicator, for the reason that the user is shown.
    Declined(&'static str),
    Failed(Fault),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

/// Declines a communicator for `reason` unless it `suits`.
pub(crate) fn require(suits: bool, reason: &'static str) -> Answer<()> {
    suits.then_some(()).ok_or(Refusal::Declined(reason))
}
