//! The probes, and marking the partitions of a send as ready. The rows of the sends and receives
//! call `raw::Comm` themselves.

use std::sync::Arc;

use trunkline::raw::{Comm, Message, Partitioned, Result};

use crate::kinds::Status;

/// Like `mprobe`, it holds the communicator, which another thread may free during the wait.
pub fn probe(from: i32, tag: i32, comm: &Arc<Comm>, status: Status) -> Result<()> {
    status.report(comm.clone().probe(from, tag))
}

#[inline(always)]
pub fn iprobe(from: i32, tag: i32, comm: &Comm, status: Status) -> Result<bool> {
    Ok(comm
        .iprobe(from, tag)?
        .map(|found| status.set(found))
        .is_some())
}

pub fn mprobe(from: i32, tag: i32, comm: &Arc<Comm>, status: Status) -> Result<Option<Message>> {
    let (message, found) = comm.clone().mprobe(from, tag)?;
    status.set(found);
    Ok(Some(message))
}

#[inline(always)]
pub fn improbe(
    from: i32,
    tag: i32,
    comm: &Comm,
    status: Status,
) -> Result<(bool, Option<Message>)> {
    let Some((message, found)) = comm.improbe(from, tag)? else {
        return Ok((false, None));
    };
    status.set(found);
    Ok((true, Some(message)))
}

pub fn mark_ready(request: &Partitioned, which: impl IntoIterator<Item = usize>) -> Result<()> {
    which.into_iter().try_for_each(|each| request.ready(each))
}
