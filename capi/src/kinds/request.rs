//! Handles of requests and of matched messages.
//!
//! The handle of a plain send or receive holds all that there is to it, and so needs no table:
//! the bits `11`, 12 bits for the id of its communicator and 18 for its own number. Requests
//! that do not fit, and all other operations, are in the table.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering};

use trunkline::raw::{
    self, Class, Completer, Glance, Guarded, Partitioned, Result, is_threaded, progress, wait_as,
};

use super::Null;
use crate::abi::Word;
use crate::abi::constants::*;
use crate::argument::{Arg, Input, Output, Slot};
use crate::handles::{Table, invalid};

handle_kind!(Request, Stored, REQUEST_NULL, Class::Request, "request");
handle_kind!(
    Message,
    raw::Message,
    MESSAGE_NULL,
    Class::Request,
    "matched message"
);

static REQUESTS: Table<Stored> = Table::new();
/// Held to remove a request, and to take a hold on one that another thread may be removing.
static REMOVAL: Guarded<()> = Guarded::new(());
static MESSAGES: Table<raw::Message> = Table::new();

const NUMBER_BITS: u32 = 18;
const COMM_BITS: u32 = 12;
const PLAIN: Word = 0b11;
/// Every receive from `MPI_PROC_NULL`.
const FROM_NOBODY: Word = 0x6c00_0001;

/// A request in the table.
///
/// While one thread waits for it or tests it, others may cancel it or ask for its status. So a wait
/// takes the lock only for each look.
pub struct Stored {
    request: Guarded<raw::Request>,
    /// These need no lock, which the program's callbacks must not be kept waiting for.
    completer: Option<Completer>,
    partitions: Option<Partitioned>,
    /// The handle lasts until the request is gone, no thread is cancelling it and, if it is
    /// generalised, it was completed.
    holds: AtomicU32,
}

impl Stored {
    #[inline(never)]
    fn insert(request: raw::Request) -> Result<Word> {
        let completer = request.operation::<Completer>().cloned();
        REQUESTS.insert(Self {
            holds: AtomicU32::new(1 + u32::from(completer.is_some())),
            completer,
            partitions: request.operation::<Partitioned>().cloned(),
            request: Guarded::new(request),
        })
    }

    /// `None` if the request has ended.
    fn hold(handle: Word) -> Option<&'static Self> {
        let more = |holds| (holds > 0).then_some(holds + 1);
        let hold = |stored: &&Self| {
            (stored
                .holds
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, more))
            .is_ok()
        };
        REMOVAL.with(|()| REQUESTS.find(handle).filter(hold))
    }

    fn release(handle: Word) {
        // Pairs with itself in the other holders, whose uses of the entry then precede its removal.
        let was_last = |stored: &Self| stored.holds.fetch_sub(1, Ordering::AcqRel) == 1;
        if REQUESTS.find(handle).is_some_and(was_last) {
            drop(REMOVAL.with(|()| REQUESTS.take(handle)));
        }
    }
}

#[inline(always)]
fn is_plain(handle: Word) -> bool {
    handle >> (NUMBER_BITS + COMM_BITS) == PLAIN
}

impl Output<raw::Request> for Request {
    #[inline(always)]
    fn word(_: Arg, request: raw::Request) -> Result<Word> {
        let (number, comm) = match request.into_plain() {
            Ok(parts) => parts,
            Err(request) if request.is_from_nobody() => return Ok(FROM_NOBODY),
            Err(request) => return Stored::insert(request),
        };
        // Adding one makes `Comm::NO_ID` fit.
        let comm_field = comm.wrapping_add(1);
        if number >> NUMBER_BITS != 0 || comm_field >> COMM_BITS != 0 {
            // SAFETY: the parts came from `into_plain` just now.
            return Stored::insert(unsafe { raw::Request::from_plain(number, comm) });
        }
        Ok((PLAIN << COMM_BITS | Word::from(comm_field)) << NUMBER_BITS | Word::from(number))
    }
}

impl Request {
    /// Refuses a handle that is neither null nor a request's.
    #[inline(always)]
    pub fn check(handle: Arg) -> Result<()> {
        if is_plain(handle.word) || handle.is(REQUEST_NULL) || handle.word == FROM_NOBODY {
            return Ok(());
        }
        REQUESTS.get(handle).map(drop)
    }

    /// Lends the request behind `handle` (the null request if there is none), and tells whether
    /// `body` used it up.
    #[inline(always)]
    pub fn lend<R>(handle: Word, body: impl FnOnce(&mut raw::Request) -> R) -> (R, bool) {
        if !is_plain(handle) {
            return Self::lend_other(handle, body);
        }
        let number = handle as u32 & ((1 << NUMBER_BITS) - 1);
        let comm_field = handle as u32 >> NUMBER_BITS & ((1 << COMM_BITS) - 1);
        // SAFETY: the parts came from `into_plain`, and the handle stays their only owner.
        let request = unsafe { raw::Request::from_plain(number, comm_field.wrapping_sub(1)) };
        let mut request = ManuallyDrop::new(request);
        (body(&mut request), request.is_null())
    }

