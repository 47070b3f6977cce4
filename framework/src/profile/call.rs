//! Counts one call, and times it or lets a sample speak for it.

use super::callers::{Counted, Function};
use super::registry::Label;
use super::thread::Thread;
use crate::lock::{is_profiled, is_threaded, is_threaded_or_profiled};
use crate::watchdog::{note_latest, note_own};
use std::cell::Cell;
use std::panic::Location;
use std::sync::atomic::AtomicUsize;
use trunkline_bootstrap::profile::Kind;
use trunkline_bootstrap::traffic::clock;

/// A thread's rate of calls is measured over this many, and a row's first so many are all timed.
const RATE_CALLS: u64 = 256;
/// Where calls take or recur in less than this many readings of the clock, timing each would cost
/// half a per cent.
const SHORT_READINGS: u64 = 800;
/// On average, half as many calls pass between two that are timed.
const MOST_SKIPPED: u64 = 128;
/// Polls with less than this many readings of the clock between them are a loop that only waits.
const GAP_READINGS: u64 = 40;
/// The same for Python, whose loops are slower.
const PYTHON_GAP_READINGS: u64 = 400;
/// The timeline gets its figures after at most this many nanoseconds.
const PLACING_INTERVAL: u64 = 50_000;

/// Like [`watchdog::enter`](crate::watchdog::enter), for a function that the profile counts.
/// Returns whether [`is_counted`] must follow.
#[inline(always)]
pub fn enter(function: &'static &'static str) -> bool {
    note_latest(function);
    is_threaded_or_profiled()
}

/// The rest of [`enter`]. Returns whether to ask for a [`Call`].
#[inline(always)]
pub fn is_counted(function: &'static &'static str) -> bool {
    if is_threaded() {
        note_own(function);
    }
    is_profiled()
}

/// Lets this thread's later calls be counted even if the one that it is in never returns.
pub fn leave() {
    if is_profiled()
        && let Some(thread) = Thread::current()
    {
        thread.open.row.set(0);
    }
}

/// What a call is for, and the number of its communicator's [`Label`], or 0.
#[derive(Clone, Copy)]
pub struct Subject(pub Kind, pub u32);

/// How far above a [`Call`] its entry point keeps its return address. Each entry point has its own.
#[derive(Default)]
pub struct Depth(AtomicUsize);

impl Depth {
    /// It is found out at the first call.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }
}

/// How a call has ended.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// The size of its data.
    pub bytes: usize,
    /// It was a test or a probe, and found nothing.
    pub in_vain: bool,
}

/// A call that is being counted, until this is dropped.
pub struct Call {
    thread: &'static Thread,
    counted: Counted,
    kind: Kind,
    /// When it began, or 0 if it is not timed.
    started: u64,
    /// The binding fills it in.
    pub outcome: Outcome,
}

impl Call {
    /// A call through an entry point of the C library. It must be inlined into a function whose
    /// frame is as far from the entry point's in every call with this `depth`.
    #[inline(always)]
    pub fn from_stack(name: &'static &'static str, on: Subject, depth: &Depth) -> Option<Self> {
        let (thread, anchor) = (Thread::between_calls()?, 0usize);
        let anchor = std::ptr::from_ref(&anchor).expose_provenance();
        let function = Function::new(name, on.0, on.1);
        let mut callers = thread.callers.try_borrow_mut().ok()?;
        // SAFETY: the anchor is in this frame.
        let counted = unsafe { callers.on_stack(thread.registry, function, anchor, &depth.0) }?;
        Some(Self::begin(thread, counted, on.0))
    }

    /// A call of the Rust API, if a report is being made.
    #[inline(always)]
    #[track_caller]
    pub fn from_rust(name: &'static &'static str, on: impl FnOnce() -> Subject) -> Option<Self> {
        match is_profiled() {
            true => Self::at(name, on(), Location::caller()),
            false => None,
        }
    }

    #[inline(never)]
    fn at(name: &'static &'static str, on: Subject, at: &'static Location) -> Option<Self> {
        let thread = Thread::between_calls()?;
        let function = Function::new(name, on.0, on.1);
        let counted =
            (thread.callers.try_borrow_mut().ok()?).in_rust(thread.registry, function, at)?;
        Some(Self::begin(thread, counted, on.0))
    }

