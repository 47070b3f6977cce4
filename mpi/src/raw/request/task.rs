//! Requests for futures that the progress engine drives, such as non-blocking collectives and
//! `MPI_Comm_idup`.

use std::future::{poll_fn, ready};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use trunkline_framework::{self as framework, on_program_threads, watchdog::WaitReason};

use super::{Operation, Request};
use crate::raw::{Comm, Info, Result, SendBuffer, Status};

/// A future's outcome.
enum Outcome {
    Known(Result<Status>),
    Awaited(Arc<OnceLock<Result<Status>>>),
}

struct Task {
    outcome: Outcome,
    comm: u32,
    subject: WaitReason,
}

impl Task {
    fn outcome(&self) -> Option<&Result<Status>> {
        match &self.outcome {
            Outcome::Known(outcome) => Some(outcome),
            Outcome::Awaited(outcome) => outcome.get(),
        }
    }
}

impl Operation for Task {
    fn is_complete(&self) -> bool {
        self.outcome().is_some()
    }

    fn subject(&self) -> WaitReason {
        self.subject
    }

    fn status(&self) -> Result<Status> {
        let outcome = self.outcome().cloned().unwrap_or(Ok(Status::EMPTY));
        outcome.map_err(|error| error.on(self.comm))
    }
}

impl Request {
    /// Runs `future` up to its first wait, and then polls it in every round of progress. `comm` is
    /// the [`id`](Comm::id) of the communicator on which its errors are raised.
    ///
    /// # Safety
    /// Any thread that calls MPI may poll and drop the future. It must never block, and the memory
    /// that it uses must stay valid until it ends.
    pub unsafe fn spawn(comm: u32, future: impl Future<Output = Result<Status>> + 'static) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::spawn_woken(comm, framework::polled_always(future)) }
    }

    /// Like [`spawn`](Self::spawn), but `future` is polled only once its waker has been woken or a
    /// peer has failed, so it costs nothing while it waits.
    ///
    /// # Safety
    /// As for `spawn`.
    pub unsafe fn spawn_woken(
        comm: u32,
        future: impl Future<Output = Result<Status>> + 'static,
    ) -> Self {
        let future = on_program_threads(Box::pin(future));
        // SAFETY: the caller's promise, and the progress thread never polls it.
        unsafe { Self::spawn_async(WaitReason::ANYTHING, comm, future) }
    }

    /// Like [`spawn_woken`](Self::spawn_woken), with what a wait for it is a wait for. It also
    /// advances while the program computes.
    ///
    /// # Safety
    /// As for `spawn`, and it may run the program's callbacks only inside `on_program_threads`.
    #[inline(always)]
    pub(crate) unsafe fn spawn_async(
        subject: WaitReason,
        comm: u32,
        future: impl Future<Output = Result<Status>> + 'static,
    ) -> Self {
        let mut future = Box::pin(future);
        let outcome = match (future.as_mut()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => Outcome::Known(outcome),
            Poll::Pending => {
                let outcome = Arc::new(OnceLock::new());
                let report = outcome.clone();
                let task = poll_fn(move |context| {
                    (future.as_mut().poll(context)).map(|result| _ = report.set(result))
                });
                // SAFETY: the caller's promise.
                unsafe { framework::spawn_async(Box::pin(task)) };
                framework::flush();
                Outcome::Awaited(outcome)
            }
        };
        Self::new(Task {
            outcome,
            comm,
            subject,
        })
    }
}

impl Comm {
    /// Starts a [`dup`](Self::dup). `deliver` receives the duplicate before the request completes;
    /// it runs inside whichever call makes progress, and must not wait.
    pub fn idup(
        &self,
        info: Option<&Info>,
        deliver: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> Request {
        self.spawn_constructor(self.duplicate(info), deliver)
    }

    /// Starts a [`shrink`](Self::shrink). `deliver` is as for [`idup`](Self::idup).
    pub fn ishrink(&self, deliver: impl FnOnce(Arc<Self>) + Send + 'static) -> Request {
        self.spawn_constructor(self.start_shrink(), deliver)
    }

    /// Starts an [`agree`](Self::agree). `deliver` receives the flag, even if the request then fails,
    /// and is as for [`idup`](Self::idup).
    pub fn iagree(&self, flag: i32, deliver: impl FnOnce(i32) + Send + 'static) -> Request {
        let agreement = self.start_agreement(flag);
        let task = async move {
            let (flag, outcome) = agreement.await;
            on_program_threads(ready(())).await;
            deliver(flag);
            outcome.map(|()| Status::EMPTY)
        };
        // SAFETY: as in `spawn_constructor`.
        unsafe { Request::spawn_async(WaitReason::ANYTHING, self.id(), task) }
    }

    fn spawn_constructor(
        &self,
        constructor: impl Future<Output = Result<Arc<Self>>> + 'static,
        deliver: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> Request {
        let task = async move {
            deliver(constructor.await?);
            Ok(Status::EMPTY)
        };
        // SAFETY: the task owns all that it uses, and waits for the program before any callback.
        unsafe { Request::spawn_async(WaitReason::ANYTHING, self.id(), task) }
    }
}

impl SendBuffer {
    /// Starts a [`flush`](Self::flush).
    pub fn iflush(&self) -> Request {
        // SAFETY: the future owns what it uses, and does not block.
        unsafe { Request::spawn(Comm::NO_ID, self.flushed()) }
    }
}