    #[inline(never)]
    fn lend_other<R>(handle: Word, body: impl FnOnce(&mut raw::Request) -> R) -> (R, bool) {
        let run = |request: &mut raw::Request| {
            let existed = !request.is_null();
            (body(request), existed && request.is_null())
        };
        let Some(stored) = REQUESTS.find(handle) else {
            return run(&mut match handle {
                FROM_NOBODY => raw::Request::FROM_NOBODY,
                _ => raw::Request::NULL,
            });
        };
        let (result, used_up) = stored.request.with(run);
        if used_up {
            Stored::release(handle);
        }
        (result, used_up)
    }

    /// Lends a request that another thread may be completing. `body` must not use it up.
    pub fn share<R>(handle: Word, body: impl FnOnce(&mut raw::Request) -> R) -> R {
        if is_plain(handle) || handle == FROM_NOBODY {
            return Self::lend(handle, body).0;
        }
        let Some(stored) = Stored::hold(handle) else {
            return body(&mut { raw::Request::NULL });
        };
        let result = match &stored.completer {
            Some(completer) => body(&mut raw::Request::new(completer.clone())),
            None => stored.request.with(body),
        };
        Stored::release(handle);
        result
    }

    /// Whether the request is complete, after a round of progress if need be.
    #[inline(always)]
    pub fn poll(handle: Word) -> bool {
        if is_plain(handle) {
            return Self::lend(
                handle,
                #[inline(always)]
                |request| request.poll(),
            )
            .0;
        }
        let is_complete = || Self::lend_other(handle, |request| request.is_complete()).0;
        is_complete() || {
            progress();
            is_complete()
        }
    }

    /// What the handle itself tells.
    #[inline(always)]
    pub fn glance(handle: Arg) -> Glance {
        match handle.word {
            word if is_plain(word) => Glance::Plain(word as u32 & ((1 << NUMBER_BITS) - 1)),
            _ if handle.is(REQUEST_NULL) => Glance::Null,
            _ => Glance::Other,
        }
    }

    /// Waits until the request is complete, and leaves it for other threads to use.
    #[inline]
    pub fn await_completion(handle: Word) {
        if is_plain(handle) {
            Self::lend(handle, |request| request.await_completion());
        } else if let Some(Stored { request, .. }) = REQUESTS.find(handle) {
            wait_as(
                || request.with(|request| request.subject()),
                || request.with(|request| request.is_complete()).then_some(()),
            );
        }
    }

    /// Makes sure that a wait inside `lend` does not keep the lock from other threads.
    #[inline(always)]
    pub fn await_unlocked(handle: Word) {
        if !is_plain(handle) && is_threaded() {
            Self::await_completion(handle);
        }
    }

    /// Like `lend`, but checks the handle, and makes it null if the request is used up.
    #[inline(always)]
    pub fn with<R>(slot: &Slot<Self>, body: impl FnOnce(&mut raw::Request) -> R) -> Result<R> {
        let handle = slot.current()?;
        Self::check(handle)?;
        let (result, used_up) = Self::lend(handle.word, body);
        if used_up {
            slot.set(Null)?;
        }
        Ok(result)
    }

    pub fn complete_generalized(handle: Arg) -> Result<()> {
        let completer = REQUESTS
            .find(handle.word)
            .and_then(|stored| stored.completer.clone());
        completer
            .ok_or_else(|| invalid::<Stored>(handle))?
            .complete()?;
        Stored::release(handle.word);
        Ok(())
    }
}

/// A request that is passed by value and converted is a partitioned one.
impl Input for Request {
    type Value = &'static Partitioned;

    fn read(arg: Arg) -> Result<Self::Value> {
        let partitions = REQUESTS
            .find(arg.word)
            .and_then(|stored| stored.partitions.as_ref());
        partitions.ok_or_else(|| arg.refuse(Class::Request, "is not a partitioned request"))
    }
}

impl Message {
    /// Takes the message out of `slot`, which becomes null.
    pub fn take(slot: Slot<Self>) -> Result<raw::Message> {
        let message = match slot.current()? {
            handle if handle.is(MESSAGE_NO_PROC) => raw::Message::FROM_NOBODY,
            handle => MESSAGES.remove(handle)?,
        };
        slot.set(Null).map(|()| message)
    }
}

impl Output<Option<raw::Message>> for Message {
    fn word(destination: Arg, message: Option<raw::Message>) -> Result<Word> {
        match message {
            None => Self::word(destination, Null),
            Some(message) if message.is_from_nobody() => {
                Ok(destination.abi().value(MESSAGE_NO_PROC))
            }
            Some(message) => MESSAGES.insert(message),
        }
    }
}
