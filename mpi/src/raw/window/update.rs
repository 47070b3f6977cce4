//! Atomic updates of a window's memory, by whichever process can address it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use trunkline_datatype::{Buffer, Reducer};

/// A change to elements of a window. Operands are packed.
pub(super) enum Update<'a> {
    Accumulate(&'a Reducer, &'a [u8]),
    CompareAndSwap { new: &'a [u8], expected: &'a [u8] },
}

/// Makes the updates of one rank's memory atomic. It may lie in shared memory; zero is unlocked.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct UpdateLock(AtomicU32);

impl UpdateLock {
    /// Copies `target` to `previous`, if that is given, and applies `update` to it.
    ///
    /// # Safety
    /// Both buffers must be writable, and the operands must be no longer than `target`.
    pub unsafe fn apply(&self, update: &Update, target: &Buffer, previous: Option<&Buffer>) {
        // Pairs with the store below. A holder never waits for anything.
        while self.0.load(Relaxed) != 0 || self.0.swap(1, Acquire) != 0 {
            std::thread::yield_now();
        }
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(previous) = previous {
                target.copy_to(previous);
            }
            match *update {
                Update::Accumulate(reducer, operand) => reducer.apply_packed(operand, target, 0),
                Update::CompareAndSwap { new, expected } if target.to_vec() == expected => {
                    target.unpack(0, new);
                }
                Update::CompareAndSwap { .. } => {}
            }
        }
        self.0.store(0, Release);
    }
}
