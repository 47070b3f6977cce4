//! One thread's part of the profile. It has rows of its own, so that counting takes no lock.

use super::callers::Callers;
use super::registry::{REGISTRY, Registry};
use crate::lock::{is_profiled, is_progress_thread, lock, this_thread};
use std::cell::{Cell, LazyCell, RefCell};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use trunkline_bootstrap::profile::{OpenCall, SERIES};
use trunkline_bootstrap::traffic::clock;

/// The thread that started MPI and its state, which it finds sooner here than in a thread-local.
/// Only that thread reads the second.
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
static MAIN: AtomicPtr<Thread> = AtomicPtr::new(ptr::null_mut());
/// The states that threads have left behind, for later ones to go on with.
static SPARE: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

thread_local! {
    static OWN: LazyCell<Option<Loan>> = const { LazyCell::new(|| REGISTRY.get().map(Loan::new)) };
}

struct Spare(&'static Thread);

// SAFETY: the thread that used the state has ended.
unsafe impl Send for Spare {}

struct Loan(&'static Thread);

impl Loan {
    fn new(registry: &'static Registry) -> Self {
        let mut spare = lock(&SPARE);
        let new = || &*Box::leak(Box::new(Thread::new(registry)));
        Self(spare.pop().map_or_else(new, |spare| spare.0))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.polled_at.set(0);
        self.0.callers.borrow_mut().stack_top = 0;
        lock(&SPARE).push(Spare(self.0));
    }
}

/// Times are those of [`clock`], and durations are in nanoseconds.
pub(crate) struct Thread {
    pub(super) registry: &'static Registry,
    pub(super) open: &'static OpenCall,
    pub(super) callers: RefCell<Callers>,
    /// How long the open call has been idle, and how much of that for want of a partner.
    pub(super) idle: Cell<u64>,
    pub(super) late: Cell<u64>,
    /// How long a message takes there and back, which is no partner's fault.
    pub(super) round_trip: Cell<u64>,
    /// Until when the data that it has sent is on its way, if the links are as fast as they claim.
    pub(super) sending_until: Cell<u64>,
    /// When the latest call ended, if that was a poll in vain; 1 if it was not timed.
    pub(super) polled_at: Cell<u64>,
    /// The calls since the time `rate_since`.
    pub(super) calls: Cell<u64>,
    pub(super) rate_since: Cell<u64>,
    /// Whether they came so fast before that only a sample is timed.
    pub(super) is_sampling: Cell<bool>,
    /// What has yet to be added to the timeline, and since when.
    pub(super) unplaced: [Cell<u64>; SERIES],
    pub(super) unplaced_since: Cell<u64>,
}

impl Thread {
    /// The caller holds `SPARE`.
    fn new(registry: &'static Registry) -> Self {
        let counters = registry.counters;
        let open = counters.open.get(counters.threads.get() as usize);
        counters.threads.add(1);
        Self {
            registry,
            open: open.unwrap_or_else(|| Box::leak(Box::default())),
            callers: RefCell::default(),
            idle: Cell::new(0),
            late: Cell::new(0),
            round_trip: Cell::new(0),
            sending_until: Cell::new(0),
            polled_at: Cell::new(0),
            calls: Cell::new(0),
            rate_since: Cell::new(0),
            is_sampling: Cell::new(false),
            unplaced: Default::default(),
            unplaced_since: Cell::new(0),
        }
    }

    /// Gives this thread a state for good, if it is the first to start MPI. Exit handlers, which
    /// may call MPI, run after its thread-locals have gone.
    pub(super) fn adopt_main(registry: &'static Registry) {
        if MAIN_THREAD.load(Relaxed) == 0 {
            let loan = std::mem::ManuallyDrop::new(Loan::new(registry));
            MAIN.store(ptr::from_ref(loan.0).cast_mut(), Relaxed);
            MAIN_THREAD.store(this_thread(), Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn current() -> Option<&'static Self> {
        if MAIN_THREAD.load(Relaxed) != this_thread() {
            return Self::of_another();
        }
        // SAFETY: `adopt_main` has leaked it. Only one living thread has that address.
        Some(unsafe { &*MAIN.load(Relaxed) })
    }

    #[inline(never)]
    fn of_another() -> Option<&'static Self> {
        if !is_profiled() || is_progress_thread() {
            return None;
        }
        OWN.try_with(|own| Some(own.as_ref()?.0)).ok()?
    }

    /// This thread, unless it is in a call. What a callback calls counts for the call around it.
    #[inline(always)]
    pub(super) fn between_calls() -> Option<&'static Self> {
        Self::current().filter(|thread| thread.open.row.get() == 0)
    }

    /// This thread, if it is in a call that is being counted.
    #[inline]
    pub(crate) fn in_call() -> Option<&'static Self> {
        Self::current().filter(|thread| thread.open.row.get() != 0)
    }

    /// Notes the first sign that the call is idle, in case it never ends.
    #[inline]
    pub(crate) fn begin_idle(&self, now: u64, round_trip: u64) {
        self.round_trip.set(round_trip);
        if self.open.since.get() == 0 {
            self.open.since.set(now);
        }
    }

    /// Notes that the call has been idle `since` then, for a partner unless data `is_moving`.
    #[inline]
    pub(crate) fn add_idle(&self, since: u64, now: u64, is_moving: bool) {
        self.idle.set(self.idle.get() + (now - since));
        if !is_moving {
            let late = now.saturating_sub(since.max(self.sending_until.get()));
            self.late.set(self.late.get() + late);
        }
    }

    /// Notes that it has sent data which takes so long to arrive.
    pub(crate) fn add_sending(&self, duration: u64) {
        let start = clock().max(self.sending_until.get());
        self.sending_until.set(start.saturating_add(duration));
    }
}
