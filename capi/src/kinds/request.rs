//! Handles of requests and of matched messages.
//!
//! The handle of a plain send or receive holds all that there is to it, and so needs no table:
//! the bits `11`, 12 bits for the id of its communicator and 18 for its own number. Requests
//! that do not fit, and all other operations, are in the table.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU8, Ordering};

use trunkline::raw::{self, Class, Completer, Partitioned, Result};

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
static MESSAGES: Table<raw::Message> = Table::new();

const NUMBER_BITS: u32 = 18;
const COMM_BITS: u32 = 12;
const PLAIN: Word = 0b11;
/// Every receive from `MPI_PROC_NULL`.
const FROM_NOBODY: Word = 0x6c00_0001;

/// A request in the table.
pub struct Stored {
    request: UnsafeCell<raw::Request>,
    /// What other threads may use while one waits for the request.
    completer: Option<Completer>,
    partitions: Option<Partitioned>,
    /// The handle lasts until the request is gone and, if it is generalised, was completed.
    holds: AtomicU8,
}

// SAFETY: MPI forbids two threads to complete, start or free one request at once, and only those
// calls reach into the cell.
unsafe impl Sync for Stored {}

impl Stored {
    #[inline(never)]
    fn insert(request: raw::Request) -> Result<Word> {
        let completer = request.operation::<Completer>().cloned();
        REQUESTS.insert(Self {
            holds: AtomicU8::new(1 + u8::from(completer.is_some())),
            completer,
            partitions: request.operation::<Partitioned>().cloned(),
            request: UnsafeCell::new(request),
        })
    }

    fn release(handle: Word) {
        // Pairs with itself in the other holder, whose uses of the entry then precede its removal.
        let was_last = |stored: &Self| stored.holds.fetch_sub(1, Ordering::AcqRel) == 1;
        if REQUESTS.find(handle).is_some_and(was_last) {
            REQUESTS.take(handle);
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
        let stored = REQUESTS.find(handle);
        let mut unstored = if handle == FROM_NOBODY {
            raw::Request::FROM_NOBODY
        } else {
            raw::Request::NULL
        };
        // SAFETY: see `impl Sync for Stored`.
        let request = stored.map_or(&mut unstored, |stored| unsafe {
            &mut *stored.request.get()
        });
        let existed = !request.is_null();
        let result = body(request);
        let used_up = existed && request.is_null();
        if used_up {
            Stored::release(handle);
        }
        (result, used_up)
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
