//! Collectives, described once and then run at once, in the background, or many times.

use std::borrow::Borrow;
use std::ops::Range;
use std::sync::Arc;

pub use trunkline_coll::{Blocks, Neighbors, Root};
use trunkline_coll::{Call, Coll, Reduction, Ticket};
use trunkline_datatype::{Buffer, Reducer};
use trunkline_framework::block_on_as;
use trunkline_framework::watchdog::{Entry, Kind};

use super::error::fail;
use super::{Class, Comm, Error, Request, Result, Status, Topology};

/// The buffers and operation of a reduction.
#[derive(Clone, Debug)]
pub struct Operands {
    /// This rank's elements. The same as `output` for `MPI_IN_PLACE`.
    pub input: *const u8,
    /// Where the result goes, on the ranks that get one.
    pub output: *mut u8,
    /// The elements of the input; for a reduce-scatter, those of all shares together.
    pub count: usize,
    /// The operation and the datatype.
    pub reducer: Reducer,
}

// SAFETY: operands are only addresses; every access to the memory is behind an unsafe call.
unsafe impl Send for Operands {}
// SAFETY: as for `Send`.
unsafe impl Sync for Operands {}

impl Operands {
    #[inline]
    fn reduction(&self) -> Reduction<'_> {
        let Self {
            input,
            output,
            count,
            ref reducer,
        } = *self;
        Reduction {
            input,
            output,
            count,
            reducer,
        }
    }
}

/// A collective with its arguments. `None` stands for `MPI_IN_PLACE`.
///
/// The `v` and `w` calls are those with [`Blocks::Listed`]. Where a rank's blocks do not count,
/// give empty ones of the same form: `Blocks::bytes(null, 0)` or `Blocks::Listed(vec![])`.
#[derive(Clone, Debug)]
pub enum Collective {
    /// `MPI_Barrier`.
    Barrier,
    /// `MPI_Bcast`.
    Bcast(Buffer, Root),
    /// `MPI_Gather(v)`: the block to send, and those to receive.
    Gather(Option<Buffer>, Blocks, Root),
    /// `MPI_Scatter(v)`: the blocks to send, and the one to receive.
    Scatter(Blocks, Option<Buffer>, Root),
    /// `MPI_Allgather(v)`: the block to send, and those to receive.
    Allgather(Option<Buffer>, Blocks),
    /// `MPI_Alltoall(v,w)`: the blocks to send, and those to receive.
    Alltoall(Option<Blocks>, Blocks),
    /// `MPI_Reduce`.
    Reduce(Operands, Root),
    /// `MPI_Allreduce`.
    Allreduce(Operands),
    /// `MPI_Reduce_scatter_block`, with the count of each rank's share.
    ReduceScatterBlock(Operands, usize),
    /// `MPI_Reduce_scatter`, with the elements of each rank's share.
    ReduceScatter(Operands, Vec<Range<usize>>),
    /// `MPI_Scan`.
    Scan(Operands),
    /// `MPI_Exscan`.
    Exscan(Operands),
    /// `MPI_Neighbor_allgather(v)`: the block to send, and those to receive.
    NeighborAllgather(Neighbors, Buffer, Blocks),
    /// `MPI_Neighbor_alltoall(v,w)`: the blocks to send, and those to receive.
    NeighborAlltoall(Neighbors, Blocks, Blocks),
}

impl Collective {
    /// A reduce-scatter with shares of these `counts`, whose sum becomes the operands' count.
    pub fn reduce_scatter(mut operands: Operands, counts: &[usize]) -> Self {
        operands.count = 0;
        let share = |count: &usize| {
            operands.count += count;
            operands.count - count..operands.count
        };
        let shares = counts.iter().map(share).collect();
        Self::ReduceScatter(operands, shares)
    }

    #[inline(always)]
    fn ticket(&self, comm: &Comm, sequence: &Coll) -> Ticket {
        match self {
            Self::NeighborAllgather(..) | Self::NeighborAlltoall(..) => comm.coll.neighbor_ticket(),
            _ => sequence.ticket(),
        }
    }

    #[inline(always)]
    fn kind(&self) -> Kind {
        match self {
            Self::Barrier => Kind::Barrier,
            Self::Bcast(..) => Kind::Bcast,
            Self::Gather(..) => Kind::Gather,
            Self::Scatter(..) => Kind::Scatter,
            Self::Allgather(..) => Kind::Allgather,
            Self::Alltoall(..) => Kind::Alltoall,
            Self::Reduce(..) => Kind::Reduce,
            Self::Allreduce(_) => Kind::Allreduce,
            Self::ReduceScatterBlock(..) | Self::ReduceScatter(..) => Kind::ReduceScatter,
            Self::Scan(_) => Kind::Scan,
            Self::Exscan(_) => Kind::Exscan,
            Self::NeighborAllgather(..) => Kind::NeighborAllgather,
            Self::NeighborAlltoall(..) => Kind::NeighborAlltoall,
        }
    }

    /// Logs the call for the report of a stuck job, and returns its [`Entry::number`].
    #[inline(always)]
    fn log(&self, comm: &Comm, blocking: bool) -> u64 {
        match self.kind() {
            Kind::NeighborAllgather | Kind::NeighborAlltoall => 0,
            kind => comm.record.log(kind, blocking),
        }
    }

