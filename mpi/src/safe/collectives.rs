//! Collective calls. Every rank must make the same ones, in the same order.

use super::element::{readable, writable};
use super::envelope::raw_rank;
use super::profile::{Kind, Profiled};
use super::{Communicator, Element, Operator, Pending, Scope};
use crate::raw::error::fail;
use crate::raw::{Blocks, Collective, Operands, Result, Root};

/// On an intercommunicator, blocks go to and come from the ranks of the other group, and calls with
/// a root are refused.
impl Communicator {
    /// Returns once every rank has called it.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        let _call = Profiled::on_comm(&"MPI_Barrier", &self.raw, Kind::Collective, 0);
        // SAFETY: there are no buffers.
        unsafe { self.run(&Collective::Barrier) }
    }

    /// Copies the root's `data` to every rank.
    #[inline]
    #[track_caller]
    pub fn broadcast<T: Element>(&self, data: &mut [T], root: usize) -> Result<()> {
        let _call = Profiled::on_comm(&"MPI_Bcast", &self.raw, Kind::Collective, size_of_val(data));
        // SAFETY: `data` is borrowed for the whole call.
        unsafe { self.run(&Collective::Bcast(writable(data), self.root(root)?)) }
    }

    /// Puts every rank's `own` in the root's `all`, in rank order. Others may give an empty `all`.
    #[track_caller]
    pub fn gather<T: Element>(&self, own: &[T], all: &mut [T], root: usize) -> Result<()> {
        let _call = Profiled::on_comm(&"MPI_Gather", &self.raw, Kind::Collective, size_of_val(own));
        let blocks = if root == self.rank() { self.size() } else { 0 };
        let all = equal_blocks(all, blocks, own.len())?;
        let collective = Collective::Gather(Some(readable(own)), all, self.root(root)?);
        // SAFETY: both slices are borrowed for the whole call, and the root has room for each rank.
        unsafe { self.run(&collective) }
    }

    /// The reverse of [`gather`](Self::gather).
    #[track_caller]
    pub fn scatter<T: Element>(&self, all: &[T], own: &mut [T], root: usize) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Scatter",
            &self.raw,
            Kind::Collective,
            size_of_val(own),
        );
        let blocks = if root == self.rank() { self.size() } else { 0 };
        let all = equal_blocks(std::ptr::from_ref(all).cast_mut(), blocks, own.len())?;
        let collective = Collective::Scatter(all, Some(writable(own)), self.root(root)?);
        // SAFETY: as in `gather`; `all` is only read.
        unsafe { self.run(&collective) }
    }

    /// Puts every rank's `own` in every rank's `all`, in rank order.
    #[track_caller]
    pub fn all_gather<T: Element>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Allgather",
            &self.raw,
            Kind::Collective,
            size_of_val(own),
        );
        // SAFETY: both slices are borrowed for the whole call.
        unsafe { self.run(&self.describe_all_gather(own, all)?) }
    }

    /// Every rank's `own`, which may differ in length.
    #[track_caller]
    pub fn all_gather_vecs<T: Element>(&self, own: &[T]) -> Result<Vec<Vec<T>>> {
        let _call = Profiled::on_comm(
            &"MPI_Allgatherv",
            &self.raw,
            Kind::Collective,
            size_of_val(own),
        );
        let mut lens = vec![0; self.raw.peer_count()];
        self.all_gather(&[own.len()], &mut lens)?;
        let (all, blocks) = room_for(&lens);
        // SAFETY: the blocks are the vectors in `all`, one for each rank.
        unsafe { self.run(&Collective::Allgather(Some(readable(own)), blocks)) }?;
        Ok(all)
    }

    /// Cuts both slices into one equal block for each rank, and exchanges the blocks.
    #[track_caller]
    pub fn all_to_all<T: Element>(&self, outgoing: &[T], incoming: &mut [T]) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Alltoall",
            &self.raw,
            Kind::Collective,
            size_of_val(outgoing),
        );
        // SAFETY: both slices are borrowed for the whole call.
        unsafe { self.run(&self.describe_all_to_all(outgoing, incoming)?) }
    }

    /// Sends `outgoing[rank]`, of any length, to each rank, and returns what each sent here.
    #[track_caller]
    pub fn all_to_all_vecs<T: Element>(&self, outgoing: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let mut call = Profiled::on_comm(&"MPI_Alltoallv", &self.raw, Kind::Collective, 0);
        require_len("the list of blocks", outgoing.len(), self.raw.peer_count())?;
        let outgoing: Vec<&[T]> = outgoing.iter().map(AsRef::as_ref).collect();
        call.set_bytes(outgoing.iter().copied().map(size_of_val).sum());
        let mut lens = vec![0; self.raw.peer_count()];
        self.all_to_all(
            &outgoing.iter().map(|block| block.len()).collect::<Vec<_>>(),
            &mut lens,
        )?;
        let sent = Blocks::Listed(outgoing.iter().map(|block| readable(block)).collect());
        let (incoming, received) = room_for(&lens);
        // SAFETY: there is a block for each rank, borrowed or in `incoming`.
        unsafe { self.run(&Collective::Alltoall(Some(sent), received)) }?;
        Ok(incoming)
    }

    /// Sends one equal block of `outgoing` along each edge of the topology, and receives one from
    /// each. A grid's edges go down and up each dimension in turn.
    #[track_caller]
    pub fn neighbor_all_to_all<T: Element>(
        &self,
        outgoing: &[T],
        incoming: &mut [T],
    ) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Neighbor_alltoall",
            &self.raw,
            Kind::Collective,
            size_of_val(outgoing),
        );
        let edges = self.raw.neighborhood()?;
        let (sent, received) = (edges.destinations.len(), edges.sources.len());
        let outgoing = split_evenly(std::ptr::from_ref(outgoing).cast_mut(), sent)?;
        let incoming = split_evenly(incoming, received)?;
        // SAFETY: both slices are borrowed for the whole call, with a block for each edge.
        unsafe { self.run(&Collective::NeighborAlltoall(edges, outgoing, incoming)) }
    }

    /// Replaces the root's `data` by the combination of all ranks', element by element.
    #[track_caller]
    pub fn reduce<T: Element>(
        &self,
        data: &mut [T],
        operator: &Operator<T>,
        root: usize,
    ) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Reduce",
            &self.raw,
            Kind::Collective,
            size_of_val(data),
        );
        let collective = Collective::Reduce(in_place(data, operator)?, self.root(root)?);
        // SAFETY: `data` is borrowed for the whole call.
        unsafe { self.run(&collective) }
    }

    /// Replaces `data` by the combination of all ranks'. Every rank gets the same bits.
    ///
    /// ```
    /// trunkline::run(|world| {
    ///     let mut counts = [1usize, 2];
    ///     world.all_reduce(&mut counts, &trunkline::Operator::SUM)?;
    ///     assert_eq!(counts, [world.size(), 2 * world.size()]);
    ///     Ok::<(), trunkline::Error>(())
    /// })
    /// .unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn all_reduce<T: Element>(&self, data: &mut [T], operator: &Operator<T>) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Allreduce",
            &self.raw,
            Kind::Collective,
            size_of_val(data),
        );
        // SAFETY: `data` is borrowed for the whole call.
        unsafe { self.run(&Collective::Allreduce(in_place(data, operator)?)) }
    }

    /// The combination of every rank's `value`.
    #[inline]
    #[track_caller]
    pub fn all_reduce_value<T: Element>(&self, mut value: T, operator: &Operator<T>) -> Result<T> {
        self.all_reduce(std::slice::from_mut(&mut value), operator)?;
        Ok(value)
    }

    /// Combines all ranks' `data`, and gives each rank one equal block of the result as `own`.
    #[track_caller]
    pub fn reduce_scatter<T: Element>(
        &self,
        data: &[T],
        own: &mut [T],
        operator: &Operator<T>,
    ) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Reduce_scatter_block",
            &self.raw,
            Kind::Collective,
            size_of_val(data),
        );
        require_len(
            "the data",
            data.len(),
            own.len().saturating_mul(self.size()),
        )?;
        let (input, count) = (data.as_ptr().cast(), data.len());
        let operands = Operands {
            input,
            count,
            ..in_place(own, operator)?
        };
        // SAFETY: both slices are borrowed for the whole call, and their lengths fit.
        unsafe { self.run(&Collective::ReduceScatterBlock(operands, own.len())) }
    }

    /// Replaces `data` by the combination of this rank's and all lower ranks'.
    #[track_caller]
    pub fn scan<T: Element>(&self, data: &mut [T], operator: &Operator<T>) -> Result<()> {
        let _call = Profiled::on_comm(&"MPI_Scan", &self.raw, Kind::Collective, size_of_val(data));
        // SAFETY: `data` is borrowed for the whole call.
        unsafe { self.run(&Collective::Scan(in_place(data, operator)?)) }
    }

    /// Replaces `data` by the combination of all lower ranks'. Rank 0 keeps its own.
    #[track_caller]
    pub fn exclusive_scan<T: Element>(&self, data: &mut [T], operator: &Operator<T>) -> Result<()> {
        let _call = Profiled::on_comm(
            &"MPI_Exscan",
            &self.raw,
            Kind::Collective,
            size_of_val(data),
        );
        // SAFETY: `data` is borrowed for the whole call.
        unsafe { self.run(&Collective::Exscan(in_place(data, operator)?)) }
    }

    /// Starts a [`barrier`](Self::barrier).
    #[track_caller]
    pub fn start_barrier<'scope>(
        &'scope self,
        scope: &Scope<'scope, '_>,
    ) -> Result<Pending<'scope>> {
        let call = Profiled::on_comm(&"MPI_Ibarrier", &self.raw, Kind::Collective, 0);
        // SAFETY: there are no buffers.
        Ok(scope.track(
            unsafe { self.raw.start_collective(Collective::Barrier) }?,
            &call,
            (),
        ))
    }

    /// Starts a [`broadcast`](Self::broadcast). Waiting for it gives `data` back.
    #[track_caller]
    pub fn start_broadcast<'scope, T: Element>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        data: &'scope mut [T],
        root: usize,
    ) -> Result<Pending<'scope, &'scope mut [T]>> {
        let call = Profiled::on_comm(
            &"MPI_Ibcast",
            &self.raw,
            Kind::Collective,
            size_of_val(data),
        );
        let collective = Collective::Bcast(writable(data), self.root(root)?);
        // SAFETY: the scope finishes the collective while `data` is borrowed.
        Ok(scope.track(
            unsafe { self.raw.start_collective(collective) }?,
            &call,
            data,
        ))
    }

    /// Starts an [`all_gather`](Self::all_gather). Waiting for it gives `all` back.
    #[track_caller]
    pub fn start_all_gather<'scope, T: Element>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        own: &'scope [T],
        all: &'scope mut [T],
    ) -> Result<Pending<'scope, &'scope mut [T]>> {
        let call = Profiled::on_comm(
            &"MPI_Iallgather",
            &self.raw,
            Kind::Collective,
            size_of_val(own),
        );
        let collective = self.describe_all_gather(own, all)?;
        // SAFETY: the scope finishes the collective while both slices are borrowed.
        Ok(scope.track(
            unsafe { self.raw.start_collective(collective) }?,
            &call,
            all,
        ))
    }

    /// Starts an [`all_to_all`](Self::all_to_all). Waiting for it gives `incoming` back.
    #[track_caller]
    pub fn start_all_to_all<'scope, T: Element>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        outgoing: &'scope [T],
        incoming: &'scope mut [T],
    ) -> Result<Pending<'scope, &'scope mut [T]>> {
        let call = Profiled::on_comm(
            &"MPI_Ialltoall",
            &self.raw,
            Kind::Collective,
            size_of_val(outgoing),
        );
        let collective = self.describe_all_to_all(outgoing, incoming)?;
        // SAFETY: the scope finishes the collective while both slices are borrowed.
        Ok(scope.track(
            unsafe { self.raw.start_collective(collective) }?,
            &call,
            incoming,
        ))
    }

    /// Starts an [`all_reduce`](Self::all_reduce). Waiting for it gives `data` back.
    ///
    /// ```
    /// trunkline::run(|world| {
    ///     let mut norm = [2.0];
    ///     trunkline::scope(|scope| {
    ///         let sum = world.start_all_reduce(scope, &mut norm, &trunkline::Operator::SUM)?;
    ///         // Other work goes here.
    ///         assert_eq!(sum.wait()?.0, [2.0 * world.size() as f64]);
    ///         Ok(())
    ///     })
    /// })
    /// .unwrap();
    /// ```
    #[track_caller]
    pub fn start_all_reduce<'scope, T: Element>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        data: &'scope mut [T],
        operator: &Operator<T>,
    ) -> Result<Pending<'scope, &'scope mut [T]>> {
        let call = Profiled::on_comm(
            &"MPI_Iallreduce",
            &self.raw,
            Kind::Collective,
            size_of_val(data),
        );
        let collective = Collective::Allreduce(in_place(data, operator)?);
        // SAFETY: the scope finishes the collective while `data` is borrowed.
        Ok(scope.track(
            unsafe { self.raw.start_collective(collective) }?,
            &call,
            data,
        ))
    }

    /// # Safety
    /// As for [`Comm::collective`](crate::raw::Comm::collective).
    #[inline(always)]
    unsafe fn run(&self, collective: &Collective) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.raw.collective(collective) }
    }

    /// Between two groups, a rank alone would not say which of them holds the root.
    #[inline]
    fn root(&self, root: usize) -> Result<Root> {
        self.raw.require_intra()?;
        Ok(Root::Rank(raw_rank(root) as u32))
    }

    fn describe_all_gather<T: Element>(&self, own: &[T], all: &mut [T]) -> Result<Collective> {
        Ok(Collective::Allgather(
            Some(readable(own)),
            equal_blocks(all, self.raw.peer_count(), own.len())?,
        ))
    }

    fn describe_all_to_all<T: Element>(
        &self,
        outgoing: &[T],
        incoming: &mut [T],
    ) -> Result<Collective> {
        require_len("the incoming slice", incoming.len(), outgoing.len())?;
        let ranks = self.raw.peer_count();
        let outgoing = split_evenly(std::ptr::from_ref(outgoing).cast_mut(), ranks)?;
        Ok(Collective::Alltoall(
            Some(outgoing),
            split_evenly(incoming, ranks)?,
        ))
    }
}

