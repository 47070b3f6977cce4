//! Communicators, and sharing them between threads.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::envelope::raw_rank;
use super::profile::{Kind, Profiled};
use crate::raw::{self, Class, Comm, Error, Info, Result, Route, SplitType};

/// A group of processes with a private space for messages. Clones are the same communicator.
///
/// It stays on its thread, unless it is [shared](Self::share):
///
/// ```compile_fail,E0277
/// fn elsewhere(world: &trunkline::Communicator) {
///     std::thread::scope(|threads| drop(threads.spawn(|| world.rank())));
/// }
/// ```
#[derive(Clone)]
pub struct Communicator {
    pub(crate) raw: Arc<Comm>,
    /// Counts communicators, so that MPI never ends under one.
    users: Arc<()>,
    this_thread: PhantomData<*const ()>,
}

impl Communicator {
    pub(super) fn new(raw: Arc<Comm>, users: Arc<()>) -> Self {
        Self {
            raw,
            users,
            this_thread: PhantomData,
        }
    }

    /// Wraps a communicator that was made from this one.
    pub(crate) fn child(&self, raw: Arc<Comm>) -> Self {
        Self::new(raw, self.users.clone())
    }

    /// The untyped communicator, for what this API lacks.
    pub fn as_raw(&self) -> &Arc<Comm> {
        &self.raw
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank() as usize
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// The transport that reaches `rank`. Its `Display` says why.
    pub fn route(&self, rank: usize) -> Result<Route> {
        self.raw.route(raw_rank(rank))
    }

    /// A communicator of the same ranks, whose messages never mix with this one's. Collective.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Comm_dup", &self.raw, Kind::Other, 0);
        Ok(self.child(self.raw.dup(None)?))
    }

    /// A communicator of the ranks that give the same colour, ordered by key. Collective.
    #[track_caller]
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let _call = Profiled::on_comm(&"MPI_Comm_split", &self.raw, Kind::Other, 0);
        Ok(self.raw.split(color, key)?.map(|part| self.child(part)))
    }

    /// A communicator of the ranks on this host. Collective.
    #[track_caller]
    pub fn split_by_host(&self) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Comm_split_type", &self.raw, Kind::Other, 0);
        let part = self
            .raw
            .split_type(Some(SplitType::Shared), 0, &Info::new())?;
        let lonely = || Error::new(Class::Comm, "no process of the other group is on this host");
        Ok(self.child(part.ok_or_else(lonely)?))
    }

    /// Ends the whole job with an exit status.
    pub fn abort(&self, code: i32, reason: &str) -> ! {
        raw::abort(code, reason)
    }

    /// A handle that other threads can use, if MPI started with
    /// [`Builder::threads`](super::Builder::threads).
    ///
    /// ```
    /// trunkline::Builder::new().threads().run(|world| {
    ///     let world = world.share()?;
    ///     std::thread::scope(|threads| {
    ///         let sender = threads.spawn(|| world.send(&[42i32], world.rank(), 0));
    ///         assert_eq!(world.receive_vec::<i32>(world.rank(), 0)?.0, [42]);
    ///         sender.join().unwrap()
    ///     })
    /// })?;
    /// # Ok::<(), trunkline::Error>(())
    /// ```
    pub fn share(&self) -> Result<Shared> {
        if !trunkline_framework::is_threaded() {
            let message = "sharing a communicator needs threads; start with Builder::threads";
            return Err(Error::new(Class::Other, message));
        }
        Ok(Shared(self.clone()))
    }
}

/// A [`Communicator`] that any thread can use. Collectives on it must still be made one at a time.
#[derive(Clone)]
pub struct Shared(Communicator);

// SAFETY: one exists only in a threaded process, where every call takes its locks.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shared {}

impl Deref for Shared {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.0
    }
}
