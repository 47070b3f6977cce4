//! A lock that costs no atomic instruction while only one thread uses it.
//!
//! All locks are biased towards the first thread that takes one. The first other thread to come
//! ends the bias for good, so they exclude each other whatever thread level a program has asked for.
//! Only the progress thread is different: it suspends the bias while it works.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// The reasons for a call to do more on its way in, which share a byte so that one test finds none.
/// They are written in `init`, before other threads may call in.
static MODES: AtomicU8 = AtomicU8::new(0);
const THREADED: u8 = 1;
const PROFILED: u8 = 2;

/// The thread that the locks are biased towards, or one of the values below.
static OWNER: AtomicUsize = AtomicUsize::new(UNCLAIMED);
const UNCLAIMED: usize = 0;
const NOBODY: usize = 1;
/// The progress thread may hold locks.
const SUSPENDED: usize = 2;
/// It holds none any more. Only [`FIRST`] itself takes the bias back, so that this never happens
/// between the two looks of `try_biased`.
const RETURNED: usize = 3;
/// The thread that has claimed the bias, and the progress thread. Each is compared only with the
/// thread that reads it.
static FIRST: AtomicUsize = AtomicUsize::new(0);
static PROGRESS_THREAD: AtomicUsize = AtomicUsize::new(0);
/// Complete once the owner can no longer take a lock without seeing that it has lost the bias.
static REVOCATION: Once = Once::new();

/// Whether the program has asked to call in from several threads at once.
#[inline(always)]
pub fn is_threaded() -> bool {
    MODES.load(Relaxed) & THREADED != 0
}

pub(crate) fn set_threaded(threaded: bool) {
    let others = MODES.load(Relaxed) & !THREADED;
    MODES.store(others | (u8::from(threaded) * THREADED), Relaxed);
}

/// Whether the program's calls are counted for a report.
#[inline(always)]
pub(crate) fn is_profiled() -> bool {
    MODES.load(Relaxed) & PROFILED != 0
}

pub(crate) fn set_profiled() {
    MODES.fetch_or(PROFILED, Relaxed);
}

#[inline(always)]
pub(crate) fn is_threaded_or_profiled() -> bool {
    MODES.load(Relaxed) != 0
}

/// Whether more than one of the program's threads may have called in. It is up to date while a lock is held.
#[inline(always)]
pub(crate) fn is_shared() -> bool {
    OWNER.load(Relaxed) == NOBODY
}

/// Whether another thread may be in MPI just now.
#[inline]
pub(crate) fn is_concurrent() -> bool {
    is_threaded() || OWNER.load(Relaxed) == SUSPENDED || is_progress_thread()
}

/// Whether this thread was the first to take a lock.
#[inline]
pub(crate) fn is_first_thread() -> bool {
    FIRST.load(Relaxed) == this_thread()
}

/// Runs `body` as the progress thread. Its address may be another thread's afterwards.
pub(crate) fn as_progress_thread(body: impl FnOnce()) {
    PROGRESS_THREAD.store(this_thread(), Relaxed);
    body();
    PROGRESS_THREAD.store(0, Relaxed);
}

#[inline]
pub(crate) fn is_progress_thread() -> bool {
    PROGRESS_THREAD.load(Relaxed) == this_thread()
}

/// Takes an ordinary lock, for what is off the hot path. A panic under it leaves nothing half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An address that no other live thread has. A `thread_local!` would cost a shared library a call.
#[inline(always)]
pub(crate) fn this_thread() -> usize {
    let thread: usize;
    // SAFETY: each reads the thread pointer where its platform's ABI keeps it, and nothing else.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) thread, options(pure, nomem, nostack, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        (thread = libc::pthread_self() as usize);
    }
    thread
}

pub(crate) fn membarrier(command: libc::c_int) -> libc::c_long {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

/// Runs a barrier on every thread, which stands in for the fence that `try_biased` omits.
fn fence_owner() {
    let fenced = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0
        && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
    assert!(fenced, "the kernel offers membarrier but refuses it");
}

/// Lets the progress thread take locks until [`return_bias`], without ending the bias.
pub(crate) fn suspend_bias() {
    let suspend = |owner| (owner != NOBODY).then_some(SUSPENDED);
    if (OWNER.fetch_update(SeqCst, SeqCst, suspend)).is_ok_and(|owner| owner != RETURNED) {
        fence_owner();
    }
}

/// # Safety
/// The progress thread, which calls it, must hold no lock.
pub(crate) unsafe fn return_bias() {
    // Pairs with the exchange in `settle_bias`.
    let _unless_ended = OWNER.compare_exchange(SUSPENDED, RETURNED, Release, Relaxed);
}

/// Prepares for taking a lock without the bias: this thread claims it, takes it back, or ends it.
#[cold]
fn settle_bias() {
    let thread = this_thread();
    if OWNER.load(Relaxed) == UNCLAIMED {
        let commands = membarrier(libc::MEMBARRIER_CMD_QUERY).max(0);
        let revocable = commands & libc::c_long::from(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
        let owner = if revocable { thread } else { NOBODY };
        if (OWNER.compare_exchange(UNCLAIMED, owner, Relaxed, Relaxed)).is_ok() {
            FIRST.store(owner, Relaxed);
        }
    }
    let owner = OWNER.load(Relaxed);
    if owner != NOBODY && FIRST.load(Relaxed) == thread {
        let _unless_suspended = OWNER.compare_exchange(RETURNED, thread, Acquire, Relaxed);
    } else if owner != SUSPENDED || !is_progress_thread() {
        REVOCATION.call_once(|| {
            if OWNER.swap(NOBODY, SeqCst) != NOBODY {
                fence_owner();
            }
        });
    }
}

/// A value behind a lock that uses no atomic instruction until a second thread takes any such lock.
///
/// It is not re-entrant, and its holder must never wait for a message.
pub struct Guarded<T> {
    /// Only the owner sets it.
    held_by_owner: AtomicBool,
    /// Takes over while there is no bias.
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the two flags together admit one thread at a time.
unsafe impl<T: Send> Sync for Guarded<T> {}

struct Unlock<'a, T>(&'a Guarded<T>);

impl<T> Drop for Unlock<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Clearing both spares a branch. Nobody sets `held` while the owner holds the lock, and the
        // owner gets no bias while another thread holds any. They pair with `try_unbiased`.
        self.0.held.store(false, Release);
        self.0.held_by_owner.store(false, Release);
    }
}

