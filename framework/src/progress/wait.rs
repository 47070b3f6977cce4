//! The one loop in which everything waits: it spins, then yields, then sleeps.

use super::sleep::Drowsy;
use super::{tasks, with_engine};
use crate::is_threaded;
use crate::pml::Ob1;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// What a yield, and a return to the program, count for in idle polls.
const YIELD_COST: i32 = 128;
const ABSENCE_COST: i32 = 1 << 12;

/// How long an idle wait keeps the processor.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// Idle rounds before it starts to yield.
    pub spins: u32,
    /// How long it yields before it sleeps.
    pub yielding: Duration,
}

impl Patience {
    pub const NONE: Self = Self {
        spins: 0,
        yielding: Duration::ZERO,
    };
}

/// Notices when yielding gives whole time slices away.
///
/// A yield to a process that computes returns only when its slice ends, whereas a sleeper that is
/// woken runs at once. So after slow yields, waits sleep instead for a while.
pub(super) struct Contention {
    /// Slow yields with few quick ones between them.
    strikes: u32,
    quick_yields: u32,
    until: Duration,
}

impl Contention {
    pub const NONE: Self = Self {
        strikes: 0,
        quick_yields: 0,
        until: Duration::ZERO,
    };
    const SLOW: Duration = Duration::from_millis(1);
    const LONGEST_PAUSE: Duration = Duration::from_millis(100);
    /// Sleeping is ten times slower than a quick yield, so a stray slow one must not cause it.
    const STRIKES: u32 = 6;
    /// This many quick yields in a row clear the strikes.
    const MEMORY: u32 = 8;

    fn allows_yield(&self, now: Duration) -> bool {
        now >= self.until
    }

    fn note_yield(&mut self, before: Duration, after: Duration) {
        let taken = after - before;
        if taken < Self::SLOW {
            self.quick_yields = self.quick_yields.saturating_add(1);
            return;
        }
        let in_a_row = std::mem::take(&mut self.quick_yields) < Self::MEMORY;
        self.strikes = if in_a_row {
            self.strikes.saturating_add(1)
        } else {
            1
        };
        if self.strikes >= Self::STRIKES {
            // The pause starts short, and grows while the contention lasts.
            self.until =
                after + (taken * (self.strikes - Self::STRIKES + 1)).min(Self::LONGEST_PAUSE);
        }
    }
}

/// One round of progress. Never blocks, but yields if it is idle and ranks share processors.
pub fn progress() {
    let give_way = with_engine(|engine| {
        engine.pml.flush();
        !engine.poll(ABSENCE_COST) && engine.patience.spins == 0
    });
    tasks::run();
    if give_way {
        std::thread::yield_now();
    }
}

/// Sends what a burst of non-blocking sends holds back. Waits and [`progress`] do it themselves.
#[inline]
pub fn flush() {
    with_engine(|engine| engine.pml.flush());
}

/// Says that something changed outside the engine, which keeps or makes waiters awake.
#[inline]
pub fn note_activity() {
    with_engine(|engine| engine.pml.stir());
}

/// Makes progress until `ready` gives a value. `ready` runs unlocked, and must not wait.
#[inline(always)]
pub fn wait_for<R>(mut ready: impl FnMut() -> Option<R>) -> R {
    match ready() {
        Some(value) => {
            flush();
            value
        }
        None => wait_after_first_look(ready),
    }
}

/// Makes progress until `future` ends. Wakers are not used.
#[inline(always)]
pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    wait_for(|| {
        match future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        }
    })
}

/// Makes progress until the protocol gives a value. With one thread and no task, the first spins
/// stay inside the engine.
#[inline(always)]
pub(crate) fn wait_on_protocol<R>(ready: impl Fn(&mut Ob1) -> Option<R>) -> R {
    let quick = with_engine(|engine| {
        engine.pml.flush();
        let mut rounds = if is_threaded() || tasks::any() {
            0
        } else {
            engine.patience.spins / 2
        };
        loop {
            match ready(&mut engine.pml) {
                None if rounds > 0 => rounds -= 1,
                outcome => return outcome,
            }
            engine.poll(1);
        }
    });
    quick.unwrap_or_else(|| wait_long(|| with_engine(|engine| ready(&mut engine.pml))))
}

#[inline(never)]
fn wait_long<R>(ready: impl FnMut() -> Option<R>) -> R {
    wait_after_first_look(ready)
}

#[inline(always)]
fn wait_after_first_look<R>(mut ready: impl FnMut() -> Option<R>) -> R {
    let mut waiter = Waiter::default();
    loop {
        waiter.step();
        if let Some(value) = ready() {
            return value;
        }
    }
}

#[derive(Default)]
struct Waiter {
    idle_rounds: u32,
    /// Set once spinning has ended: when yielding does.
    sleep_at: Option<Duration>,
    /// The last look before a sleep is under way. Boxed to keep short waits cheap.
    drowsy: Option<Box<Drowsy>>,
}

impl Waiter {
    #[inline(always)]
    fn step(&mut self) {
        if self.sleep_at.is_some() {
            return self.give_way();
        }
        let (busy, spins) = with_engine(|engine| {
            engine.pml.flush();
            let busy = engine.poll(1) | engine.take_activity();
            (busy, engine.patience.spins)
        });
        tasks::run();
        if busy {
            self.idle_rounds = 0;
        } else if self.idle_rounds < spins {
            self.idle_rounds += 1;
        } else {
            self.sleep_at = Some(Duration::MAX);
        }
    }

    /// Yields or sleeps, then polls.
    #[inline(never)]
    fn give_way(&mut self) {
        let (before, yields) = with_engine(|engine| {
            let now = engine.pml.now();
            if self.sleep_at == Some(Duration::MAX) {
                self.sleep_at = Some(now + engine.patience.yielding);
            }
            (now, engine.contention.allows_yield(now))
        });
        let yields = yields && self.drowsy.is_none() && Some(before) < self.sleep_at;
        if yields {
            std::thread::yield_now();
        } else if let Some(drowsy) = self.drowsy.take() {
            drowsy.sleep();
        } else {
            self.drowsy = Drowsy::begin().map(Box::new);
        }
        // A poll after the arming could swallow the event that should end the sleep.
        let polls = self.drowsy.is_none();
        let busy = polls
            && with_engine(|engine| {
                if yields {
                    engine.contention.note_yield(before, engine.pml.now());
                }
                engine.pml.flush();
                engine.poll(YIELD_COST) | engine.take_activity()
            });
        if busy {
            *self = Self::default();
        }
        // Tasks must have had their own last look before anybody sleeps.
        if !tasks::run() && self.drowsy.take().is_some() {
            std::thread::yield_now();
        }
    }
}