#[inline]
fn in_place<T: Element>(data: &mut [T], operator: &Operator<T>) -> Result<Operands> {
    let (output, reducer) = (
        data.as_mut_ptr().cast(),
        operator.raw.reducer(&T::datatype())?,
    );
    Ok(Operands {
        input: output,
        output,
        count: data.len(),
        reducer,
    })
}

fn require_len(what: &str, len: usize, needed: usize) -> Result<()> {
    if len != needed {
        fail!(
            Count,
            "{what} has {len} elements, but this call needs {needed}"
        );
    }
    Ok(())
}

/// `blocks` blocks of `count` elements, which must be all of `slice` unless there are none.
fn equal_blocks<T: Element>(slice: *mut [T], blocks: usize, count: usize) -> Result<Blocks> {
    if blocks > 0 {
        require_len(
            "the slice of all blocks",
            slice.len(),
            count.saturating_mul(blocks),
        )?;
    }
    Ok(Blocks::uniform(slice.cast(), count, &T::datatype()))
}

fn split_evenly<T: Element>(slice: *mut [T], blocks: usize) -> Result<Blocks> {
    equal_blocks(slice, blocks, slice.len().div_ceil(blocks.max(1)))
}

/// Vectors of these lengths, and the blocks that receive into them.
fn room_for<T: Element>(lens: &[usize]) -> (Vec<Vec<T>>, Blocks) {
    // SAFETY: any bytes are valid elements.
    let zero = unsafe { std::mem::zeroed() };
    let mut vectors: Vec<Vec<T>> = lens.iter().map(|&len| vec![zero; len]).collect();
    let blocks = Blocks::Listed(vectors.iter_mut().map(|vector| writable(vector)).collect());
    (vectors, blocks)
}
