//! The one loop in which everything waits: it spins, then yields, then sleeps.
//!
//! A wait that ends at once still counts towards a round of progress, and so does every other call
//! that a program can loop on: see [`tick`].

use super::sleep::Drowsy;
use super::vigil::Enlisted;
use super::{home, tasks, with_engine};
use crate::lock::is_shared;
use crate::pml::Ob1;
use crate::watchdog::{Topic, WaitReason, WaitTimer};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// What a yield, and a return to the program, count for in idle polls.
const YIELD_COST: i32 = 128;
const ABSENCE_COST: i32 = 1 << 12;
/// Snapshots show a wait once it has slept, or has yielded for this long.
const LONG: Duration = Duration::from_millis(10);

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

/// One round of progress. Never blocks, but an idle one yields if ranks share processors, and now
/// and then if the program does nothing else, since they may share one without knowing.
pub fn progress() {
    poll_for_calls(1, true);
}

/// Up to one round of progress for every few `requests`, while there is work.
///
/// A call that looks at a whole array does this first, so that it completes many requests at once
/// and a loop of such calls takes linear time.
#[inline]
pub fn progress_for(requests: usize) {
    const REQUESTS_PER_ROUND: usize = 16;
    const REQUESTS_PER_IDLE_ROUND: usize = 256;
    let mut idle_rounds = 0;
    for _ in 0..requests / REQUESTS_PER_ROUND {
        let busy = with_engine(|engine| engine.poll(1));
        tasks::run();
        idle_rounds = if busy { 0 } else { idle_rounds + 1 };
        if idle_rounds > requests / REQUESTS_PER_IDLE_ROUND {
            break;
        }
    }
}

/// Keeps the process serving its peers while the program loops on a call that need not wait.
///
/// It makes a round of progress if there has been none for a while, and otherwise costs a few
/// instructions. Tasks may run, so the caller must hold no lock. Waits do this themselves.
#[inline(always)]
pub fn tick() {
    let is_due = with_engine(
        #[inline(always)]
        |engine| {
            engine.pml.flush();
            engine.count_call()
        },
    );
    if is_due {
        catch_up();
    }
}

/// A [`tick`] for a call that has just sent, which lets a burst go on until a round is due.
#[inline(always)]
pub fn tick_in_burst() {
    if with_engine(|engine| engine.count_call()) {
        catch_up();
    }
}

/// The rare part of a [`tick`].
#[cold]
pub(crate) fn catch_up() {
    match with_engine(|engine| engine.pace.overdue_calls(engine.pml.now())) {
        Some(calls) => poll_for_calls(calls, false),
        None => tasks::run(),
    }
}

/// A round on behalf of so many `calls`, which were made `to_poll` or for work of their own.
fn poll_for_calls(calls: u32, to_poll: bool) {
    let (is_spinning, may_yield, is_crowded, now) = with_engine(|engine| {
        engine.pml.flush();
        let polled = engine.poll(ABSENCE_COST);
        let busy = polled | engine.take_activity();
        let now = engine.pace.polled_at;
        (
            engine.pace.is_spinning(calls, busy),
            engine.contention.allows_yield(now),
            to_poll && !polled && engine.patience.spins == 0,
            now,
        )
    });
    tasks::run();
    if is_spinning && may_yield {
        std::thread::yield_now();
        with_engine(|engine| engine.contention.note_yield(now, engine.pml.now()));
    } else if is_spinning && to_poll {
        nap();
    } else if is_crowded {
        std::thread::yield_now();
    }
}

/// Gives the processor up where a yield would lose it for a whole time slice. An event ends the
/// nap, and one that the program has yet to notice is late by no more than its length.
#[cold]
fn nap() {
    const NAP: Duration = Duration::from_micros(200);
    if let Some(drowsy) = Drowsy::begin() {
        tasks::run();
        drowsy.sleep_at_most(NAP);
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
    with_engine(|engine| engine.pml.note_event());
}

/// Makes progress until `ready` gives a value. `ready` runs unlocked, and must not wait.
///
/// Only other ranks may end such a wait, or it could be taken for a deadlock; see [`wait_as`].
#[inline(always)]
pub fn wait_for<R>(ready: impl FnMut() -> Option<R>) -> R {
    wait_as(|| WaitReason::ANYTHING, ready)
}

/// Like [`wait_for`], and says what for if the wait becomes long.
#[inline(always)]
pub fn wait_as<R>(subject: impl Fn() -> WaitReason, mut ready: impl FnMut() -> Option<R>) -> R {
    let first_look = ready();
    tick();
    match first_look {
        Some(value) => value,
        None => wait_after_first_look(subject, ready),
    }
}

/// Makes progress until `future` ends. It is polled in every round, so it need not use its waker.
#[inline(always)]
pub fn block_on<F: Future>(future: F) -> F::Output {
    block_on_as(|| WaitReason::ANYTHING, future)
}

/// Like [`block_on`], and says what for if the wait becomes long.
#[inline(always)]
pub fn block_on_as<F: Future>(subject: impl Fn() -> WaitReason, future: F) -> F::Output {
    let mut future = pin!(future);
    wait_as(subject, || {
        match future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        }
    })
}

