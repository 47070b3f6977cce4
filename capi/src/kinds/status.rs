//! Statuses, whose layout differs between the ABIs.

use trunkline::raw::{self, Class, Result};

use super::c_rank;
use crate::abi::constants::*;
use crate::abi::{Abi, Constant, Word};
use crate::argument::{Arg, Call, Input, Kind};

/// An `MPI_Status *`, which may be `MPI_STATUS_IGNORE`.
#[derive(Clone, Copy)]
pub struct Status(Arg);

/// An array of statuses, or `MPI_STATUSES_IGNORE`.
pub type Statuses = Status;

kinds!(ConstStatus);

impl Kind for Status {}

impl Input for Status {
    type Value = Self;

    #[inline(always)]
    fn read(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl Input for ConstStatus {
    type Value = Status;

    fn read(arg: Arg) -> Result<Status> {
        Status(arg).required()
    }
}

impl Status {
    /// Whether the program wants nothing stored. A null pointer says so in every ABI.
    #[inline(always)]
    pub fn is_ignored(self) -> bool {
        (self.0.word as u64) <= self.abi().value(STATUS_IGNORE) as u64
    }

    /// Refuses an ignored status.
    pub fn required(self) -> Result<Self> {
        match self.is_ignored() {
            true => Err(self.0.refuse(
                Class::Arg,
                "is null or MPI_STATUS_IGNORE, but must be a status",
            )),
            false => Ok(self),
        }
    }

    #[inline(always)]
    pub fn abi(self) -> Abi {
        self.0.abi()
    }

    /// Element `index` of an array of statuses.
    #[inline(always)]
    pub fn at(mut self, index: usize) -> Self {
        if !self.is_ignored() {
            self.0.word += 4 * self.abi().value(F_STATUS_SIZE) * index as Word;
        }
        self
    }

    #[inline(always)]
    pub fn set(self, status: raw::Status) {
        if !self.is_ignored() {
            let tag = if status.tag < 0 {
                self.abi().value(ANY_TAG) as i32
            } else {
                status.tag
            };
            self.set_field(F_SOURCE, c_rank(self.abi(), status.source));
            self.set_field(F_TAG, tag);
            self.set_private(status.bytes, status.cancelled);
        }
    }

    /// Passes on a request that is about to report here. Calls with one status set its error field
    /// only if there is nothing to complete, since the empty status has no error.
    #[inline(always)]
    pub fn expecting(self, request: &mut raw::Request) -> &mut raw::Request {
        if !request.is_active() {
            self.set_field(F_ERROR, 0);
        }
        request
    }

    /// Stores the status of an operation, which even a failed one may have.
    #[inline(always)]
    pub fn report(self, outcome: Result<raw::Status>) -> Result<()> {
        match outcome {
            Ok(status) => {
                self.set(status);
                Ok(())
            }
            Err(error) => {
                self.set(error.status().unwrap_or_default());
                Err(error)
            }
        }
    }

    /// The status that `fill`, a program's callback, writes.
    pub fn collect(call: Call, fill: impl FnOnce(Word) -> Result<()>) -> Result<raw::Status> {
        let mut room = [0i64; Abi::Standard.value(F_STATUS_SIZE) as usize / 2];
        // SAFETY: `room` holds a status of any ABI, and outlives `status`.
        let status = Self(unsafe { Arg::new(call, "status", room.as_mut_ptr() as Word, true) });
        status.set(raw::Status::EMPTY);
        fill(status.0.word)?;
        let (bytes, cancelled) = status.private();
        let source = match status.field(F_SOURCE) {
            rank @ 0.. => rank,
            special if call.abi.value(PROC_NULL) == Word::from(special) => raw::PROC_NULL,
            _ => raw::ANY_SOURCE,
        };
        let tag = status.field(F_TAG).max(raw::ANY_TAG);
        Ok(raw::Status {
            source,
            tag,
            bytes,
            cancelled,
        })
    }

    /// The public field at `position`: `F_SOURCE`, `F_TAG` or `F_ERROR`.
    pub fn field(self, position: Constant) -> i32 {
        self.load(self.abi().value(position))
    }

    #[inline(always)]
    pub fn set_field(self, position: Constant, value: i32) {
        self.store(self.abi().value(position), value);
    }

    /// The length of the message, and whether it was cancelled.
    pub fn private(self) -> (usize, bool) {
        let word = |offset| self.load(self.first_private() + offset) as u32 as usize;
        if self.abi().is_open_mpi() {
            return (word(1) | word(2) << 32, word(0) != 0);
        }
        (word(0) | (word(1) >> 1) << 32, word(1) & 1 == 1)
    }

    #[inline(always)]
    pub fn set_private(self, bytes: usize, cancelled: bool) {
        let store = |offset, value| self.store(self.first_private() + offset, value);
        if self.abi().is_open_mpi() {
            store(0, cancelled.into());
            store(1, bytes as i32);
            store(2, (bytes >> 32) as i32);
        } else {
            store(0, bytes as i32);
            store(1, ((bytes >> 32) << 1) as i32 | i32::from(cancelled));
        }
    }

    #[inline(always)]
    fn first_private(self) -> Word {
        match self.abi() {
            Abi::Mpich => 0,
            _ => 3,
        }
    }

    fn load(self, position: Word) -> i32 {
        if self.is_ignored() {
            return 0;
        }
        // SAFETY: by the contract of `Arg` this is a status, and positions lie within one.
        unsafe { *self.0.pointer::<i32>().offset(position as isize) }
    }

    #[inline(always)]
    fn store(self, position: Word, value: i32) {
        if !self.is_ignored() {
            // SAFETY: as in `load`.
            unsafe { *self.0.pointer::<i32>().offset(position as isize) = value }
        }
    }
}
