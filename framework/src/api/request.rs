//! Operations that are under way, and messages that a probe has claimed.

use crate::pml::{Awaited, Fault, Pml, RequestId, Requests, Status, WaitReason};
use crate::progress::{await_pml, poll_if_overdue, test, tick};
use crate::runtime::{Runtime, with_worker};
use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::task::{Context, Poll};
use trunkline_datatype::Buffer;

/// A send, receive or direct copy. As a future it wakes the task that polled it last. Dropping a
/// pending one cancels it and waits for it.
#[derive(Debug)]
#[must_use = "dropping a request cancels it"]
pub struct Request(pub(super) RequestId);

impl Request {
    /// Complete, with an empty status.
    pub const DONE: Self = Self(0);

    /// One that has ended with `fault`.
    #[cold]
    pub fn failed(fault: Fault) -> Self {
        Self(with_worker(|it| {
            it.pml.base.requests.finished(Status::of(fault))
        }))
    }

    /// The status, if it has ended. Makes no progress.
    #[inline]
    pub fn peek(&self) -> Option<Status> {
        if self.0 == 0 {
            return Some(Status::EMPTY);
        }
        with_worker(|worker| worker.pml.base.requests.peek(self.0))
    }

    /// The status, if it has ended; it then becomes [`DONE`](Self::DONE). Makes no progress.
    #[inline]
    pub fn take(&mut self) -> Option<Status> {
        if self.0 == 0 {
            return Some(Status::EMPTY);
        }
        let runtime = Runtime::current();
        (runtime.with_worker(|worker| worker.pml.base.requests.has_ended(self.0)))
            .then(|| collect(runtime, mem::take(&mut self.0)))
    }

    /// Like [`take`](Self::take), but leaves a request that has ended with a fault as it is.
    #[inline(always)]
    pub fn take_success(&mut self) -> Option<Status> {
        if self.0 == 0 {
            return Some(Status::EMPTY);
        }
        let status = with_worker(
            #[inline(always)]
            |worker| worker.pml.base.requests.collect_success(self.0),
        )?;
        self.0 = 0;
        Some(status)
    }

    /// Whether it has ended, after a round of progress if need be.
    #[inline(always)]
    pub fn poll_end(&self) -> bool {
        test(Runtime::current(), |pml| {
            pml.base.requests.is_settled(self.0)
        })
    }

    /// What [`into_raw`](Self::into_raw) would give.
    #[inline(always)]
    pub fn as_raw(&self) -> u32 {
        self.0
    }

    /// Makes progress until it ends.
    #[inline(always)]
    pub fn wait(self) -> Status {
        let id = self.into_raw();
        if id == 0 {
            tick();
            return Status::EMPTY;
        }
        let runtime = Runtime::current();
        let mut status = Status::EMPTY;
        let (has_ended, is_due) = runtime.with_worker(
            #[inline(always)]
            |worker| {
                let has_ended = worker.pml.base.requests.has_ended(id);
                if has_ended {
                    status = worker.pml.base.requests.collect(id);
                }
                (has_ended, has_ended && worker.flush_and_count())
            },
        );
        if is_due {
            poll_if_overdue(runtime);
        }
        if has_ended {
            return status;
        }
        await_end(runtime, id);
        runtime.with_worker(
            #[inline(always)]
            |worker| worker.pml.base.requests.collect_if_ended(id),
        )
    }

    /// Makes progress until it ends, and leaves it as it is.
    #[inline]
    pub fn await_end(&self) {
        if self.peek().is_none() {
            await_end(Runtime::current(), self.0);
        }
    }

    /// The reason of a wait for it.
    pub fn wait_reason(&self) -> WaitReason {
        WaitReason(Awaited::Request(self.0))
    }

    /// Withdraws it if its data is not moving yet. Its status says whether that worked.
    pub fn cancel(&mut self) {
        // A send to this process is withdrawn by frames to itself, and programs expect that at once.
        const ROUNDS: usize = 8;
        with_worker(|worker| {
            worker.pml.cancel(self.0);
            for _ in 0..ROUNDS {
                if !worker.pml.base.requests.has_ended(self.0) {
                    worker.poll_all(true);
                }
            }
        });
    }

    /// Lets it end by itself.
    pub fn detach(self) {
        match self.into_raw() {
            0 => {}
            id => with_worker(|worker| worker.pml.base.requests.detach(id)),
        }
    }

    /// A number below 2^24; 0 for [`DONE`](Self::DONE).
    #[inline]
    pub fn into_raw(self) -> u32 {
        ManuallyDrop::new(self).0
    }

    /// The inverse of [`into_raw`](Self::into_raw).
    ///
    /// # Safety
    /// `raw` must come from `into_raw`, and have no other owner.
    #[inline]
    pub unsafe fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    #[cold]
    fn abandon(&mut self) {
        // A request that has ended may be dropped under a lock, where no task may run.
        if self.take().is_none() {
            self.cancel();
            mem::replace(self, Self::DONE).wait();
        }
    }
}

#[inline(always)]
fn collect(runtime: &Runtime, id: RequestId) -> Status {
    runtime.with_worker(
        #[inline(always)]
        |worker| worker.pml.base.requests.collect(id),
    )
}

#[inline(never)]
fn await_end(runtime: &Runtime, id: RequestId) {
    let is_settled = |pml: &mut Pml| pml.base.requests.is_settled(id);
    await_pml(runtime, Awaited::Request(id), is_settled);
}

/// Looks at many requests under one lock. `body` must make no other call of this crate.
#[inline(always)]
pub fn with_requests<R>(body: impl FnOnce(Endings<'_>) -> R) -> R {
    with_worker(|worker| body(Endings(&worker.pml.base.requests)))
}

/// Which requests have ended.
pub struct Endings<'a>(&'a Requests);

impl Endings<'_> {
    /// Whether the request with this [raw](Request::into_raw) number has.
    #[inline(always)]
    pub fn include(&self, raw: u32) -> bool {
        self.0.is_settled(raw)
    }

    /// Changes whenever a pending request ends.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.0.endings()
    }
}

impl Future for Request {
    type Output = Status;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Status> {
        if self.0 == 0 {
            return Poll::Ready(Status::EMPTY);
        }
        let (runtime, waker) = (Runtime::current(), context.waker());
        match runtime.with_worker(|it| it.pml.base.requests.has_ended_or_wake(self.0, waker)) {
            true => Poll::Ready(collect(runtime, mem::take(&mut self.0))),
            false => Poll::Pending,
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if self.0 != 0 {
            self.abandon();
        }
    }
}

/// A message that only its holder can receive.
#[derive(Debug)]
pub struct Message(pub(super) u32);

impl Message {
    /// Stands in where a probe found its sender failed instead of a message.
    pub(super) const NONE: Self = Self((1 << 24) - 1);

    /// Starts to receive it.
    ///
    /// # Safety
    /// `data` must stay writable until the request ends.
    pub unsafe fn irecv(self, data: &Buffer) -> Request {
        if self.0 == Self::NONE.0 {
            return Request::DONE;
        }
        // SAFETY: the caller vouches for the buffer, and `self` owns the message.
        Request(with_worker(|worker| unsafe {
            worker.pml.receive_claimed(self.0, data)
        }))
    }

    /// A number that stands for the message.
    pub fn into_raw(self) -> u32 {
        self.0
    }

    /// The inverse of [`into_raw`](Self::into_raw).
    ///
    /// # Safety
    /// `raw` must come from `into_raw`, and have no other owner.
    pub unsafe fn from_raw(raw: u32) -> Self {
        Self(raw)
    }
}