/// Makes progress until the protocol is `done`. With one thread and no task due, the first spins stay
/// inside the engine.
///
/// It returns nothing, since a status that is passed up through options is copied in pieces that
/// the processor cannot forward from its stores.
#[inline(always)]
pub(crate) fn wait_on_protocol(topic: Topic, done: impl Fn(&Ob1) -> bool) {
    let (is_done, is_due) = with_engine(
        #[inline(always)]
        |engine| {
            engine.pml.flush();
            let is_due = engine.count_call();
            let rounds = if is_shared() || tasks::are_due() {
                0
            } else {
                engine.patience.spins / 2
            };
            let mut stopwatch = WaitTimer::default();
            for _ in 0..rounds {
                let busy = engine.poll(1);
                if done(&engine.pml) {
                    return (true, is_due);
                }
                if tasks::are_due() {
                    break;
                }
                stopwatch.note_poll(busy);
            }
            (done(&engine.pml), is_due)
        },
    );
    if is_due {
        catch_up();
    }
    if !is_done {
        wait_long(topic, &done);
    }
}

#[inline(never)]
fn wait_long(topic: Topic, done: &dyn Fn(&Ob1) -> bool) {
    let ready = || with_engine(|engine| done(&engine.pml)).then_some(());
    wait_after_first_look(|| WaitReason(topic), ready);
}

#[inline(always)]
fn wait_after_first_look<R>(
    subject: impl Fn() -> WaitReason,
    mut ready: impl FnMut() -> Option<R>,
) -> R {
    let mut waiter = Waiter::default();
    loop {
        waiter.step(&subject);
        if let Some(value) = ready() {
            return value;
        }
    }
}

#[derive(Clone, Copy)]
enum Stage {
    /// With the number of idle rounds so far.
    Spinning(u32),
    /// With the time of the first yield, once there has been one.
    GivingWay(Option<Duration>),
}

impl Default for Stage {
    fn default() -> Self {
        Self::Spinning(0)
    }
}

#[derive(Default)]
struct Waiter {
    stage: Stage,
    stopwatch: WaitTimer,
    /// The last look before a sleep is under way. Boxed to keep short waits cheap.
    drowsy: Option<Box<Drowsy>>,
    enlisted: Option<Enlisted>,
}

impl Waiter {
    #[inline(always)]
    fn step(&mut self, subject: &impl Fn() -> WaitReason) {
        let idle_rounds = match self.stage {
            Stage::Spinning(idle_rounds) => idle_rounds,
            Stage::GivingWay(since) => return self.give_way(since, subject),
        };
        let (busy, spins) = with_engine(|engine| {
            engine.pml.flush();
            engine.pace.has_worked = true;
            let busy = engine.poll(1) | engine.take_activity();
            (busy, engine.patience.spins)
        });
        tasks::run();
        self.stopwatch.note_poll(busy);
        self.stage = match busy {
            true => Stage::Spinning(0),
            false if idle_rounds < spins => Stage::Spinning(idle_rounds + 1),
            false => Stage::GivingWay(None),
        };
    }

    /// Yields or sleeps, then polls.
    #[inline(never)]
    fn give_way(&mut self, since: Option<Duration>, subject: &dyn Fn() -> WaitReason) {
        let (before, yielding, may_yield) = with_engine(|engine| {
            let now = engine.pml.now();
            self.enlisted
                .iter()
                .for_each(|wait| engine.vigil.note_look(wait));
            (
                now,
                engine.patience.yielding,
                engine.contention.allows_yield(now),
            )
        });
        let since = since.unwrap_or(before);
        self.stage = Stage::GivingWay(Some(since));
        let yields = may_yield && self.drowsy.is_none() && before - since < yielding;
        if !yields || before - since >= LONG {
            self.enlisted
                .get_or_insert_with(|| Enlisted::new(subject()));
        }
        if yields {
            self.stopwatch.time(home::yield_now);
        } else if let Some(drowsy) = self.drowsy.take() {
            self.stopwatch.time(|| drowsy.sleep());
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
            (self.stage, self.stopwatch) = Default::default();
        }
        // Tasks must have had their own last look before anybody sleeps.
        if self.drowsy.is_none() {
            tasks::run();
        } else if !tasks::run_surely() {
            self.drowsy = None;
            std::thread::yield_now();
        }
    }
}
