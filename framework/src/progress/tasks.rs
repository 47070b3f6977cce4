//! Futures that run in the background of every wait: non-blocking collectives and the like.

use super::note_activity;
use crate::Guarded;
use crossbeam_queue::SegQueue;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

struct Task(Pin<Box<dyn Future<Output = ()>>>);

// SAFETY: `spawn` makes its caller promise that the future may change threads.
unsafe impl Send for Task {}

/// New tasks wait here, so that a running one can spawn another.
static SPAWNED: SegQueue<Task> = SegQueue::new();
static RUNNING: Guarded<Vec<Task>> = Guarded::new(Vec::new());
/// Only a hint whether to look; the queue and the lock order the tasks' memory.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Polls `task` in every round of progress until it ends. Wakers are not used.
///
/// # Safety
/// Any thread may poll it, one at a time. It must not block or wait.
pub unsafe fn spawn(task: impl Future<Output = ()> + 'static) {
    COUNT.fetch_add(1, Relaxed);
    SPAWNED.push(Task(Box::pin(task)));
    note_activity();
}

#[inline(always)]
pub(super) fn any() -> bool {
    COUNT.load(Relaxed) > 0
}

/// Polls every task once. Returns false if somebody else is doing so.
#[inline(always)]
pub(super) fn run() -> bool {
    !any() || run_all()
}

#[inline(never)]
fn run_all() -> bool {
    let poll_each = |running: &mut Vec<Task>| {
        running.extend(std::iter::from_fn(|| SPAWNED.pop()));
        let before = running.len();
        let mut context = Context::from_waker(Waker::noop());
        running.retain_mut(|task| task.0.as_mut().poll(&mut context).is_pending());
        if running.len() < before {
            COUNT.fetch_sub(before - running.len(), Relaxed);
            note_activity();
        }
    };
    RUNNING.try_with(poll_each).is_some()
}
