//! Requests, which stand for operations that complete later.
//!
//! A plain send or receive is the framework's request and needs no allocation. Every other kind of
//! request implements [`Operation`].

mod generalized;
mod list;
mod persistent;
mod task;

use std::any::Any;
use std::mem;

use trunkline_framework::watchdog::WaitReason;
use trunkline_framework::{self as framework, Fault, may_have_faults, progress, tick, wait_as};

pub use generalized::{Callbacks, Completer};
pub use list::{RequestList, Selected};

use super::error::fail;
use super::{Comm, Error, Result, Status};

/// What can be told of a request without any lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Glance {
    /// It is the null request.
    Null,
    /// It is a send or a receive with this number; see [`Request::into_plain`].
    Plain(u32),
    /// It is anything else.
    Other,
}

/// Whatever a request stands for, other than a plain send or receive. No method makes progress.
pub trait Operation: Any + Send {
    /// Whether it has ended. Asked only while it is active.
    fn is_complete(&self) -> bool;

    /// The outcome, once it is complete.
    fn status(&self) -> Result<Status>;

    /// The outcome, for the last time. A persistent operation becomes inactive.
    fn finish(&mut self) -> Result<Status> {
        self.status()
    }

    /// What the report of a stuck job says that a wait for it is for.
    fn subject(&self) -> WaitReason {
        WaitReason::ANYTHING
    }

    /// Whether it outlives its completion.
    fn is_persistent(&self) -> bool {
        false
    }

    /// Whether it was started and not yet finished.
    fn is_active(&self) -> bool {
        true
    }

    /// Starts an inactive persistent operation.
    fn start(&mut self) -> Result<()> {
        fail!(Request, "only a persistent request can be started")
    }

    /// Asks it to end early, which it is free to ignore.
    fn cancel(&mut self) -> Result<()> {
        Ok(())
    }

