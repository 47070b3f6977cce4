//! Keeps the list of a runtime's long waits, and notices when the rank has stalled.
//!
//! A wait lists itself once it has slept, or has yielded for a while. Thorough rounds of progress
//! call `observe`, and when that says so the runtime looks at its launcher, outside the lock.

use super::call::own_call;
use crate::lock::is_shared;
use crate::pml::{Awaited, WaitReason};
use slab::Slab;
use std::mem;
use std::time::Duration;
use trunkline_symbols::python;

/// How often a rank that is busy in MPI looks whether the launcher wants a snapshot.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The same if the launcher also tells of deaths.
const SHORT_CHECK_INTERVAL: Duration = Duration::from_micros(500);
/// A rank that has waited this long, with nothing happening, is stalled.
const STALL: Duration = Duration::from_millis(500);

pub(crate) struct LongWait {
    pub awaited: Awaited,
    pub call: Option<&'static str>,
    pub since: Duration,
    pub thread: i32,
    pub python: python::Thread,
    /// How often it has begun to look for its event since the last snapshot.
    pub looks: u32,
}

#[derive(Default)]
pub(crate) struct Watchdog {
    /// When to look at the launcher again; `None` if it never asks.
    check_at: Option<Duration>,
    check_interval: Duration,
    waits: Slab<LongWait>,
    /// How many long waits have begun.
    begun: u32,
    /// Counts what modules report, and the steps of the layers above.
    events: u32,
    /// The latest mark, and when it was first seen.
    unchanged: (u64, Duration),
    /// The launcher has heard of a stall since its last snapshot.
    has_told: bool,
    /// The mark at that snapshot.
    answered: Option<u64>,
    python: Option<&'static python::Interpreter>,
}

impl Watchdog {
    /// `is_watched` says whether the launcher may ask for snapshots.
    pub fn new(is_watched: bool, survives_deaths: bool, now: Duration) -> Self {
        let check_interval = match survives_deaths {
            true => SHORT_CHECK_INTERVAL,
            false => CHECK_INTERVAL,
        };
        Self {
            check_at: (is_watched || survives_deaths).then_some(now + check_interval),
            check_interval,
            unchanged: (0, now),
            python: is_watched.then(python::Interpreter::get).flatten(),
            ..Self::default()
        }
    }

    pub fn is_watched(&self) -> bool {
        self.check_at.is_some()
    }

    /// How long a sleep may last, if a stall is to be noticed.
    pub fn longest_sleep(&self) -> Option<Duration> {
        (self.is_watched() && !self.has_told).then_some(STALL)
    }

    /// Lists the calling thread's wait, and returns its number.
    pub fn begin_wait(&mut self, WaitReason(awaited): WaitReason, now: Duration) -> usize {
        let thread = nix::unistd::gettid().as_raw();
        self.begun = self.begun.wrapping_add(1);
        self.waits.insert(LongWait {
            awaited,
            call: own_call(),
            since: now,
            thread,
            python: (self.python.map(python::Interpreter::this_thread)).unwrap_or_default(),
            looks: 0,
        })
    }

    pub fn note_look(&mut self, wait: usize) {
        self.waits[wait].looks = self.waits[wait].looks.saturating_add(1);
    }

    pub fn end_wait(&mut self, wait: usize) {
        self.waits.remove(wait);
    }

    pub fn waits(&self) -> impl Iterator<Item = &LongWait> {
        self.waits.iter().map(|(_, wait)| wait)
    }

    /// What the program is blocked on, if it has only one thread.
    pub fn awaited(&self) -> Option<Awaited> {
        (self.waits().next().filter(|_| !is_shared())).map(|wait| wait.awaited)
    }

    /// Notes something that may end a wait.
    #[inline(always)]
    pub fn note_event(&mut self) {
        self.events = self.events.wrapping_add(1);
    }

    /// Changes with every event, and whenever a long wait begins or ends.
    pub fn mark(&self) -> u64 {
        let waits = (self.begun.wrapping_mul(2)).wrapping_sub(self.waits.len() as u32);
        u64::from(self.events) << 32 | u64::from(waits)
    }

    /// Returns whether it is time to look at the launcher.
    pub fn observe(&mut self, now: Duration) -> bool {
        let is_due = self.check_at.is_some_and(|at| now >= at);
        if is_due {
            self.check_at = Some(now + self.check_interval);
            if self.unchanged.0 != self.mark() {
                self.unchanged = (self.mark(), now);
            }
        }
        is_due
    }

    /// Makes the next thorough round look at the launcher.
    pub fn check_soon(&mut self) {
        self.check_at = self.check_at.and(Some(Duration::ZERO));
    }

    /// Whether the rank has stalled and the launcher has yet to hear, which it then must.
    pub fn take_stall(&mut self, now: Duration) -> bool {
        let is_stalled = !self.waits.is_empty() && now >= self.unchanged.1 + STALL;
        is_stalled && !mem::replace(&mut self.has_told, true)
    }

    /// Notes that a snapshot has been taken. Returns whether nothing has changed since the one before.
    pub fn note_snapshot(&mut self, now: Duration) -> bool {
        self.waits.iter_mut().for_each(|(_, wait)| wait.looks = 0);
        (self.has_told, self.unchanged.1) = (false, now);
        self.answered.replace(self.mark()) == Some(self.mark())
    }
}
