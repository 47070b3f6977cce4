//! The atomics of the lock-free parts: the machine's, or the model checker's.

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// Keeps a value apart from its neighbours, which the processor fetches in pairs of lines.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Padded<T>(pub T);

/// Stands beside plain memory, so that the model checker sees races on it. Otherwise empty.
#[derive(Default)]
pub struct Witness(#[cfg(loom)] loom::cell::UnsafeCell<()>);

impl Witness {
    #[inline(always)]
    pub fn read(&self) {
        #[cfg(loom)]
        self.0.with(|_| ());
    }

    #[inline(always)]
    pub fn write(&self) {
        #[cfg(loom)]
        self.0.with_mut(|_| ());
    }
}