    /// Lets it run to its end unobserved.
    fn detach(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// An operation in progress, a persistent one, or the null request, which is the default.
///
/// Completing a request that is not persistent makes it null. Dropping a pending send or receive
/// cancels it and waits; [`free`](Self::free) lets it go on.
#[derive(Default)]
pub struct Request(State);

#[derive(Default)]
enum State {
    #[default]
    Null,
    /// A send or receive, and the id of its communicator.
    Plain(framework::Request, u32),
    FromNobody,
    Other(Box<dyn Operation>),
}

/// The outcome of a call that had nothing to do, which a program may loop on all the same.
#[inline(never)]
pub(super) fn ticked(status: Status) -> Result<Status> {
    tick();
    Ok(status)
}

impl Request {
    /// The null request.
    pub const NULL: Self = Self(State::Null);
    /// A request that has completed, with nothing to report.
    pub const DONE: Self = Self::plain(framework::Request::DONE, Comm::NO_ID);
    /// A completed receive from [`PROC_NULL`](super::PROC_NULL).
    pub const FROM_NOBODY: Self = Self(State::FromNobody);

    /// A request for an operation.
    pub fn new(operation: impl Operation) -> Self {
        Self(State::Other(Box::new(operation)))
    }

    /// A send or receive on the communicator with the [`id`](Comm::id) `comm`.
    #[inline(always)]
    pub(crate) const fn plain(request: framework::Request, comm: u32) -> Self {
        Self(State::Plain(request, comm))
    }

    /// A plain send or receive as two numbers, so that a binding's handle needs no storage: one
    /// below 2<sup>24</sup>, and its communicator's [`id`](Comm::id). Others are given back.
    #[inline(always)]
    pub fn into_plain(self) -> Result<(u32, u32), Self> {
        match self.0 {
            State::Plain(request, comm) => Ok((request.into_raw(), comm)),
            other => Err(Self(other)),
        }
    }

    /// Undoes [`into_plain`](Self::into_plain). `comm` only finds the error handler, and may be
    /// [`Comm::NO_ID`].
    ///
    /// # Safety
    /// `number` must come from `into_plain`, and be used once.
    #[inline(always)]
    pub unsafe fn from_plain(number: u32, comm: u32) -> Self {
        // SAFETY: the caller's promise.
        Self::plain(unsafe { framework::Request::from_raw(number) }, comm)
    }

    /// The operation, if it is a `T`.
    pub fn operation<T: Operation>(&self) -> Option<&T> {
        match &self.0 {
            State::Other(operation) => (&**operation as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    /// Whether this is the null request.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self.0, State::Null)
    }

    /// Whether this is [`FROM_NOBODY`](Self::FROM_NOBODY).
    #[inline]
    pub fn is_from_nobody(&self) -> bool {
        matches!(self.0, State::FromNobody)
    }

    /// Whether there is something to complete.
    #[inline]
    pub fn is_active(&self) -> bool {
        match &self.0 {
            State::Null => false,
            State::Other(operation) => operation.is_active(),
            _ => true,
        }
    }

    /// Whether a wait would return at once. Makes no progress.
    #[inline]
    pub fn is_complete(&self) -> bool {
        match &self.0 {
            State::Plain(request, _) => request.peek().is_some(),
            State::Other(operation) => !operation.is_active() || operation.is_complete(),
            _ => true,
        }
    }

    /// Waits for completion. After an error that [leaves it pending](Error::leaves_pending), it is
    /// still active.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<Status> {
        match mem::take(&mut self.0) {
            State::Plain(request, comm) => {
                let status = request.wait();
                if status.fault.is_none() {
                    return Status::check(status);
                }
                let (error, pending) = Self::after_failure(status, comm);
                // The state is null, and dropping it would keep the request out of registers.
                mem::forget(mem::replace(self, pending));
                Err(error)
            }
            State::Null => ticked(Status::EMPTY),
            State::FromNobody => ticked(Status::FROM_NOBODY),
            State::Other(operation) => self.wait_for_operation(operation),
        }
    }

    /// Completes a send or a receive that has succeeded already. Makes no progress.
    #[inline(always)]
    fn take_success(&mut self) -> Option<Status> {
        let State::Plain(request, _) = &mut self.0 else {
            return None;
        };
        let status = request.take_success()?;
        // Nothing is left to drop.
        mem::forget(mem::take(self));
        Some(Status::ignoring_fault(status))
    }

    /// The error of a wait that has failed, and what is left of its request.
    #[cold]
    #[inline(never)]
    fn after_failure(mut status: framework::Status, comm: u32) -> (Error, Self) {
        let mut left = Self::NULL;
        if status.fault == Some(Fault::PENDING) {
            // SAFETY: a wait that ends in this way gives the number back, in place of a length.
            left = unsafe { Self::from_plain(mem::take(&mut status.bytes) as u32, comm) };
        }
        let error = Status::check(status).expect_err("it has a fault");
        (error.on(comm), left)
    }

    /// Whether it has met a death or a revocation. Makes no progress.
    fn is_interrupted(&self) -> bool {
        self.is_complete()
            && self
                .outcome()
                .is_err_and(|error| error.ft_class().is_some())
    }

    /// Waits for completion, and leaves the request as it is.
    #[inline]
    pub fn await_completion(&self) {
        match &self.0 {
            State::Plain(request, _) => request.await_end(),
            _ => wait_as(|| self.subject(), || self.is_complete().then_some(())),
        }
    }

    /// What the report of a stuck job says that a wait for it is for.
    pub fn subject(&self) -> WaitReason {
        match &self.0 {
            State::Plain(request, _) => request.wait_reason(),
            State::Other(operation) => operation.subject(),
            State::Null | State::FromNobody => WaitReason::ANYTHING,
        }
    }

    fn wait_for_operation(&mut self, mut operation: Box<dyn Operation>) -> Result<Status> {
        let mut outcome = Ok(Status::EMPTY);
        if operation.is_active() {
            wait_as(
                || operation.subject(),
                || operation.is_complete().then_some(()),
            );
            outcome = operation.finish();
        } else {
            tick();
        }
        if operation.is_persistent() {
            self.0 = State::Other(operation);
        }
        outcome
    }

    /// Completes the request if that takes no waiting.
    #[inline]
    pub fn test(&mut self) -> Option<Result<Status>> {
        match self.poll() {
            true if may_have_faults() => self.collect_unless_resumed(),
            is_complete => is_complete.then(|| self.wait()),
        }
    }

    /// A wait for a pending receive would block if another thread had just acknowledged the death.
    #[cold]
    #[inline(never)]
    fn collect_unless_resumed(&mut self) -> Option<Result<Status>> {
        if let State::Plain(request, _) = &self.0
            && request.peek()?.fault == Some(Fault::PENDING)
        {
            return Some(Err(Error::from(Fault::PENDING).on(self.comm())));
        }
        Some(self.wait())
    }

    fn comm(&self) -> u32 {
        match self.0 {
            State::Plain(_, comm) => comm,
            _ => Comm::NO_ID,
        }
    }

    /// Like [`test`](Self::test), but leaves the request as it is.
    pub fn get_status(&self) -> Option<Result<Status>> {
        self.poll().then(|| {
            tick();
            self.outcome()
        })
    }

    /// Whether it is complete, after a round of progress if need be.
    #[inline(always)]
    pub fn poll(&self) -> bool {
        match &self.0 {
            State::Plain(request, _) => request.poll_end(),
            _ => {
                self.is_complete() || {
                    progress();
                    self.is_complete()
                }
            }
        }
    }

    #[inline(always)]
    fn state(&self) -> Glance {
        match &self.0 {
            State::Null => Glance::Null,
            State::Plain(request, _) => Glance::Plain(request.as_raw()),
            _ => Glance::Other,
        }
    }

    /// The outcome of a complete request.
    fn outcome(&self) -> Result<Status> {
        match &self.0 {
            State::Plain(request, comm) => {
                // A receive that was only interrupted may have met its message since.
                let interrupted = || Err(Fault::PENDING.into());
                let outcome = request.peek().map_or_else(interrupted, Status::check);
                outcome.map_err(|error| error.on(*comm))
            }
            State::FromNobody => Ok(Status::FROM_NOBODY),
            State::Other(operation) if operation.is_active() => operation.status(),
            _ => Ok(Status::EMPTY),
        }
    }

    /// Starts an inactive persistent request.
    pub fn start(&mut self) -> Result<()> {
        match &mut self.0 {
            State::Other(operation) if !operation.is_active() => operation.start(),
            State::Other(operation) if operation.is_persistent() => {
                fail!(
                    Request,
                    "the request is still active; complete it before starting it again"
                )
            }
            _ => fail!(Request, "only a persistent request can be started"),
        }
    }

    /// Asks the operation to end early. It must still be completed; its status tells the result.
    pub fn cancel(&mut self) -> Result<()> {
        match &mut self.0 {
            State::Null => fail!(Request, "the null request cannot be cancelled"),
            State::Plain(request, _) => request.cancel(),
            State::FromNobody => {}
            State::Other(operation) => operation.cancel()?,
        }
        Ok(())
    }

    /// Gives the request up; its operation goes on.
    pub fn free(self) -> Result<()> {
        match self.0 {
            State::Null => fail!(Request, "the null request cannot be freed"),
            State::Plain(request, _) => {
                request.detach();
                // No wait will follow to push out a send that a burst holds back.
                tick();
            }
            State::FromNobody => {}
            State::Other(operation) => operation.detach()?,
        }
        Ok(())
    }
}
