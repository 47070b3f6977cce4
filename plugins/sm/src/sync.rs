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

/// Starts to take a cache line from other cores. It is only a hint, which other processors go without.
#[inline(always)]
pub fn prefetch_to_write<T>(_line: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see, and old processors skip it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}
