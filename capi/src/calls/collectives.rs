//! Collectives. Each function works out which of its arguments count on this rank, and serves the
//! blocking, non-blocking and persistent forms.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each function only passes its contract on"
)]

use std::ptr;
use std::sync::Arc;

use trunkline::raw::{self, Blocks, Buffer, Class, Collective, Comm, Op, Request, Result, Root};

use crate::abi::constants::IN_PLACE;
use crate::argument::{Arg, Array, Input};
use crate::kinds::{Block, Count, Operands, PerRank};

/// How a collective is to run.
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

impl Form {
    /// The blocking form gives the null request.
    #[inline(always)]
    unsafe fn run(self, comm: &Arc<Comm>, collective: Collective) -> Result<Request> {
        match self {
            Form::Blocking => comm.collective(&collective).map(|()| Request::NULL),
            Form::Nonblocking => comm.start_collective(collective),
            Form::Persistent => comm.persistent_collective(collective),
        }
    }
}

#[inline(always)]
fn is_root(comm: &Comm, root: Root) -> bool {
    root == Root::Here || !comm.is_inter() && root == Root::Rank(comm.rank() as u32)
}

/// The two sides of a gather or scatter: this rank's own block, and the root's blocks.
#[inline(always)]
fn rooted<All: PerRank>(
    own: Block,
    all: All,
    root: Root,
    comm: &Comm,
) -> Result<(Option<Buffer>, Blocks)> {
    let buffer = match root {
        Root::Rank(_) => own.unless_in_place()?,
        Root::Here | Root::Beside => Some(Buffer::empty()),
    };
    let blocks = if is_root(comm, root) {
        gathered(own, all, comm)?
    } else {
        All::ignored()
    };
    Ok((buffer, blocks))
}

/// The blocks of all ranks, on a rank that also has its `own`.
#[inline(always)]
fn gathered(own: Block, all: impl PerRank, comm: &Comm) -> Result<Blocks> {
    let blocks = all.blocks(comm.peer_count())?;
    if !comm.is_inter() {
        own.require_distinct(all, comm.rank() as usize)?;
    }
    Ok(blocks)
}

#[inline(always)]
pub unsafe fn barrier(form: Form, comm: &Arc<Comm>) -> Result<Request> {
    form.run(comm, Collective::Barrier)
}

#[inline(always)]
pub unsafe fn bcast(form: Form, data: Block, root: Root, comm: &Arc<Comm>) -> Result<Request> {
    let data = if root == Root::Beside {
        Buffer::empty()
    } else {
        data.buffer()?
    };
    form.run(comm, Collective::Bcast(data, root))
}

#[inline(always)]
pub unsafe fn gather(
    form: Form,
    own: Block,
    all: impl PerRank,
    root: Root,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let (own, all) = rooted(own, all, root, comm)?;
    form.run(comm, Collective::Gather(own, all, root))
}

#[inline(always)]
pub unsafe fn scatter(
    form: Form,
    all: impl PerRank,
    own: Block,
    root: Root,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let (own, all) = rooted(own, all, root, comm)?;
    form.run(comm, Collective::Scatter(all, own, root))
}

#[inline(always)]
pub unsafe fn allgather(
    form: Form,
    own: Block,
    all: impl PerRank,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let (own, all) = (own.unless_in_place()?, gathered(own, all, comm)?);
    form.run(comm, Collective::Allgather(own, all))
}

#[inline(always)]
pub unsafe fn alltoall(
    form: Form,
    sent: impl PerRank,
    received: impl PerRank,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let ranks = comm.peer_count();
    let (from, into) = match sent.is_in_place() {
        true => (None, received.blocks(ranks)?),
        false => (Some(sent.blocks(ranks)?), received.blocks(ranks)?),
    };
    let words = |arguments: [Arg; 3]| arguments.map(|argument| argument.word);
    if words(sent.arguments()) == words(received.arguments()) && !comm.is_inter() {
        // The displacements may still keep the blocks apart.
        (0..ranks).try_for_each(|rank| sent.of_rank(rank)?.require_distinct(received, rank))?;
    }
    form.run(comm, Collective::Alltoall(from, into))
}

