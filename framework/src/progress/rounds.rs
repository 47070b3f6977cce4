//! Single rounds of progress, for calls that do not wait: tests, probes, and any that end at once.

use super::sleep::Sleep;
use super::tasks;
use crate::pml::Pml;
use crate::runtime::{Runtime, with_worker};
use crate::worker::{Pause, Worker};
use std::time::Duration;

/// What a return to the program counts for, in idle polls.
pub(super) const ABSENCE_COST: i32 = 1 << 12;
/// How long a polling loop sleeps where a yield would lose the processor for a whole time slice. An
/// event ends the sleep, and one that the program has yet to notice is late by no more than this.
const SHORT_SLEEP: Duration = Duration::from_micros(200);

/// What the round of a test or a probe counts for, so that every sixteenth polls all modules.
const TEST_COST: i32 = 64;

/// One round of progress. Never blocks, but an idle one yields if ranks share processors, and now
/// and then if the program does nothing else, since they may share one without knowing.
#[inline]
pub fn progress() {
    test(Runtime::current(), |_| false);
}

/// Whether the PML is `done`, after a round of [`progress`] if need be.
#[inline(always)]
pub(crate) fn test(runtime: &Runtime, done: impl Fn(&mut Pml) -> bool) -> bool {
    let (is_done, pause) = runtime.with_worker(
        #[inline(always)]
        |worker| {
            if done(&mut worker.pml) {
                return (true, None);
            }
            // A send since the last round may have been to this process, or over a cold module.
            let has_sent = worker.take_activity();
            let is_due = worker.flush_and_count() && worker.overdue_calls().is_some();
            let mut busy = worker.poll(TEST_COST);
            if has_sent || is_due {
                busy |= worker.poll_all(false);
            }
            if busy {
                worker.take_activity();
            }
            let pause = worker.pause_after(1, busy || has_sent, !busy);
            (busy && done(&mut worker.pml), Some(pause))
        },
    );
    if let Some(pause) = pause {
        tasks::run(runtime);
        if pause != Pause::None {
            take_pause(runtime, pause, true);
        }
    }
    is_done
}

/// Up to one round of progress for every few `requests`, while there is work.
///
/// A call that looks at a whole array does this first, so that it completes many requests at once
/// and a loop of such calls takes linear time.
#[inline]
pub fn progress_for(requests: usize) {
    const REQUESTS_PER_ROUND: usize = 16;
    const REQUESTS_PER_IDLE_ROUND: usize = 256;
    let (runtime, mut idle_rounds) = (Runtime::current(), 0);
    for _ in 0..requests / REQUESTS_PER_ROUND {
        let busy = runtime.with_worker(|worker| worker.poll(1));
        tasks::run(runtime);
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
    let runtime = Runtime::current();
    if runtime.with_worker(Worker::flush_and_count) {
        poll_if_overdue(runtime);
    }
}

/// A [`tick`] for a call that has just sent, which lets a burst go on until a round is due.
#[inline(always)]
pub fn tick_in_burst() {
    let runtime = Runtime::current();
    if runtime.with_worker(|worker| worker.pacing.count_call()) {
        poll_if_overdue(runtime);
    }
}

/// The rare part of a [`tick`].
#[cold]
pub(crate) fn poll_if_overdue(runtime: &Runtime) {
    match runtime.with_worker(Worker::overdue_calls) {
        Some(calls) => poll_for_calls(runtime, calls),
        None => tasks::run(runtime),
    }
}

/// A round on behalf of so many `calls`, which were made for work of their own.
fn poll_for_calls(runtime: &Runtime, calls: u32) {
    let pause = runtime.with_worker(|worker| {
        worker.pml.base.bml.flush();
        let busy = worker.poll(ABSENCE_COST) | worker.take_activity();
        worker.pause_after(calls, busy, false)
    });
    tasks::run(runtime);
    take_pause(runtime, pause, false);
}

/// Only a call that was made `to_poll` may sleep.
#[inline(never)]
fn take_pause(runtime: &Runtime, pause: Pause, to_poll: bool) {
    match pause {
        Pause::None => {}
        Pause::Yield => runtime.yield_now(),
        Pause::TimedYield => {
            let before = runtime.env.now();
            runtime.yield_now();
            runtime.with_worker(|worker| worker.yields.note(before, runtime.env.now()));
        }
        Pause::Sleep if to_poll => sleep_briefly(runtime),
        Pause::Sleep => {}
    }
}

#[cold]
fn sleep_briefly(runtime: &Runtime) {
    if let Some(mut sleep) = Sleep::prepare(runtime) {
        tasks::run(runtime);
        sleep.sleep(Some(SHORT_SLEEP));
    }
}

/// Sends what a burst of non-blocking sends holds back. Waits and [`progress`] do it themselves.
#[inline]
pub fn flush() {
    with_worker(|worker| worker.pml.base.bml.flush());
}

/// Says that something changed outside the framework, which keeps or makes waiters awake.
#[inline]
pub fn note_activity() {
    with_worker(Worker::note_event);
}

/// Lets other ranks have the processor, without making progress.
pub fn yield_now() {
    Runtime::current().yield_now();
}