    #[inline(always)]
    fn begin(thread: &'static Thread, counted: Counted, kind: Kind) -> Self {
        let row = counted.row;
        row.calls.add(1);
        thread.calls.set(thread.calls.get() + 1);
        let is_timed = row.calls.get() >= row.next_timed.get() || thread.polled_at.get() != 0;
        let started = if is_timed { clock() } else { 0 };
        thread.open.since.set(started);
        thread.open.row.set(counted.number.into());
        Self {
            thread,
            counted,
            kind,
            started,
            outcome: Outcome::default(),
        }
    }

    /// What it is on.
    pub fn subject(&self) -> Subject {
        Subject(self.kind, (self.counted.row.subject.get() >> 32) as u32)
    }

    #[inline]
    fn add(&self, time: u64, late: u64) {
        self.counted.row.time.add(time);
        self.counted.row.late.add(late);
        let add = |series: &Cell<u64>, more| series.set(series.get() + more);
        add(&self.thread.unplaced[0], late);
        add(&self.thread.unplaced[1 + self.kind as usize], time - late);
    }

    /// The idle time, and how much of it partners were late.
    #[inline]
    fn take_idle(&self) -> (u64, u64) {
        let thread = self.thread;
        let late = thread.late.take().saturating_sub(thread.round_trip.get());
        (thread.idle.take(), late)
    }

    #[inline(never)]
    fn end_untimed(&self) {
        let (idle, late) = self.take_idle();
        self.add(idle, late);
        if idle > PLACING_INTERVAL {
            self.place(clock());
        }
    }

    #[inline(never)]
    fn end_timed(&self) {
        let (thread, now) = (self.thread, clock());
        let (registry, (idle, mut late)) = (thread.registry, self.take_idle());
        let mut time = (now - self.started).max(idle);
        let skipped = self.sample(time - idle, now);
        let readings = match self.counted.is_python {
            true => PYTHON_GAP_READINGS,
            false => GAP_READINGS,
        };
        let polled_at = thread.polled_at.take();
        if self.outcome.in_vain {
            if self.started - polled_at <= readings * registry.clock_cost {
                time += self.started - polled_at;
            }
            late = match (registry.is_moving_data)() {
                true => 0,
                false => time.min(now.saturating_sub(thread.sending_until.get())),
            };
            thread.polled_at.set(now);
        }
        self.add(time + skipped, late);
        if now - thread.unplaced_since.get() > PLACING_INTERVAL {
            self.place(now);
        }
    }

    /// Takes the time in which this call was `busy`, and chooses the next to time. Returns the
    /// estimate for the calls that were not timed since the last.
    fn sample(&self, busy: u64, now: u64) -> u64 {
        let (thread, row) = (self.thread, self.counted.row);
        let clock_cost = thread.registry.clock_cost;
        let short = SHORT_READINGS * clock_cost;
        if thread.calls.get() >= RATE_CALLS {
            let elapsed = now - thread.rate_since.replace(now);
            (thread.is_sampling).set(elapsed / thread.calls.take() < short);
        }
        let (calls, mean) = (row.calls.get(), row.busy.get());
        row.busy.set(mean - mean / 64 + busy / 64);
        let skipped = calls - row.last_timed.get() - 1;
        row.last_timed.set(calls);
        if thread.is_sampling.get() && calls > RATE_CALLS && row.busy.get() < short / 2 {
            // A random stride, since the program's calls have rhythms of their own.
            let random = now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            row.next_timed.set(calls + 1 + random % MOST_SKIPPED);
        } else {
            row.next_timed.set(0);
        }
        // A call that lost its processor must not stand for many.
        skipped * busy.saturating_sub(clock_cost).min(4 * short)
    }

    fn place(&self, now: u64) {
        let thread = self.thread;
        thread.unplaced_since.set(now);
        (thread.registry).add_to_timeline(now, thread.unplaced.each_ref().map(Cell::take));
    }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        let thread = self.thread;
        self.counted.row.bytes.add(self.outcome.bytes as u64);
        thread.open.row.set(0);
        if self.started != 0 {
            return self.end_timed();
        }
        if thread.idle.get() != 0 {
            self.end_untimed();
        }
        thread.polled_at.set(self.outcome.in_vain.into());
    }
}

impl Label {
    /// That of a communicator which this thread's call is making.
    pub fn new() -> Self {
        Self {
            origin: Thread::in_call().map_or(0, |thread| thread.open.row.get() as u32),
            ..Self::default()
        }
    }
}
