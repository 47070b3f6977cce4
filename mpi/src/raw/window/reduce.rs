//! The reductions by which the ranks of a window agree. Every call here is collective.

use trunkline_datatype::{Datatype, Op};
use trunkline_framework::block_on;

use crate::raw::{Buffer, Collective, Comm, Operands, Result, Root};

/// Replaces each value by its reduction with `op`, in a collective of this `kind`.
pub(super) fn reduce<const N: usize>(
    comm: &Comm,
    kind: fn(Operands) -> Collective,
    op: &Op,
    values: [usize; N],
) -> Result<[usize; N]> {
    let mut values = values.map(|value| value as u64);
    let output = values.as_mut_ptr().cast();
    let collective = kind(Operands {
        input: output,
        output,
        count: N,
        reducer: op.reducer(&Datatype::UINT64)?,
    });
    // SAFETY: the operands are `values`, which outlives the wait.
    unsafe { block_on(comm.coll.call().run(&collective)) }?;
    Ok(values.map(|value| value as usize))
}

/// Whether every rank votes yes.
pub(super) fn unanimous(comm: &Comm, vote: bool) -> Result<bool> {
    Ok(reduce(comm, Collective::Allreduce, &Op::MIN, [vote.into()])? == [1])
}

/// Whether all ranks have made this call. Unlike a barrier, it notices if one is in another collective.
pub(super) fn roll_call(comm: &Comm) -> Result<bool> {
    // Nothing that is left in a buffer from another call adds up to the same.
    let token = (comm.identity as u32 | 1) as usize;
    let (rank, size) = (comm.rank() as usize, comm.size());
    let [sum] = reduce(comm, Collective::Allreduce, &Op::SUM, [token + rank])?;
    Ok(sum == size * token + size * (size - 1) / 2)
}

/// Rank 0's `values`.
pub(super) fn broadcast<const N: usize>(comm: &Comm, mut values: [u64; N]) -> Result<[u64; N]> {
    let collective = Collective::Bcast(Buffer::of_mut(&mut values), Root::Rank(0));
    // SAFETY: `values` outlives the wait.
    unsafe { block_on(comm.coll.call().run(&collective)) }?;
    Ok(values)
}