/// The operands of a rank that gives `gives` elements and gets `gets`.
#[inline(always)]
fn reduction(
    operands: Operands,
    op: &Op,
    gives: usize,
    gets: usize,
    comm: &Comm,
) -> Result<raw::Operands> {
    if !comm.is_inter() {
        operands.require_distinct(gets)?;
    }
    operands.resolve(op, gives, gets)
}

#[inline(always)]
pub unsafe fn reduce(
    form: Form,
    operands: Operands,
    op: &Op,
    root: Root,
    comm: &Arc<Comm>,
) -> Result<Request> {
    if operands.input.is(IN_PLACE) && matches!(root, Root::Rank(_)) && !is_root(comm, root) {
        return Err(operands.input.refuse(
            Class::Buffer,
            "is MPI_IN_PLACE, which only the root may pass",
        ));
    }
    if root == Root::Beside {
        return form.run(comm, Collective::Reduce(Operands::none()?, root));
    }
    let count = Count::read(operands.count)?;
    let gives = if root == Root::Here { 0 } else { count };
    let gets = if is_root(comm, root) { count } else { 0 };
    let mut operands = reduction(operands, op, gives, gets, comm)?;
    operands.count = count;
    if gets == 0 {
        operands.output = ptr::null_mut();
    }
    form.run(comm, Collective::Reduce(operands, root))
}

#[inline(always)]
pub unsafe fn allreduce(
    form: Form,
    operands: Operands,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let count = Count::read(operands.count)?;
    form.run(
        comm,
        Collective::Allreduce(reduction(operands, op, count, count, comm)?),
    )
}

pub unsafe fn reduce_scatter_block(
    form: Form,
    operands: Operands,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let share = Count::read(operands.count)?;
    let operands = reduction(operands, op, share.saturating_mul(comm.size()), share, comm)?;
    form.run(comm, Collective::ReduceScatterBlock(operands, share))
}

pub unsafe fn reduce_scatter(
    form: Form,
    operands: Operands,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let shares = Array::<Count>::new(operands.count).read(comm.size())?;
    let total = shares.iter().copied().fold(0, usize::saturating_add);
    let operands = reduction(operands, op, total, shares[comm.rank() as usize], comm)?;
    form.run(comm, Collective::reduce_scatter(operands, &shares))
}

#[inline(always)]
pub unsafe fn scan(form: Form, operands: Operands, op: &Op, comm: &Arc<Comm>) -> Result<Request> {
    let count = Count::read(operands.count)?;
    form.run(
        comm,
        Collective::Scan(reduction(operands, op, count, count, comm)?),
    )
}

#[inline(always)]
pub unsafe fn exscan(form: Form, operands: Operands, op: &Op, comm: &Arc<Comm>) -> Result<Request> {
    let count = Count::read(operands.count)?;
    // Rank 0 gets nothing, but would be left alone in the call if only the others refused.
    operands.require_distinct(count)?;
    let gets = if comm.rank() == 0 { 0 } else { count };
    form.run(comm, Collective::Exscan(operands.resolve(op, count, gets)?))
}

pub unsafe fn neighbor_allgather(
    form: Form,
    own: Block,
    all: impl PerRank,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let edges = comm.neighborhood()?;
    let own = if edges.destinations.is_empty() {
        Buffer::empty()
    } else {
        own.buffer()?
    };
    let all = all.blocks(edges.sources.len())?;
    form.run(comm, Collective::NeighborAllgather(edges, own, all))
}

pub unsafe fn neighbor_alltoall(
    form: Form,
    sent: impl PerRank,
    received: impl PerRank,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let edges = comm.neighborhood()?;
    let sent = sent.blocks(edges.destinations.len())?;
    let received = received.blocks(edges.sources.len())?;
    form.run(comm, Collective::NeighborAlltoall(edges, sent, received))
}

pub unsafe fn reduce_local(operands: Operands, op: &Op) -> Result<()> {
    let count = Count::read(operands.count)?;
    if operands.input.is(IN_PLACE) && count > 0 {
        let complaint = "is MPI_IN_PLACE, which is not allowed here";
        return Err(operands.input.refuse(Class::Buffer, complaint));
    }
    operands.require_distinct(count)?;
    let operands = operands.resolve(op, count, count)?;
    operands
        .reducer
        .apply(operands.input, operands.output, count);
    Ok(())
}
