//! Adapts the sends, receives and probes to the methods of `raw::Comm`, which take the same
//! arguments in another order.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each function only passes its contract on"
)]

use std::sync::Arc;

use trunkline::raw::{Buffer, Comm, Info, Message, Partitioned, Request, Result, SendMode};

use crate::argument::Slot;
use crate::kinds::{self, Partitions, Status};

macro_rules! send_modes {
    ($($mode:ident: $blocking:ident, $immediate:ident, $persistent:ident;)*) => {$(
        #[inline(always)]
        pub unsafe fn $blocking(data: &Buffer, to: i32, tag: i32, comm: &Comm) -> Result<()> {
            comm.send(data, to, tag, SendMode::$mode)
        }

        #[inline(always)]
        pub unsafe fn $immediate(data: &Buffer, to: i32, tag: i32, comm: &Comm) -> Result<Request> {
            comm.isend(data, to, tag, SendMode::$mode)
        }

        pub unsafe fn $persistent(data: &Buffer, to: i32, tag: i32, comm: &Arc<Comm>) -> Result<Request> {
            comm.send_init(data, to, tag, SendMode::$mode)
        }
    )*};
}

send_modes! {
    Standard: send, isend, send_init;
    Buffered: bsend, ibsend, bsend_init;
    Synchronous: ssend, issend, ssend_init;
    Ready: rsend, irsend, rsend_init;
}

#[inline(always)]
pub unsafe fn recv(room: &Buffer, from: i32, tag: i32, comm: &Comm, status: Status) -> Result<()> {
    status.report(comm.recv(room, from, tag))
}

#[inline(always)]
pub unsafe fn irecv(room: &Buffer, from: i32, tag: i32, comm: &Comm) -> Result<Request> {
    comm.irecv(room, from, tag)
}

pub unsafe fn recv_init(room: &Buffer, from: i32, tag: i32, comm: &Arc<Comm>) -> Result<Request> {
    comm.recv_init(room, from, tag)
}

#[inline(always)]
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
pub unsafe fn sendrecv(
    data: &Buffer,
    to: i32,
    send_tag: i32,
    room: &Buffer,
    from: i32,
    recv_tag: i32,
    comm: &Comm,
    status: Status,
) -> Result<()> {
    status.report(comm.sendrecv(data, (to, send_tag), room, (from, recv_tag)))
}

pub unsafe fn sendrecv_replace(
    data: &Buffer,
    to: i32,
    send_tag: i32,
    from: i32,
    recv_tag: i32,
    comm: &Comm,
    status: Status,
) -> Result<()> {
    status.report(comm.sendrecv_replace(data, (to, send_tag), (from, recv_tag)))
}

pub unsafe fn isendrecv(
    data: &Buffer,
    to: i32,
    send_tag: i32,
    room: &Buffer,
    from: i32,
    recv_tag: i32,
    comm: &Comm,
) -> Result<Request> {
    comm.isendrecv(data, (to, send_tag), room, (from, recv_tag))
}

pub unsafe fn isendrecv_replace(
    data: &Buffer,
    to: i32,
    send_tag: i32,
    from: i32,
    recv_tag: i32,
    comm: &Comm,
) -> Result<Request> {
    comm.isendrecv_replace(data, (to, send_tag), (from, recv_tag))
}

/// Like `mprobe`, it holds the communicator, which another thread may free during the wait.
pub fn probe(from: i32, tag: i32, comm: &Arc<Comm>, status: Status) -> Result<()> {
    status.report(comm.clone().probe(from, tag))
}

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

pub unsafe fn mrecv(room: &Buffer, message: Slot<kinds::Message>, status: Status) -> Result<()> {
    status.report(kinds::Message::take(message)?.recv(room))
}

pub unsafe fn imrecv(room: &Buffer, message: Slot<kinds::Message>) -> Result<Request> {
    Ok(kinds::Message::take(message)?.irecv(room))
}

pub unsafe fn psend_init(
    data: Partitions,
    to: i32,
    tag: i32,
    comm: &Arc<Comm>,
    _: &Info,
) -> Result<Request> {
    comm.psend_init(&data.0, data.1, to, tag)
}

pub unsafe fn precv_init(
    room: Partitions,
    from: i32,
    tag: i32,
    comm: &Arc<Comm>,
    _: &Info,
) -> Result<Request> {
    comm.precv_init(&room.0, room.1, from, tag)
}

pub fn pready(partition: usize, request: &Partitioned) -> Result<()> {
    request.ready(partition)
}

pub fn pready_range(first: usize, last: usize, request: &Partitioned) -> Result<()> {
    (first..=last).try_for_each(|partition| request.ready(partition))
}

pub fn pready_list(partitions: Vec<usize>, request: &Partitioned) -> Result<()> {
    partitions
        .into_iter()
        .try_for_each(|partition| request.ready(partition))
}
