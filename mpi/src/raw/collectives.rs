//! Runs a [`Collective`] on a communicator: at once, in the background, or many times.
//!
//! Each form checks the arguments, takes the call's id, and has the communicator's `Coll` run it.

use std::borrow::Borrow;
use std::future::ready;
use std::pin::{Pin, pin};
use std::sync::Arc;

use trunkline_coll::Collective::*;
pub use trunkline_coll::{Blocks, Collective, Neighbors, Operands, Root};
use trunkline_coll::{CallId, Coll};
use trunkline_framework::watchdog::{Entry, Kind, WaitReason};
use trunkline_framework::{block_on_as, on_program_threads, tick};

use super::error::fail;
use super::{Class, Comm, Error, Request, Result, Status, Topology};

#[inline(always)]
fn kind(collective: &Collective) -> Kind {
    match collective {
        Barrier => Kind::Barrier,
        Bcast(..) => Kind::Bcast,
        Gather(..) => Kind::Gather,
        Scatter(..) => Kind::Scatter,
        Allgather(..) => Kind::Allgather,
        Alltoall(..) => Kind::Alltoall,
        Reduce(..) => Kind::Reduce,
        Allreduce(_) => Kind::Allreduce,
        ReduceScatterBlock(..) | ReduceScatter(..) => Kind::ReduceScatter,
        Scan(_) => Kind::Scan,
        Exscan(_) => Kind::Exscan,
        NeighborAllgather(..) => Kind::NeighborAllgather,
        NeighborAlltoall(..) => Kind::NeighborAlltoall,
    }
}

#[inline(always)]
fn root(collective: &Collective) -> Option<Root> {
    match collective {
        Bcast(_, root) | Gather(.., root) | Scatter(.., root) | Reduce(_, root) => Some(*root),
        _ => None,
    }
}

#[inline(always)]
fn is_among_neighbors(kind: Kind) -> bool {
    matches!(kind, Kind::NeighborAllgather | Kind::NeighborAlltoall)
}

/// Gives the call its id, and logs it for the report of a stuck job under an [`Entry::number`].
#[inline(always)]
fn begin(collective: &Collective, comm: &Comm, blocking: bool) -> (CallId, u64) {
    let (coll, kind) = (&comm.coll, kind(collective));
    if is_among_neighbors(kind) {
        return (coll.neighbor_id(), 0);
    }
    let coll = if blocking { coll } else { coll.nonblocking() };
    (coll.next_id(), comm.record.log(kind, blocking))
}

/// What the report of a stuck job says that a wait for the call is for.
fn subject(collective: &Collective, comm: &Comm, blocking: bool, number: u64) -> WaitReason {
    let root = match root(collective) {
        Some(Root::Rank(root)) if !comm.is_inter() => Some(root),
        _ => None,
    };
    comm.record.collective(Entry {
        kind: kind(collective),
        blocking,
        number,
        root,
    })
}

/// Refuses what only the communicator can tell is wrong, before the call takes an id.
#[inline(always)]
fn check(collective: &Collective, comm: &Comm) -> Result<()> {
    let root = root(collective);
    root.map_or(Ok(()), |root| comm.check_root(root))?;
    match (collective, root) {
        (Gather(None, ..) | Scatter(_, None, _), Some(Root::Rank(root)))
            if comm.is_inter() || root != comm.pml.rank() => {}
        (Allgather(None, _) | Alltoall(None, _), _) if comm.is_inter() => {}
        (Scan(_) | Exscan(_), _) if comm.is_inter() => {
            fail!(Comm, "an intercommunicator has no scan");
        }
        _ => return Ok(()),
    }
    Err(misplaced_in_place())
}

#[cold]
fn misplaced_in_place() -> Error {
    Error::new(
        Class::Buffer,
        "MPI_IN_PLACE is allowed only on an intracommunicator, and only at a root if there is one",
    )
}

impl Comm {
    /// Refuses a root that this communicator does not have.
    #[inline]
    pub fn check_root(&self, root: Root) -> Result<()> {
        match root {
            Root::Rank(rank) if rank < self.pml.size() => Ok(()),
            Root::Here | Root::Beside if self.is_inter() => Ok(()),
            _ => Err(self.no_such_root(root)),
        }
    }