impl<T> Guarded<T> {
    /// Guards `value`.
    pub const fn new(value: T) -> Self {
        Self {
            held_by_owner: AtomicBool::new(false),
            held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `body` with the lock held.
    #[inline(always)]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        if !self.try_biased() {
            self.lock_unbiased();
        }
        let _unlock = Unlock(self);
        // SAFETY: the lock is held until `_unlock` drops.
        body(unsafe { &mut *self.value.get() })
    }

    /// Runs `body` with the lock held, unless somebody holds it already.
    #[inline(always)]
    pub fn try_with<R>(&self, body: impl FnOnce(&mut T) -> R) -> Option<R> {
        if !self.try_biased() && !self.try_unbiased() {
            return None;
        }
        let _unlock = Unlock(self);
        // SAFETY: the lock is held until `_unlock` drops.
        Some(body(unsafe { &mut *self.value.get() }))
    }

    #[inline(always)]
    fn try_biased(&self) -> bool {
        let thread = this_thread();
        // The owner may have set `held` before it took the bias back.
        if OWNER.load(Relaxed) != thread
            || (self.held_by_owner.load(Relaxed) | self.held.load(Relaxed))
        {
            return false;
        }
        self.held_by_owner.store(true, Relaxed);
        // Pairs with the barrier in `fence_owner`: that sees the flag, or this sees no bias.
        compiler_fence(SeqCst);
        let is_biased = OWNER.load(Relaxed) == thread;
        if !is_biased {
            self.held_by_owner.store(false, Release);
        }
        is_biased
    }

    #[inline(never)]
    fn try_unbiased(&self) -> bool {
        if !REVOCATION.is_completed() {
            settle_bias();
        }
        !self.held_by_owner.load(Acquire)
            && !self.held.load(Relaxed)
            && !self.held.swap(true, Acquire)
    }

    #[cold]
    fn lock_unbiased(&self) {
        const SPINS_BEFORE_YIELD: u32 = 64;
        let mut spins = 0;
        while !self.try_unbiased() {
            let is_nested = OWNER.load(Relaxed) == this_thread();
            assert!(!is_nested, "an MPI call was made from inside another");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_join_the_owner_lose_no_update() {
        const EACH: u64 = 200_000;
        let total = Guarded::new(0u64);
        let add = || (0..EACH).for_each(|_| total.with(|it| *it = std::hint::black_box(*it) + 1));
        add();
        std::thread::scope(|threads| {
            threads.spawn(add);
            threads.spawn(add);
            add();
        });
        assert_eq!(total.with(|total| *total), 4 * EACH);
    }

    #[test]
    fn the_progress_thread_loses_no_update_and_returns_the_bias() {
        let (total, is_over) = (Guarded::new(0u64), AtomicBool::new(false));
        let add = || total.with(|it| *it = std::hint::black_box(*it) + 1);
        add();
        let mut own = 1;
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let step_in = |_| {
                    suspend_bias();
                    (0..10).for_each(|_| add());
                    // SAFETY: `add` has released its lock.
                    unsafe { return_bias() };
                };
                as_progress_thread(|| (0..2000).for_each(step_in));
                is_over.store(true, Release);
            });
            while !is_over.load(Acquire) {
                add();
                own += 1;
            }
        });
        assert_eq!(
            total.with(|it| (*it, total.try_with(|_| ()))),
            (own + 20_000, None)
        );
        // Other tests end the bias if they share this process.
        assert!(is_shared() || OWNER.load(Relaxed) == this_thread());
    }

    #[test]
    fn a_second_thread_waits_for_a_lock_that_the_owner_holds() {
        let lock = Guarded::new(());
        let try_elsewhere = || {
            std::thread::scope(|threads| threads.spawn(|| lock.try_with(|()| ())).join().unwrap())
        };
        assert_eq!(lock.with(|()| try_elsewhere()), None);
        assert_eq!(try_elsewhere(), Some(()));
    }
}
