//! The one loop in which everything waits: it spins, then yields, then sleeps.
//!
//! A wait that ends at once still counts towards a round of progress, as a [`tick`] does.

use super::rounds::{note_activity, poll_if_overdue, tick};
use super::sleep::{Sleep, poll_fd};
use super::tasks;
use super::timer::WaitTimer;
use crate::lock::{is_shared, lock};
use crate::pml::{Awaited, Pml, WaitReason};
use crate::runtime::{Runtime, Watch};
use crate::worker::Worker;
use nix::poll::{PollFlags, PollTimeout, poll};
use std::os::fd::RawFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// What a yield counts for, in idle polls.
const YIELD_COST: i32 = 128;
/// Snapshots show a wait once it has slept, or has yielded for this long.
const LONG: Duration = Duration::from_millis(10);

/// Makes progress until `ready` gives a value. `ready` runs unlocked, and must not wait.
///
/// Only other ranks may end such a wait, or it could be taken for a deadlock; see [`wait_as`].
#[inline(always)]
pub fn wait_for<R>(ready: impl FnMut() -> Option<R>) -> R {
    wait_as(|| WaitReason::ANYTHING, ready)
}

/// Like [`wait_for`], and says what for if the wait becomes long.
#[inline(always)]
pub fn wait_as<R>(reason: impl Fn() -> WaitReason, mut ready: impl FnMut() -> Option<R>) -> R {
    let first_look = ready();
    tick();
    match first_look {
        Some(value) => value,
        None => wait_after_first_look(reason, ready),
    }
}

/// Makes progress until `future` ends. It is polled in every round, so it need not use its waker.
#[inline(always)]
pub fn block_on<F: Future>(future: F) -> F::Output {
    block_on_as(|| WaitReason::ANYTHING, future)
}

/// Like [`block_on`], and says what for if the wait becomes long.
#[inline(always)]
pub fn block_on_as<F: Future>(reason: impl Fn() -> WaitReason, future: F) -> F::Output {
    let mut future = pin!(future);
    wait_as(reason, || {
        match future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        }
    })
}

/// Like [`wait_for`], but after `timeout` the result is `None`. Such a wait is never taken for a
/// deadlock.
pub fn wait_at_most<R>(timeout: Duration, ready: impl FnMut() -> Option<R>) -> Option<R> {
    wait_outside(&[], Some(timeout), ready)
}

/// Makes progress until one of `sockets`, which belong to no module, is ready or `timeout` has passed.
pub(crate) fn await_sockets(sockets: &[(RawFd, PollFlags)], timeout: Option<Duration>) {
    let mut fds: Vec<_> = sockets.iter().copied().map(poll_fd).collect();
    wait_outside(sockets, timeout, || {
        (poll(&mut fds, PollTimeout::ZERO) != Ok(0)).then_some(())
    });
}

fn wait_outside<R>(
    sockets: &[(RawFd, PollFlags)],
    timeout: Option<Duration>,
    mut ready: impl FnMut() -> Option<R>,
) -> Option<R> {
    let runtime = Runtime::current();
    let deadline = timeout.and_then(|timeout| runtime.env.now().checked_add(timeout));
    let watch = lock(&runtime.sleepers.watches).insert(Watch {
        sockets: sockets.to_vec(),
        deadline,
    });
    // A thread that sleeps already must take up the new list, and later let go of it.
    note_activity();
    let is_overdue = || deadline.is_some_and(|deadline| runtime.env.now() >= deadline);
    let outcome = wait_as(
        || WaitReason::OUTSIDE,
        || ready().map(Some).or_else(|| is_overdue().then_some(None)),
    );
    lock(&runtime.sleepers.watches).remove(watch);
    note_activity();
    outcome
}

/// The first part of a wait for the PML: with one thread and nothing else due, it polls without
/// releasing the lock. Returns whether the PML is `done`; if not, [`wait_on_pml`] goes on.
///
/// It returns no status, since one that is passed up through options is copied in pieces that the
/// processor cannot forward from its stores.
#[inline(always)]
pub(crate) fn spin(
    runtime: &Runtime,
    worker: &mut Worker,
    done: impl Fn(&mut Pml) -> bool,
) -> bool {
    if !is_shared() {
        let mut timer = WaitTimer::default();
        for _ in 0..worker.idle.spins / 2 {
            if runtime.tasks.are_due() || worker.pml.needs_care_at_unlock {
                break;
            }
            let busy = worker.poll(1);
            if done(&mut worker.pml) {
                return true;
            }
            timer.note_poll(busy);
        }
    }
    done(&mut worker.pml)
}

/// Makes progress until the PML is `done`.
#[inline(always)]
pub(crate) fn await_pml(runtime: &Runtime, awaited: Awaited, done: impl Fn(&mut Pml) -> bool) {
    let (is_due, is_done) = runtime.with_worker(|worker| {
        let is_due = worker.flush_and_count();
        (
            is_due,
            done(&mut worker.pml) || spin(runtime, worker, &done),
        )
    });
    if is_due {
        poll_if_overdue(runtime);
    }
    if !is_done {
        wait_on_pml(runtime, awaited, &done);
    }
}