    fn entry(&self, comm: &Comm, blocking: bool, number: u64) -> Entry {
        let root = match self {
            Self::Bcast(_, Root::Rank(root))
            | Self::Gather(_, _, Root::Rank(root))
            | Self::Scatter(_, _, Root::Rank(root))
            | Self::Reduce(_, Root::Rank(root))
                if !comm.is_inter() =>
            {
                Some(*root)
            }
            _ => None,
        };
        Entry {
            kind: self.kind(),
            blocking,
            number,
            root,
        }
    }

    /// Refuses what only the communicator can tell is wrong, before a place is taken.
    #[inline(always)]
    fn check(&self, comm: &Comm) -> Result<()> {
        let (root, in_place) = match self {
            Self::Bcast(_, root) => (*root, false),
            Self::Gather(own, _, root) | Self::Scatter(_, own, root) => (*root, own.is_none()),
            Self::Reduce(_, root) => (*root, false),
            Self::Allgather(None, _) | Self::Alltoall(None, _) if comm.is_inter() => {
                return Err(misplaced_in_place());
            }
            Self::Scan(_) | Self::Exscan(_) if comm.is_inter() => {
                fail!(Comm, "an intercommunicator has no scan");
            }
            _ => return Ok(()),
        };
        comm.check_root(root)?;
        match root {
            Root::Rank(root) if in_place && (comm.is_inter() || root != comm.pml.rank()) => {
                Err(misplaced_in_place())
            }
            _ => Ok(()),
        }
    }

    /// # Safety
    /// As for [`Comm::collective`].
    async unsafe fn run(&self, call: Call<'_>) -> trunkline_coll::Result {
        // SAFETY: the caller's promise is the algorithms' contract.
        unsafe {
            match self {
                Self::Barrier => call.barrier().await,
                Self::Bcast(data, root) => call.bcast(data, *root).await,
                Self::Gather(own, all, root) => call.gather(own.as_ref(), all, *root).await,
                Self::Scatter(all, own, root) => call.scatter(all, own.as_ref(), *root).await,
                Self::Allgather(own, all) => call.allgather(own.as_ref(), all).await,
                Self::Alltoall(sent, received) => call.alltoall(sent.as_ref(), received).await,
                Self::Reduce(operands, root) => call.reduce(&operands.reduction(), *root).await,
                Self::Allreduce(operands) => call.allreduce(&operands.reduction()).await,
                Self::ReduceScatterBlock(operands, count) => {
                    let share = |rank| rank * count..(rank + 1) * count;
                    call.reduce_scatter(&operands.reduction(), share).await
                }
                Self::ReduceScatter(operands, shares) => {
                    call.reduce_scatter(&operands.reduction(), |rank| shares[rank].clone())
                        .await
                }
                Self::Scan(operands) => call.scan(&operands.reduction()).await,
                Self::Exscan(operands) => call.exscan(&operands.reduction()).await,
                Self::NeighborAllgather(neighbors, own, all) => {
                    call.neighbor_exchange(neighbors, |_| own.clone(), all)
                        .await
                }
                Self::NeighborAlltoall(neighbors, sent, received) => {
                    call.neighbor_exchange(neighbors, |edge| sent.get(edge), received)
                        .await
                }
            }
        }
    }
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
        collective.check(self)?;
        let call = self.coll.resume(collective.ticket(self, &self.coll));
        let number = collective.log(self, true);
        let subject = move || self.record.collective(collective.entry(self, true, number));
        // SAFETY: the caller's promise.
        Ok(block_on_as(subject, unsafe { collective.run(call) })?)
    }

    /// Starts `collective`.
    ///
    /// # Safety
    /// As for [`collective`](Self::collective), until the request completes.
    pub unsafe fn start_collective(self: &Arc<Self>, collective: Collective) -> Result<Request> {
        collective.check(self)?;
        let ticket = collective.ticket(self, self.coll.nonblocking());
        let number = collective.log(self, false);
        // SAFETY: the caller's promise.
        Ok(unsafe { self.clone().spawn_collective(collective, ticket, number) })
    }

    /// Makes an inactive persistent request for `collective`.
    ///
    /// # Safety
    /// As for [`collective`](Self::collective), whenever the request is active.
    pub unsafe fn persistent_collective(
        self: &Arc<Self>,
        collective: Collective,
    ) -> Result<Request> {
        collective.check(self)?;
        let (comm, collective) = (self.clone(), Arc::new(collective));
        let ticket = self.coll.persistent_ticket();
        // SAFETY: the caller's promise.
        let begin =
            move || Ok(unsafe { comm.clone().spawn_collective(collective.clone(), ticket, 0) });
        Ok(Request::persistent(begin))
    }

    /// # Safety
    /// As for [`start_collective`](Self::start_collective).
    unsafe fn spawn_collective(
        self: Arc<Self>,
        collective: impl Borrow<Collective> + 'static,
        ticket: Ticket,
        number: u64,
    ) -> Request {
        let subject = self
            .record
            .collective(collective.borrow().entry(&self, false, number));
        // SAFETY: the caller vouches for the buffers; the task owns all else, and never blocks.
        unsafe {
            Request::spawn_as(subject, self.id(), async move {
                let call = self.coll.nonblocking().resume(ticket);
                collective.borrow().run(call).await?;
                Ok(Status::EMPTY)
            })
        }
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
