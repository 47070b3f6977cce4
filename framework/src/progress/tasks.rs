//! Futures that run in the background of every wait: non-blocking collectives and the like.
//!
//! A task is polled only after its waker has been woken, so idle tasks cost nothing. One that wakes
//! itself is polled in the next round, and does not keep the process from sleeping.

use super::{note_activity, sleep};
use crate::Guarded;
use crate::lock::this_thread;
use slab::Slab;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

struct Task(Pin<Box<dyn Future<Output = ()>>>);

// SAFETY: `spawn_woken` makes its caller promise that the future may change threads.
unsafe impl Send for Task {}

struct Entry {
    /// `None` while it is being polled.
    task: Option<Task>,
    queued: bool,
}

/// No other lock is taken while this one is held, so wakers work under any.
static SCHEDULE: Guarded<Schedule> = Guarded::new(Schedule {
    entries: Slab::new(),
    woken: VecDeque::new(),
    next_round: VecDeque::new(),
    polling: None,
});
/// Held by the thread that polls tasks.
static RUNNER: Guarded<()> = Guarded::new(());
/// Only a hint whether to look; the locks order the tasks' memory.
static DUE: AtomicBool = AtomicBool::new(false);

struct Schedule {
    entries: Slab<Entry>,
    woken: VecDeque<usize>,
    next_round: VecDeque<usize>,
    /// The task that is being polled, and by which thread.
    polling: Option<(usize, usize)>,
}

impl Schedule {
    /// Queues a task. Returns whether that is news to a thread that is falling asleep.
    fn wake(&mut self, key: usize) -> bool {
        // A waker that has outlived its task does nothing, or costs the key's next task a poll.
        let Some(entry) = self.entries.get_mut(key) else {
            return false;
        };
        let by_itself = self.polling == Some((key, this_thread()));
        if !std::mem::replace(&mut entry.queued, true) {
            match by_itself {
                true => self.next_round.push_back(key),
                false => self.woken.push_back(key),
            }
            DUE.store(true, Relaxed);
        }
        !by_itself
    }

    /// The next task of the round, if there is one and `may_go_on`.
    fn begin_poll(&mut self, may_go_on: bool) -> Option<(usize, Task)> {
        while may_go_on && let Some(key) = self.woken.pop_front() {
            if let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.queued) {
                entry.queued = false;
                self.polling = Some((key, this_thread()));
                return entry.task.take().map(|task| (key, task));
            }
        }
        DUE.store(
            !(self.woken.is_empty() && self.next_round.is_empty()),
            Relaxed,
        );
        None
    }

    fn end_poll(&mut self, key: usize, unfinished: Option<Task>) {
        self.polling = None;
        match unfinished {
            Some(task) => self.entries[key].task = Some(task),
            None => _ = self.entries.remove(key),
        }
    }
}

/// A waker is its task's key, so that cloning and dropping one are free.
static WAKER: RawWakerVTable = RawWakerVTable::new(raw_waker, wake, wake, drop);

fn raw_waker(key: *const ()) -> RawWaker {
    RawWaker::new(key, &WAKER)
}

fn wake(key: *const ()) {
    if SCHEDULE.with(|schedule| schedule.wake(key.addr())) {
        sleep::rouse_if_drowsy();
    }
}

/// Polls `task` in the next round of progress, and then whenever its waker has been woken or a peer
/// has failed. [`Request`](crate::Request)s wake it when they end.
///
/// # Safety
/// Any thread may poll it, one at a time. It must not block or wait.
pub unsafe fn spawn_woken(task: impl Future<Output = ()> + 'static) {
    let entry = Entry {
        task: Some(Task(Box::pin(task))),
        queued: false,
    };
    SCHEDULE.with(|schedule| {
        let key = schedule.entries.insert(entry);
        schedule.wake(key)
    });
    note_activity();
}

/// Polls `task` in every round of progress until it ends, so it need not use its waker.
///
/// # Safety
/// As for [`spawn_woken`].
pub unsafe fn spawn(task: impl Future<Output = ()> + 'static) {
    // SAFETY: the caller's promise.
    unsafe { spawn_woken(polled_always(task)) }
}

/// Makes a future that ignores its waker fit for [`spawn_woken`].
pub async fn polled_always<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|context| {
        context.waker().wake_by_ref();
        future.as_mut().poll(context)
    })
    .await
}

/// Wakes every task, so that each can see whether it depends on a peer that has failed.
#[cold]
pub(super) fn wake_all() {
    SCHEDULE.with(|schedule| {
        let keys: Vec<_> = schedule.entries.iter().map(|(key, _)| key).collect();
        keys.into_iter().for_each(|key| _ = schedule.wake(key));
    });
    sleep::rouse_if_drowsy();
}

/// Whether some task wants to be polled.
#[inline(always)]
pub(super) fn are_due() -> bool {
    DUE.load(Relaxed)
}

/// Polls the tasks that want it, unless somebody else is doing so.
#[inline(always)]
pub(super) fn run() {
    if are_due() {
        run_surely();
    }
}

/// Like [`run`], without trusting the hint. Returns false if somebody else is polling tasks.
#[inline(never)]
pub(super) fn run_surely() -> bool {
    RUNNER.try_with(|()| run_round()).is_some()
}

fn run_round() {
    // Tasks that those wake run in the same round, but not without end.
    let (mut polls_left, mut next) = SCHEDULE.with(|schedule| {
        while let Some(key) = schedule.next_round.pop_front() {
            schedule.woken.push_back(key);
        }
        (2 * schedule.entries.len(), schedule.begin_poll(true))
    });
    let mut is_news = false;
    while let Some((key, mut task)) = next {
        // SAFETY: the table's functions use the pointer only as a number, from any thread.
        let waker = unsafe { Waker::from_raw(raw_waker(ptr::without_provenance(key))) };
        let poll = task.0.as_mut().poll(&mut Context::from_waker(&waker));
        polls_left -= 1;
        is_news |= poll.is_ready();
        let unfinished = poll.is_pending().then_some(task);
        next = SCHEDULE.with(|schedule| {
            schedule.end_poll(key, unfinished);
            is_news |= polls_left == 0 && !schedule.woken.is_empty();
            schedule.begin_poll(polls_left > 0)
        });
    }
    if is_news {
        note_activity();
    }
}
