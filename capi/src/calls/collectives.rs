//! Collectives. Each function works out which of its arguments count on this rank, and serves the
//! blocking, non-blocking and persistent forms.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each function only passes its contract on"
)]

use std::ptr;
use std::sync::Arc;

use trunkline::raw::datatype::Predefined;
use trunkline::raw::{self, Blocks, Buffer, Class, Collective, Comm, Op, Request, Result, Root};

use crate::abi::constants::IN_PLACE;
use crate::argument::{Array, Input};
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
    let own = match root {
        Root::Rank(_) => own.unless_in_place()?,
        Root::Here | Root::Beside => Some(Buffer::empty()),
    };
    let all = if is_root(comm, root) {
        all.blocks(comm.peer_count())?
    } else {
        All::ignored()
    };
    Ok((own, all))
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
    let (own, all) = (own.unless_in_place()?, all.blocks(comm.peer_count())?);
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
    let sent = if sent.is_in_place() {
        None
    } else {
        Some(sent.blocks(ranks)?)
    };
    form.run(comm, Collective::Alltoall(sent, received.blocks(ranks)?))
}

/// For a rank that only stands beside the root, whose other arguments mean nothing.
#[cold]
fn no_operands() -> Result<raw::Operands> {
    Ok(raw::Operands {
        input: ptr::null_mut(),
        output: ptr::null_mut(),
        count: 0,
        reducer: Op::SUM.reducer(Predefined::Int.datatype())?,
    })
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
        return form.run(comm, Collective::Reduce(no_operands()?, root));
    }
    let count = Count::read(operands.count)?;
    let gives = if root == Root::Here { 0 } else { count };
    let gets = if is_root(comm, root) { count } else { 0 };
    let mut operands = operands.resolve(op, gives, gets)?;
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
        Collective::Allreduce(operands.resolve(op, count, count)?),
    )
}

pub unsafe fn reduce_scatter_block(
    form: Form,
    operands: Operands,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<Request> {
    let share = Count::read(operands.count)?;
    let operands = operands.resolve(op, share.saturating_mul(comm.size()), share)?;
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
    let operands = operands.resolve(op, total, shares[comm.rank() as usize])?;
    form.run(comm, Collective::reduce_scatter(operands, &shares))
}

pub unsafe fn scan(form: Form, operands: Operands, op: &Op, comm: &Arc<Comm>) -> Result<Request> {
    let count = Count::read(operands.count)?;
    form.run(comm, Collective::Scan(operands.resolve(op, count, count)?))
}

pub unsafe fn exscan(form: Form, operands: Operands, op: &Op, comm: &Arc<Comm>) -> Result<Request> {
    let count = Count::read(operands.count)?;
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
    let operands = operands.resolve(op, count, count)?;
    operands
        .reducer
        .apply(operands.input, operands.output, count);
    Ok(())
}