/// The rest of a wait for the PML, after [`spin`].
#[inline(never)]
pub(crate) fn wait_on_pml(runtime: &Runtime, awaited: Awaited, done: &dyn Fn(&mut Pml) -> bool) {
    let ready = || {
        runtime
            .with_worker(|worker| done(&mut worker.pml))
            .then_some(())
    };
    wait_after_first_look(|| WaitReason(awaited), ready);
}

#[inline(always)]
fn wait_after_first_look<R>(
    reason: impl Fn() -> WaitReason,
    mut ready: impl FnMut() -> Option<R>,
) -> R {
    let mut waiter = Waiter {
        runtime: Runtime::current(),
        stage: Stage::Spinning(0),
        timer: WaitTimer::default(),
        sleep: None,
        listed: None,
    };
    loop {
        waiter.step(&reason);
        if let Some(value) = ready() {
            return value;
        }
    }
}

#[derive(Clone, Copy)]
enum Stage {
    /// With the number of idle rounds so far.
    Spinning(u32),
    /// With the times of the first yield and of the end of the latest, once there has been one.
    GivingWay(Option<(Duration, Duration)>),
}

struct Waiter<'a> {
    runtime: &'a Runtime,
    stage: Stage,
    timer: WaitTimer,
    /// The last look before a sleep is under way. Boxed to keep short waits cheap.
    sleep: Option<Box<Sleep<'a>>>,
    listed: Option<ListedWait<'a>>,
}

/// A wait that the watchdog's snapshots show, until this is dropped.
struct ListedWait<'a>(&'a Runtime, usize);

impl Drop for ListedWait<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        self.0
            .with_worker(|worker| worker.watchdog.end_wait(self.1));
    }
}

impl Waiter<'_> {
    #[inline(always)]
    fn step(&mut self, reason: &impl Fn() -> WaitReason) {
        let idle_rounds = match self.stage {
            Stage::Spinning(idle_rounds) => idle_rounds,
            Stage::GivingWay(times) => return self.give_way(times, reason),
        };
        let (busy, spins) = self.runtime.with_worker(|worker| {
            worker.pml.base.bml.flush();
            worker.pacing.has_worked = true;
            (worker.poll(1) | worker.take_activity(), worker.idle.spins)
        });
        tasks::run(self.runtime);
        self.timer.note_poll(busy);
        self.stage = match busy {
            true => Stage::Spinning(0),
            false if idle_rounds < spins => Stage::Spinning(idle_rounds + 1),
            false => Stage::GivingWay(None),
        };
    }

    /// Yields or sleeps, then polls.
    #[inline(never)]
    fn give_way(&mut self, times: Option<(Duration, Duration)>, reason: &dyn Fn() -> WaitReason) {
        let runtime = self.runtime;
        let (since, before) = times.unwrap_or_else(|| {
            let now = runtime.env.now();
            (now, now)
        });
        let (yields, place) = runtime.with_worker(
            |Worker {
                 watchdog,
                 idle,
                 yields,
                 ..
             }| {
                self.listed
                    .iter()
                    .for_each(|wait| watchdog.note_look(wait.1));
                let may_yield = yields.are_allowed(before)
                    && self.sleep.is_none()
                    && before - since < idle.yielding;
                (
                    may_yield,
                    idle.place.filter(|_| may_yield && yields.is_move_due()),
                )
            },
        );
        if self.listed.is_none() && (!yields || before - since >= LONG) {
            let reason = reason();
            let number = runtime.with_worker(|worker| worker.watchdog.begin_wait(reason, before));
            self.listed = Some(ListedWait(runtime, number));
        }
        if yields {
            place.inspect(|&(rank, ranks)| runtime.env.move_to_processor(rank, ranks));
            self.timer.time(runtime, || runtime.yield_now());
        } else if let Some(mut sleep) = self.sleep.take() {
            self.timer.time(runtime, || sleep.sleep(None));
        } else {
            self.sleep = Sleep::prepare(runtime).map(Box::new);
        }
        let after = runtime.env.now();
        self.stage = Stage::GivingWay(Some((since, after)));
        // A poll after the arming could swallow the event that should end the sleep.
        let busy = self.sleep.is_none()
            && runtime.with_worker(|worker| {
                if yields {
                    worker.yields.note(before, after);
                }
                worker.pml.base.bml.flush();
                worker.poll(YIELD_COST) | worker.take_activity()
            });
        if busy {
            (self.stage, self.timer) = (Stage::Spinning(0), WaitTimer::default());
        }
        // Tasks must have had their own last look before anybody sleeps.
        if self.sleep.is_none() {
            tasks::run(runtime);
        } else if !tasks::run_surely(runtime) {
            self.sleep = None;
            runtime.yield_now();
        }
    }
}