    #[cold]
    fn no_such_root(&self, root: Root) -> Error {
        let size = self.pml.size();
        let text = match root {
            Root::Rank(rank) => format!("the root is {rank}, but there are only {size} ranks"),
            _ => "only an intercommunicator takes MPI_ROOT or MPI_PROC_NULL as the root".to_owned(),
        };
        Error::new(Class::Root, text)
    }

    /// Runs `collective` to its end.
    ///
    /// # Safety
    /// Its buffers must be valid, and be left alone, until it ends. Listed blocks that count on
    /// this rank must have an entry for each rank or edge.
    #[inline(always)]
    pub unsafe fn collective(&self, collective: &Collective) -> Result<()> {
        check(collective, self)?;
        // SAFETY: the caller's promise.
        if self.pml.usable_size() == 1 && !self.is_inter() && unsafe { collective.run_alone() } {
            tick();
            return Ok(());
        }
        let (id, number) = begin(collective, self, true);
        let subject = move || subject(collective, self, true, number);
        let call = self.coll.resume(id);
        // SAFETY: the caller's promise.
        let mut run = unsafe { call.run(collective) };
        // SAFETY: it stays in its place until it has ended, and then refers to nothing.
        let outcome = block_on_as(subject, unsafe { Pin::new_unchecked(&mut run) });
        // An `async` block that has ended owns nothing, and dropping it would only find that out.
        std::mem::forget(run);
        Ok(outcome?)
    }

    /// Starts `collective`.
    ///
    /// # Safety
    /// As for [`collective`](Self::collective), until the request completes.
    pub unsafe fn start_collective(self: &Arc<Self>, collective: Collective) -> Result<Request> {
        check(&collective, self)?;
        let (id, number) = begin(&collective, self, false);
        // SAFETY: the caller's promise.
        Ok(unsafe { self.clone().spawn_collective(collective, None, id, number) })
    }

    /// Makes an inactive persistent request for `collective`.
    ///
    /// # Safety
    /// As for [`collective`](Self::collective), whenever the request is active.
    pub unsafe fn persistent_collective(
        self: &Arc<Self>,
        collective: Collective,
    ) -> Result<Request> {
        check(&collective, self)?;
        let (comm, collective) = (self.clone(), Arc::new(collective));
        let id = self.coll.persistent_id();
        let own =
            (!is_among_neighbors(kind(&collective))).then(|| Arc::new(self.coll.for_persistent()));
        let start = move || {
            let id = own.as_ref().map_or(id, |own| own.next_start(id));
            // SAFETY: the caller's promise.
            Ok(unsafe { (comm.clone()).spawn_collective(collective.clone(), own.clone(), id, 0) })
        };
        Ok(Request::persistent(start))
    }

    /// A persistent collective may have its `own` state.
    ///
    /// # Safety
    /// As for [`start_collective`](Self::start_collective).
    unsafe fn spawn_collective(
        self: Arc<Self>,
        collective: impl Borrow<Collective> + 'static,
        own: Option<Arc<Coll>>,
        id: CallId,
        number: u64,
    ) -> Request {
        let subject = subject(collective.borrow(), &self, false, number);
        let comm = self.id();
        let task = async move {
            let coll = own.as_deref().unwrap_or_else(|| self.coll.nonblocking());
            let (call, collective) = (coll.resume(id), collective.borrow());
            // SAFETY: the caller vouches for the buffers.
            let run = pin!(unsafe { call.run(collective) });
            let outcome = match collective.calls_program() {
                true => on_program_threads(run).await,
                false => run.await,
            };
            // Dropping the communicator may run the destructor of its error handler.
            on_program_threads(ready(())).await;
            Ok(outcome.map(|()| Status::EMPTY)?)
        };
        // SAFETY: the task owns all but the buffers, and never blocks.
        unsafe { Request::spawn_async(subject, comm, task) }
    }

    /// This rank's edges in the topology, for a neighbourhood collective.
    pub fn neighborhood(&self) -> Result<Neighbors> {
        let (sources, destinations) = self.neighbors()?;
        let cartesian = matches!(self.topology(), Some(Topology::Cartesian(_)));
        Ok(Neighbors {
            sources,
            destinations,
            cartesian,
        })
    }
}
