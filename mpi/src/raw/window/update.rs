//! Atomic updates of a window's memory, by whichever process can address it.

use std::borrow::Cow;

use trunkline_datatype::{Buffer, Builtin, Datatype, Reducer};

use super::LockKind::Exclusive;
use super::shared_lock::{SharedLock, Waiter};
use super::wire::{Header, Opcode};
use crate::raw::Result;

/// A change to elements of a window. Operands are packed.
pub(super) enum Update<'a> {
    Accumulate(&'a Reducer, &'a [u8]),
    CompareAndSwap { new: &'a [u8], expected: &'a [u8] },
}

impl<'a> Update<'a> {
    /// What an operation does to the `target` elements, if its `data` fits them.
    #[inline(always)]
    pub fn of(
        header: &Header,
        (target, datatype): (&Buffer, &Datatype),
        data: &'a [u8],
        reducer: &'a mut Option<Reducer>,
    ) -> Option<Self> {
        if header.opcode == Opcode::CompareAndSwap {
            let (new, expected) = data.split_at_checked(target.len())?;
            return Some(Self::CompareAndSwap { new, expected });
        }
        let op = Builtin::ALL
            .get(header.op)
            .filter(|_| data.len() <= target.len())?;
        Some(Self::Accumulate(
            reducer.insert(op.op().reducer(datatype).ok()?),
            data,
        ))
    }

    /// Applies it with no lock. Returns how many bytes of `target` it has written.
    ///
    /// # Safety
    /// `target` must be writable, and no shorter than the operands.
    #[inline(always)]
    pub unsafe fn apply(&self, target: &Buffer) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Accumulate(reducer, operand) => {
                    reducer.apply_packed(operand, target, 0);
                    operand.len()
                }
                Self::CompareAndSwap { new, expected } if packed(target) == expected => {
                    target.unpack(0, new);
                    new.len()
                }
                Self::CompareAndSwap { .. } => 0,
            }
        }
    }
}

/// Makes the updates of one rank's memory atomic. It may lie in shared memory; zero is unlocked.
/// Its holder never waits for anything.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct UpdateLock(SharedLock);

impl UpdateLock {
    /// Copies `target` to `previous`, if that is given, and applies `update` to it for `rank`.
    /// During a long wait for the lock it calls `check`, and gives up if that fails.
    ///
    /// # Safety
    /// Both buffers must be writable, and the operands must be no longer than `target`.
    #[inline]
    pub unsafe fn apply(
        &self,
        update: &Update,
        target: &Buffer,
        previous: Option<&Buffer>,
        rank: usize,
        check: impl Fn(&SharedLock) -> Result<()>,
    ) -> Result<()> {
        if !self.0.try_lock(Exclusive, rank) {
            self.lock_contended(rank, check)?;
        }
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(previous) = previous {
                target.copy_to(previous);
            }
            update.apply(target);
        }
        self.0.unlock_unordered();
        Ok(())
    }

    /// Like [`apply`](Self::apply), for a lock whose holders do not die without this process.
    ///
    /// # Safety
    /// As for `apply`.
    #[inline]
    pub unsafe fn apply_locally(
        &self,
        update: &Update,
        target: &Buffer,
        previous: Option<&Buffer>,
        rank: usize,
    ) {
        // SAFETY: the caller's promise.
        let _never_fails = unsafe { self.apply(update, target, previous, rank, |_| Ok(())) };
    }

    #[cold]
    fn lock_contended(&self, rank: usize, check: impl Fn(&SharedLock) -> Result<()>) -> Result<()> {
        let (waiter, mut outcome) = (Waiter::new(rank), Ok(()));
        while outcome.is_ok() && !self.0.retry(Exclusive, waiter) {
            if waiter.is_late() {
                self.0.claim(waiter);
                outcome = check(&self.0);
            }
            trunkline_framework::yield_now();
        }
        self.0.withdraw(waiter);
        outcome
    }
}

/// # Safety
/// `data` must be readable while the result is used.
#[inline]
pub(super) unsafe fn packed(data: &Buffer) -> Cow<'_, [u8]> {
    // SAFETY: the caller's promise.
    unsafe {
        match data.as_contiguous().filter(|_| !data.is_empty()) {
            Some(start) => Cow::Borrowed(std::slice::from_raw_parts(start, data.len())),
            None => Cow::Owned(data.to_vec()),
        }
    }
}
