//! Scopes, which keep pending operations from outliving their buffers.

use std::cell::RefCell;
use std::marker::PhantomData;

use super::Status;
use super::profile::{Profiled, Subject};
use crate::raw::{self, Class, Request, RequestList, Result};

/// Runs `body`, in which operations can be started, and waits for those that it leaves pending.
///
/// If `body` fails, what is pending is cancelled where that is still possible, and then awaited.
/// If it panics and something cannot be cancelled, the job is aborted rather than left to hang.
///
/// A buffer stays borrowed until the scope ends, even if its [`Pending`] is forgotten:
///
/// ```compile_fail,E0499
/// fn overwrite(world: &trunkline::Communicator, mut data: Vec<u8>) -> trunkline::Result<()> {
///     trunkline::scope(|scope| {
///         std::mem::forget(world.start_receive(scope, &mut data, 0, 0)?);
///         data.clear();
///         Ok(())
///     })
/// }
/// ```
///
/// It must outlive the scope:
///
/// ```compile_fail,E0597
/// fn dangle(world: &trunkline::Communicator) -> trunkline::Result<()> {
///     trunkline::scope(|scope| {
///         let data = vec![1u8];
///         world.start_send(scope, &data, 0, 0)?;
///         Ok(())
///     })
/// }
/// ```
///
/// And a [`Pending`] cannot leave it:
///
/// ```compile_fail
/// fn escape(world: &trunkline::Communicator, data: &[u8]) {
///     let pending = trunkline::scope(|scope| world.start_send(scope, data, 0, 0));
/// }
/// ```
#[track_caller]
pub fn scope<'env, T>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T>,
) -> Result<T> {
    let requests = RefCell::default();
    let guard = AbortOnPanic(&requests);
    let scope = Scope {
        requests: &requests,
        lifetimes: PhantomData,
    };
    let value = body(&scope);
    std::mem::forget(guard);
    let Requests {
        slots: mut pending,
        latest,
        ..
    } = requests.take();
    let _call = match latest {
        Some(on) if pending.iter().any(Request::is_active) => {
            Some(Profiled::new(&"MPI_Waitall", || on, 0))
        }
        _ => None,
    };
    if value.is_err() {
        cancel(&mut pending);
    }
    let mut finished = Ok(());
    pending.wait_all(|_, outcome| match outcome {
        Err(error) if finished.is_ok() && error.class() != Class::Pending => finished = Err(error),
        _ => {}
    });
    // A death has ended that wait early if any are left.
    cancel(&mut pending);
    (pending.iter_mut().filter(|it| it.is_active())).for_each(|request| _ = request.wait());
    value.and_then(|value| finished.map(|()| value))
}

#[derive(Default)]
struct Requests {
    slots: Vec<Request>,
    vacant: Vec<usize>,
    /// What the latest operation is on.
    latest: Option<Subject>,
}

fn cancel(requests: &mut [Request]) {
    for request in requests.iter_mut().filter(|request| request.is_active()) {
        // What refuses to be cancelled is awaited instead.
        let _ = request.cancel();
    }
}

/// Ends a request that has reported `error`, and may still be active.
#[cold]
fn withdraw(request: &mut Request, error: raw::Error) -> Result<raw::Status> {
    if !request.is_active() {
        return Err(error);
    }
    request.cancel()?;
    // Its message may have come meanwhile.
    request.wait().and_then(|status| {
        if status.cancelled {
            Err(error)
        } else {
            Ok(status)
        }
    })
}

struct AbortOnPanic<'a>(&'a RefCell<Requests>);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        const PANIC_STATUS: i32 = 101;
        let mut pending = self.0.take().slots;
        cancel(&mut pending);
        if !pending.iter().all(Request::is_complete) {
            raw::abort(
                PANIC_STATUS,
                "a panic left a scope whose operations still use its buffers",
            );
        }
    }
}

/// Where operations are started; see [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    requests: &'scope RefCell<Requests>,
    /// Both are invariant, so that neither can shrink to admit a shorter borrow.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Makes the scope finish `request`, which may therefore use memory borrowed for `'scope`.
    /// `loan` is handed back when it completes.
    pub(super) fn track<T>(
        &self,
        request: Request,
        call: &Profiled,
        loan: T,
    ) -> Pending<'scope, T> {
        let Requests {
            slots,
            vacant,
            latest,
        } = &mut *self.requests.borrow_mut();
        let subject = *latest.insert(call.subject());
        let slot = vacant.pop().unwrap_or(slots.len());
        match slots.get_mut(slot) {
            Some(place) => *place = request,
            None => slots.push(request),
        }
        Pending {
            requests: self.requests,
            slot,
            subject,
            loan,
        }
    }
}

/// An operation under way, which holds a `T` until it completes. If it is dropped, its scope
/// waits for the operation.
pub struct Pending<'scope, T = ()> {
    requests: &'scope RefCell<Requests>,
    slot: usize,
    subject: Subject,
    loan: T,
}

impl<T> Pending<'_, T> {
    /// Waits, and returns what the operation borrowed. A receive from any rank that a death interrupts
    /// is cancelled; [`await_ready`](Self::await_ready) keeps it.
    #[track_caller]
    pub fn wait(self) -> Result<(T, Status)> {
        let _call = Profiled::new(&"MPI_Wait", || self.subject, 0);
        let mut requests = self.requests.borrow_mut();
        requests.vacant.push(self.slot);
        let request = &mut requests.slots[self.slot];
        let status = request.wait().or_else(|error| withdraw(request, error))?;
        Ok((self.loan, Status(status)))
    }

    /// Waits until [`wait`](Self::wait) would return at once, and tells how it would end. After
    /// [`ProcFailedPending`](crate::FtClass::ProcFailedPending) the receive is still posted, and can be
    /// waited for again once the death is [acknowledged](super::Communicator::acknowledge_failures).
    #[track_caller]
    pub fn await_ready(&self) -> Result<()> {
        let _call = Profiled::new(&"MPI_Wait", || self.subject, 0);
        let request = &self.requests.borrow().slots[self.slot];
        loop {
            request.await_completion();
            if let Some(outcome) = request.get_status() {
                return outcome.map(drop);
            }
        }
    }

    /// Makes progress, and tells whether [`wait`](Self::wait) would return at once.
    #[track_caller]
    pub fn is_ready(&self) -> bool {
        let mut call = Profiled::new(&"MPI_Test", || self.subject, 0);
        let is_ready = self.requests.borrow().slots[self.slot]
            .get_status()
            .is_some();
        call.set_found(is_ready);
        is_ready
    }

    /// Asks the operation to end early. The status from [`wait`](Self::wait) tells if it did.
    pub fn cancel(&self) -> Result<()> {
        self.requests.borrow_mut().slots[self.slot].cancel()
    }

    /// Waits until one of `all` is ready and returns its index; `None` if there are none.
    #[track_caller]
    pub fn first_ready(all: &[Self]) -> Option<usize> {
        let subject = all.first()?.subject;
        let _call = Profiled::new(&"MPI_Waitany", || subject, 0);
        let complete = |own: &Self| own.requests.borrow().slots[own.slot].is_complete();
        Some(trunkline_framework::wait_for(|| {
            all.iter().position(complete)
        }))
    }
}
