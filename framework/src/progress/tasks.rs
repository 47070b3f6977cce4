//! Starts background tasks in the current runtime, and polls them with wakers that lead back there.

use crate::lock::is_progress_thread;
use crate::runtime::Runtime;
use crate::worker::Worker;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::ptr;
use std::task::{Poll, RawWaker, RawWakerVTable, Waker};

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
    // SAFETY: the caller's promise, and the progress thread never polls it.
    unsafe { spawn_async(Box::pin(on_program_threads(Box::pin(task)))) }
}

/// Like [`spawn_woken`], but the task also advances while the program computes.
///
/// # Safety
/// As for `spawn_woken`. The progress thread may poll and drop it, so it may run the program's
/// callbacks only inside [`on_program_threads`].
pub unsafe fn spawn_async(task: Pin<Box<dyn Future<Output = ()>>>) {
    let runtime = Runtime::current();
    // SAFETY: the caller's promise.
    unsafe { runtime.tasks.add(task) };
    runtime.with_worker(Worker::note_event);
}

/// Keeps the progress thread from polling `future`. A task that awaits this goes on in the
/// program's next call.
#[inline]
pub fn on_program_threads<F: Future + Unpin>(mut future: F) -> impl Future<Output = F::Output> {
    poll_fn(move |context| {
        if is_progress_thread() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Pin::new(&mut future).poll(context)
    })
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
