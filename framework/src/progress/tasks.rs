//! Starts background tasks in the current runtime, and polls them with wakers that lead back there.

use crate::runtime::Runtime;
use crate::worker::Worker;
use std::future::poll_fn;
use std::pin::pin;
use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

/// A waker is its task's key, so that cloning and dropping one are free.
static WAKER: RawWakerVTable = RawWakerVTable::new(raw_waker, wake, wake, drop);

fn raw_waker(key: *const ()) -> RawWaker {
    RawWaker::new(key, &WAKER)
}

fn wake(key: *const ()) {
    let runtime = Runtime::current();
    if runtime.tasks.wake(key.addr()) {
        runtime.end_sleep_if_imminent();
    }
}

/// Polls `task` in the next round of progress, and then whenever its waker has been woken or a peer
/// has failed. [`Request`](crate::Request)s wake it when they end.
///
/// # Safety
/// Any thread may poll it, one at a time. It must not block or wait.
pub unsafe fn spawn_woken(task: impl Future<Output = ()> + 'static) {
    let runtime = Runtime::current();
    // SAFETY: the caller's promise.
    unsafe { runtime.tasks.add(Box::pin(task)) };
    runtime.with_worker(Worker::note_event);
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

/// Polls the tasks that want it, unless somebody else is doing so.
#[inline(always)]
pub(super) fn run(runtime: &Runtime) {
    if runtime.tasks.are_due() {
        run_surely(runtime);
    }
}

/// Like [`run`], without trusting the hint. Returns false if somebody else is polling tasks.
#[inline(never)]
pub(super) fn run_surely(runtime: &Runtime) -> bool {
    // SAFETY: the table's functions use the pointer only as a number, from any thread.
    let waker = |key| unsafe { Waker::from_raw(raw_waker(ptr::without_provenance(key))) };
    let is_news = runtime.tasks.run(waker);
    if is_news == Some(true) {
        runtime.with_worker(Worker::note_event);
    }
    is_news.is_some()
}
