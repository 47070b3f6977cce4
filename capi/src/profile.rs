//! What the profile of `mpirun --report` wants to know of a call: what it is on, and its bytes.
//!
//! `gen/src/profile.rs` chooses among these functions by a row's parameters. The sizes are asked
//! for only after a call has succeeded, and only of the arguments that count on this rank.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use trunkline::raw::profile::{Kind, Subject};
use trunkline::raw::{Comm, Glance, Result, Root};

use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Array, Input, Slot};
use crate::kinds::{self, Block, Count, Operands, PerRank, Request};

pub use trunkline::raw::profile::{Call as Profiled, Depth, enter, is_counted};

/// Room for the status of a call whose program wants none.
pub type StatusRoom = [i64; Abi::Standard.value(F_STATUS_SIZE) as usize / 2];

const HANDLE_BITS: u32 = 16;
/// For each request, by the low bits of its handle: its subject, and above that the bytes of a start.
/// Only the pages that are used take memory.
static REQUESTS: [AtomicU64; 2 << HANDLE_BITS] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
fn entry_of(request: Arg) -> &'static AtomicU64 {
    let is_plain = matches!(Request::glance(request), Glance::Plain(_));
    &REQUESTS[usize::from(request.word as u16) << 1 | usize::from(is_plain)]
}

#[inline(always)]
pub fn on_comm(kind: Kind, comm: Arg) -> Subject {
    let comm = kinds::find_comm(comm.abi(), comm.word);
    Subject(kind, comm.map_or(0, |comm| comm.profile_label()))
}

#[inline(always)]
pub fn on_win(kind: Kind, win: Arg) -> Subject {
    let window = kinds::WINDOWS.find(win.word);
    Subject(kind, window.map_or(0, |it| it.comm().profile_label()))
}

pub fn on_file(kind: Kind, file: Arg) -> Subject {
    let file = kinds::FILES.find(file.word);
    Subject(kind, file.map_or(0, |file| file.profile_label()))
}

/// The handle that `pointer` leads to, or the pointer if it is null.
#[inline(always)]
pub fn behind(pointer: Arg) -> Arg {
    Slot::<Request>::new(pointer).current().unwrap_or(pointer)
}

#[inline(always)]
fn requests(count: Word, handles: Arg) -> impl Iterator<Item = Arg> {
    let count = if handles.word == 0 { 0 } else { count.max(0) };
    // SAFETY: by the contract of `Arg`, an array that is not null has that many handles.
    let handle = move |index| unsafe { Array::<Request>::new(handles).element(index) };
    (0..count as usize).map(handle)
}

/// That of the first of the requests that is not null.
#[inline(always)]
pub fn on_requests(count: Word, handles: Arg) -> Subject {
    let first = requests(count, handles).find(|handle| !handle.is(REQUEST_NULL));
    let entry = first.map_or(0, |handle| entry_of(handle).load(Relaxed));
    let kind = Kind::ALL.get(entry as usize & 7).unwrap_or(&Kind::Other);
    Subject(*kind, u32::from(entry as u16 >> 3))
}

/// Remembers what the new request at `pointer` is on, and what each start of it sends.
#[inline(always)]
pub fn note_request(pointer: Arg, Subject(kind, label): Subject, bytes: usize) {
    let entry = (bytes as u64) << 16 | u64::from(label) << 3 | kind as u64;
    entry_of(behind(pointer)).store(entry, Relaxed);
}

#[inline(always)]
pub fn of_starts(count: Word, handles: Arg) -> usize {
    let bytes = |handle| (entry_of(handle).load(Relaxed) >> 16) as usize;
    requests(count, handles).map(bytes).sum()
}

/// Whether the integer at `pointer` is zero.
#[inline(always)]
pub fn is_zero(pointer: Arg) -> bool {
    let value = Slot::<kinds::Flag>::new(pointer).current();
    value.is_ok_and(|value| value.word == 0)
}

/// The program's `status`, or else `room`.
#[inline(always)]
pub fn status_or(status: Arg, room: &mut StatusRoom) -> Word {
    match kinds::Status::read(status).is_ok_and(|status| status.is_ignored()) {
        true => room.as_mut_ptr() as Word,
        false => status.word,
    }
}

#[inline(always)]
pub fn of_status(status: Arg) -> usize {
    kinds::Status::read(status).map_or(0, |status| status.private().0)
}

#[inline(always)]
pub fn of_elements(count: Word, datatype: Arg) -> usize {
    let size = match kinds::predefined(datatype) {
        Some(named) => named.datatype().size(),
        None => kinds::committed(datatype).map_or(0, |datatype| datatype.size()),
    };
    (count.max(0) as usize).saturating_mul(size)
}

#[inline(always)]
fn of_block(block: Result<Block>) -> usize {
    block.map_or(0, |block| {
        let [_, count, datatype] = block.arguments();
        of_elements(count.word, datatype)
    })
}

fn comm_of(comm: Arg) -> Option<&'static Comm> {
    kinds::find_comm(comm.abi(), comm.word).map(|comm| &**comm)
}

/// Whether this rank has data of its own in a collective with this `root`.
#[inline(always)]
pub fn takes_part(root: Arg) -> bool {
    matches!(kinds::Root::read(root), Ok(Root::Rank(_)))
}

/// This rank's `own` block, which in place is one of `all`.
pub fn of_own(own: Result<Block>, all: Result<impl PerRank>, comm: Arg) -> usize {
    match (own, all, comm_of(comm)) {
        (Ok(own), Ok(all), Some(comm)) if own.is_in_place() => {
            of_block(all.of_rank(comm.rank() as usize))
        }
        (own, ..) => of_block(own),
    }
}

/// The blocks that go to every rank or, among `neighbors`, along every edge.
pub fn of_all(
    sent: Result<impl PerRank>,
    received: Result<impl PerRank>,
    comm: Arg,
    neighbors: bool,
) -> usize {
    let (Ok(sent), Ok(received), Some(comm)) = (sent, received, comm_of(comm)) else {
        return 0;
    };
    let blocks = match neighbors {
        true => comm.neighborhood().map_or(0, |it| it.destinations.len()),
        false => comm.peer_count(),
    };
    let block = |rank| match sent.is_in_place() {
        true => of_block(received.of_rank(rank)),
        false => of_block(sent.of_rank(rank)),
    };
    (0..blocks).map(block).fold(0, usize::saturating_add)
}

/// What a rank gives to a reduce-scatter. Its count is an array unless the shares are `equal`.
pub fn of_shares(operands: Result<Operands>, comm: Arg, equal: bool) -> usize {
    let (Ok(operands), Some(comm)) = (operands, comm_of(comm)) else {
        return 0;
    };
    let count = |rank| match equal {
        true => operands.count.word,
        false => (Array::<Count>::new(operands.count).slot(rank).current()).map_or(0, |it| it.word),
    };
    let count = (0..comm.size()).map(count).fold(0, Word::saturating_add);
    of_elements(count, operands.datatype)
}
