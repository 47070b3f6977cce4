//! A lock that single-threaded programs do not pay for.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Written once, in `init`, before other threads may call in.
static THREADED: AtomicBool = AtomicBool::new(false);

/// Whether several threads may call in at once.
#[inline(always)]
pub fn is_threaded() -> bool {
    THREADED.load(Relaxed)
}

pub(crate) fn set_threaded(threaded: bool) {
    THREADED.store(threaded, Relaxed);
}

/// A value behind a lock that uses no atomic instruction unless the process is threaded.
///
/// It is not re-entrant, and its holder must never wait for a message.
pub struct Guarded<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `held` admits one thread at a time. A process that is not threaded has promised, by its
// thread level, that its calls do not overlap.
unsafe impl<T: Send> Sync for Guarded<T> {}

struct Unlock<'a>(&'a AtomicBool);

impl Drop for Unlock<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the swap in `try_lock`.
        self.0.store(false, Release);
    }
}

impl<T> Guarded<T> {
    /// Guards `value`.
    pub const fn new(value: T) -> Self {
        Self {
            held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `body` with the lock held.
    #[inline(always)]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        if !self.try_lock() {
            self.lock_contended();
        }
        let _unlock = Unlock(&self.held);
        // SAFETY: the lock is held until `_unlock` drops.
        body(unsafe { &mut *self.value.get() })
    }

    /// Runs `body` with the lock held, unless somebody holds it already.
    #[inline(always)]
    pub fn try_with<R>(&self, body: impl FnOnce(&mut T) -> R) -> Option<R> {
        if !self.try_lock() {
            return None;
        }
        let _unlock = Unlock(&self.held);
        // SAFETY: the lock is held until `_unlock` drops.
        Some(body(unsafe { &mut *self.value.get() }))
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        if self.held.load(Relaxed) {
            return false;
        }
        if is_threaded() {
            // Pairs with the store in `Unlock::drop`.
            return !self.held.swap(true, Acquire);
        }
        self.held.store(true, Relaxed);
        true
    }

    #[cold]
    fn lock_contended(&self) {
        const SPINS_BEFORE_YIELD: u32 = 64;
        assert!(
            is_threaded(),
            "MPI calls overlap; that needs MPI_THREAD_MULTIPLE"
        );
        let mut spins = 0;
        while !self.try_lock() {
            if spins < SPINS_BEFORE_YIELD {
                spins += 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
    }
}

impl<T: Default> Default for Guarded<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}
