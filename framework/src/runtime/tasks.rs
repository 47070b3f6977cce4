//! The futures that run in the background of every wait, such as non-blocking collectives.
//!
//! A task is polled only after it has been woken, so idle tasks cost nothing. One that wakes itself
//! is polled in the next round, and does not keep the process from sleeping.

use crate::lock::{Guarded, this_thread};
use slab::Slab;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

struct Task(Pin<Box<dyn Future<Output = ()>>>);

// SAFETY: `Tasks::add` makes its caller promise that the future may change threads.
unsafe impl Send for Task {}

struct Entry {
    /// `None` while it is being polled.
    task: Option<Task>,
    queued: bool,
}

#[derive(Default)]
struct Schedule {
    entries: Slab<Entry>,
    woken: VecDeque<usize>,
    next_round: VecDeque<usize>,
    /// The task that is being polled, and by which thread.
    polling: Option<(usize, usize)>,
}

#[derive(Default)]
pub(crate) struct Tasks {
    /// No other lock is taken while this one is held, so wakers work under any.
    schedule: Guarded<Schedule>,
    /// Held by the thread that polls tasks.
    runner: Guarded<()>,
    /// Only a hint whether to look; the locks order the tasks' memory.
    are_due: AtomicBool,
}

impl Tasks {
    /// Adds a task, to be polled in the next round.
    ///
    /// # Safety
    /// Any thread may poll it, one at a time.
    pub unsafe fn add(&self, task: Pin<Box<dyn Future<Output = ()>>>) {
        let entry = Entry {
            task: Some(Task(task)),
            queued: false,
        };
        self.schedule.with(|schedule| {
            let key = schedule.entries.insert(entry);
            self.queue(schedule, key);
        });
    }

    /// Queues a task. Returns whether that is news to a thread that is falling asleep.
    pub fn wake(&self, key: usize) -> bool {
        self.schedule.with(|schedule| self.queue(schedule, key))
    }

    pub fn wake_all(&self) {
        self.schedule.with(|schedule| {
            let keys: Vec<_> = schedule.entries.iter().map(|(key, _)| key).collect();
            keys.into_iter()
                .for_each(|key| _ = self.queue(schedule, key));
        });
    }

    /// Drops every task.
    pub fn clear(&self) {
        drop(self.schedule.with(std::mem::take));
    }

    #[inline]
    fn queue(&self, schedule: &mut Schedule, key: usize) -> bool {
        // A waker that has outlived its task does nothing, or costs the key's next task a poll.
        let Some(entry) = schedule.entries.get_mut(key) else {
            return false;
        };
        let by_itself = schedule.polling == Some((key, this_thread()));
        if !std::mem::replace(&mut entry.queued, true) {
            match by_itself {
                true => schedule.next_round.push_back(key),
                false => schedule.woken.push_back(key),
            }
            self.are_due.store(true, Relaxed);
        }
        !by_itself
    }

    /// Whether some task wants to be polled.
    #[inline(always)]
    pub fn are_due(&self) -> bool {
        self.are_due.load(Relaxed)
    }

    /// Polls the tasks that want it, each with the `waker` of its key. Returns whether that may end
    /// a wait, or `None` if another thread is polling them.
    #[inline]
    pub fn run(&self, waker: impl Fn(usize) -> Waker) -> Option<bool> {
        self.runner.try_with(|()| {
            // Tasks that those wake run in the same round, but not without end.
            let (mut polls_left, mut next) = self.schedule.with(|schedule| {
                while let Some(key) = schedule.next_round.pop_front() {
                    schedule.woken.push_back(key);
                }
                (2 * schedule.entries.len(), self.begin_poll(schedule, true))
            });
            let mut is_news = false;
            while let Some((key, mut task)) = next {
                let poll = task.0.as_mut().poll(&mut Context::from_waker(&waker(key)));
                polls_left -= 1;
                is_news |= poll.is_ready();
                let unfinished = poll.is_pending().then_some(task);
                next = self.schedule.with(|schedule| {
                    schedule.polling = None;
                    match unfinished {
                        Some(task) => schedule.entries[key].task = Some(task),
                        None => _ = schedule.entries.remove(key),
                    }
                    is_news |= polls_left == 0 && !schedule.woken.is_empty();
                    self.begin_poll(schedule, polls_left > 0)
                });
            }
            is_news
        })
    }

    /// The next task of the round, if there is one and `may_go_on`.
    #[inline]
    fn begin_poll(&self, schedule: &mut Schedule, may_go_on: bool) -> Option<(usize, Task)> {
        while may_go_on && let Some(key) = schedule.woken.pop_front() {
            if let Some(entry) = schedule.entries.get_mut(key).filter(|entry| entry.queued) {
                entry.queued = false;
                schedule.polling = Some((key, this_thread()));
                return entry.task.take().map(|task| (key, task));
            }
        }
        let is_idle = schedule.woken.is_empty() && schedule.next_round.is_empty();
        self.are_due.store(!is_idle, Relaxed);
        None
    }
}
