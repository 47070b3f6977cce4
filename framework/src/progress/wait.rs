//! The one loop in which everything waits: it spins, then yields, then sleeps.

use super::sleep::Drowsy;
use super::{tasks, with_engine};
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

/// Like [`wait_for`], for a caller that knows that it must wait.
#[inline(always)]
pub(crate) fn wait_after_first_look<R>(mut ready: impl FnMut() -> Option<R>) -> R {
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
    /// When yielding ends, and the look before a sleep. Boxed to keep short waits cheap.
    long: Option<Box<LongWait>>,
}

struct LongWait {
    sleep_at: Duration,
    drowsy: Option<Drowsy>,
}

impl Waiter {
    #[inline(always)]
    fn step(&mut self) {
        if self.long.is_some() {
            return self.step_slowly();
        }
        let (busy, spins) = with_engine(|engine| {
            engine.pml.flush();
            (
                engine.poll(1) | engine.pml.take_stirred(),
                engine.patience.spins,
            )
        });
        tasks::run();
        if busy {
            self.idle_rounds = 0;
        } else if self.idle_rounds < spins {
            self.idle_rounds += 1;
        } else {
            self.give_way();
        }
    }

    /// Yields. A few yields are common where ranks share processors, so they read no clock.
    #[inline(never)]
    fn give_way(&mut self) {
        const QUICK_YIELDS: u32 = 16;
        std::thread::yield_now();
        self.idle_rounds += 1;
        with_engine(|engine| {
            if engine.poll(YIELD_COST) {
                self.idle_rounds = 0;
            } else if self.idle_rounds > engine.patience.spins + QUICK_YIELDS {
                let sleep_at = engine.pml.now() + engine.patience.yielding;
                self.long = Some(Box::new(LongWait {
                    sleep_at,
                    drowsy: None,
                }));
            }
        });
    }

    #[inline(never)]
    fn step_slowly(&mut self) {
        let Some(long) = &mut self.long else { return };
        let slept = long.drowsy.take().map(Drowsy::sleep).is_some();
        if !slept {
            std::thread::yield_now();
        }
        let (busy, now) = with_engine(|engine| {
            engine.pml.flush();
            (
                engine.poll(YIELD_COST) | engine.pml.take_stirred(),
                engine.pml.now(),
            )
        });
        if busy {
            *self = Self::default();
        } else if now >= long.sleep_at {
            long.drowsy = Drowsy::begin();
        }
        // Tasks must have had their own last look before anybody sleeps.
        if !tasks::run()
            && let Some(long) = &mut self.long
        {
            long.drowsy = None;
        }
    }
}
