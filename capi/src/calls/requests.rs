//! Starting, completing and freeing requests.

use std::mem;

use trunkline::raw::{self, Class, Error, Glance, RequestList, Result, Selected};
use trunkline::raw::{is_threaded, progress, survives_deaths};

use crate::abi::Word;
use crate::abi::constants::F_ERROR;
use crate::argument::{Arg, Array, Slot};
use crate::codes;
use crate::kinds::{Flag, Index, Null, Request, Size, Status, Statuses};

#[inline(always)]
pub fn wait(request: Slot<Request>, status: Status) -> Result<()> {
    Request::await_unlocked(request.current()?.word);
    complete(request, status)
}

#[inline(always)]
fn complete(request: Slot<Request>, status: Status) -> Result<()> {
    status.report(Request::with(&request, |it| status.expecting(it).wait())?)
}

#[inline(always)]
pub fn test(request: Slot<Request>, flag: Slot<Flag>, status: Status) -> Result<()> {
    flag.set(false)?;
    let handle = request.current()?;
    Request::check(handle)?;
    if !Request::poll(handle.word) {
        return Ok(());
    }
    if survives_deaths() {
        return test_unless_pending(request, flag, status);
    }
    flag.set(true)?;
    complete(request, status)
}

#[cold]
#[inline(never)]
fn test_unless_pending(request: Slot<Request>, flag: Slot<Flag>, status: Status) -> Result<()> {
    let outcome = Request::with(&request, |it| status.expecting(it).test())?;
    flag.set(outcome.as_ref().is_some_and(has_ended))?;
    outcome.map_or(Ok(()), |outcome| status.report(outcome))
}

#[inline(always)]
fn has_ended(outcome: &Result<raw::Status>) -> bool {
    !outcome.as_ref().is_err_and(Error::leaves_pending)
}

pub fn get_status(request: Arg, status: Status) -> Result<bool> {
    Request::check(request)?;
    if !Request::share(request.word, |request| request.is_complete()) {
        progress();
    }
    let outcome = Request::share(request.word, |request| {
        (request.is_complete()).then(|| status.expecting(request).get_status())?
    });
    Ok(outcome
        .map(|outcome| status.report(outcome))
        .transpose()?
        .is_some())
}

pub fn free(request: Slot<Request>) -> Result<()> {
    Request::with(&request, |request| mem::take(request).free())?
}

pub fn cancel(request: Slot<Request>) -> Result<()> {
    let handle = request.current()?;
    Request::check(handle)?;
    Request::share(handle.word, raw::Request::cancel)
}

pub fn start(request: Slot<Request>) -> Result<()> {
    Request::with(&request, raw::Request::start)?
}

/// A program's array of handles, all of which were checked.
struct Handles(Array<Request>, usize);

impl Handles {
    #[inline(always)]
    fn new(count: usize, handles: Array<Request>) -> Result<Self> {
        // A pass without branches is vectorised, and most lists need no other.
        let is_other = |handle| Request::glance(handle) == Glance::Other;
        if (handles.elements(count)?).fold(false, |any, handle| any | is_other(handle)) {
            handles.elements(count)?.try_for_each(Request::check)?;
        }
        Ok(Self(handles, count))
    }

    #[inline(always)]
    fn word(&self, index: usize) -> Word {
        self.element(index).word
    }

    #[inline(always)]
    fn element(&self, index: usize) -> Arg {
        assert!(index < self.1);
        // SAFETY: `new` has checked the address of an array of that length.
        unsafe { self.0.element(index) }
    }
}

impl RequestList for Handles {
    #[inline(always)]
    fn count(&self) -> usize {
        self.1
    }

    #[inline(always)]
    fn with<R>(&mut self, index: usize, body: impl FnOnce(&mut raw::Request) -> R) -> R {
        let (result, used_up) = Request::lend(self.word(index), body);
        if used_up {
            // This fails only for a null pointer, which `new` refused.
            let _ = self.0.slot(index).set(Null);
        }
        result
    }

    #[inline(always)]
    fn glance(&self, index: usize) -> Glance {
        Request::glance(self.element(index))
    }
}

/// Fills an array of statuses in order, and remembers the first failure.
struct Outcomes {
    statuses: Statuses,
    filled: usize,
    failure: Option<Error>,
}

impl Outcomes {
    #[inline(always)]
    fn new(statuses: Statuses) -> Self {
        Self {
            statuses,
            filled: 0,
            failure: None,
        }
    }

    #[inline(always)]
    fn push(&mut self, outcome: Result<raw::Status>) {
        let status = self.statuses.at(self.filled);
        self.filled += 1;
        match status.report(outcome) {
            Ok(()) => status.set_field(F_ERROR, 0),
            Err(error) => {
                status.set_field(F_ERROR, codes::of_error(status.abi(), &error));
                // One that is merely still active is never the cause.
                self.failure
                    .take_if(|first| first.class() == Class::Pending);
                self.failure.get_or_insert(error);
            }
        }
    }

    #[inline(always)]
    fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), |error| Err(error.in_status()))
    }
}

pub fn start_all(count: usize, handles: Array<Request>) -> Result<()> {
    Handles::new(count, handles)?.start_all()
}

#[inline(always)]
pub fn wait_all(count: usize, handles: Array<Request>, statuses: Statuses) -> Result<()> {
    if survives_deaths() {
        return wait_all_unless_interrupted(count, handles, statuses);
    }
    let mut outcomes = Outcomes::new(statuses);
    let mut handles = Handles::new(count, handles)?;
    if is_threaded() {
        // Other threads may use each handle until the call is about to return.
        (0..count).for_each(|index| Request::await_completion(handles.word(index)));
    }
    handles.wait_each(
        #[inline(always)]
        |_, outcome| outcomes.push(outcome),
    );
    outcomes.finish()
}

/// It lends the list to other functions, which would keep the ABI from being a constant in `wait_all`.
#[inline(never)]
fn wait_all_unless_interrupted(
    count: usize,
    handles: Array<Request>,
    statuses: Statuses,
) -> Result<()> {
    let mut outcomes = Outcomes::new(statuses);
    Handles::new(count, handles)?.wait_all(|_, outcome| outcomes.push(outcome));
    outcomes.finish()
}

/// With `KEEP`, this and the tests below are `MPI_Request_get_status_*`.
pub fn test_all<const KEEP: bool>(
    count: usize,
    handles: Array<Request>,
    flag: Slot<Flag>,
    statuses: Statuses,
) -> Result<()> {
    flag.set(false)?;
    let mut outcomes = Outcomes::new(statuses);
    let mut have_ended = true;
    let is_over = Handles::new(count, handles)?.test_all(KEEP, |_, outcome| {
        have_ended &= has_ended(&outcome);
        outcomes.push(outcome);
    });
    flag.set(is_over && have_ended)?;
    outcomes.finish()
}

fn report_one(
    found: Option<(usize, Result<raw::Status>)>,
    index: Slot<Index>,
    status: Status,
) -> Result<()> {
    let (position, outcome) = found.unzip();
    index.set(position)?;
    if outcome.is_none() {
        // The empty status is the one case in which these calls set the error field.
        status.set_field(F_ERROR, 0);
    }
    status.report(outcome.unwrap_or(Ok(raw::Status::EMPTY)))
}

#[inline(always)]
pub fn wait_any(
    count: usize,
    handles: Array<Request>,
    index: Slot<Index>,
    status: Status,
) -> Result<()> {
    index.pointer().require_address()?;
    report_one(Handles::new(count, handles)?.wait_any(), index, status)
}

#[inline(always)]
pub fn test_any<const KEEP: bool>(
    count: usize,
    handles: Array<Request>,
    index: Slot<Index>,
    flag: Slot<Flag>,
    status: Status,
) -> Result<()> {
    index.set(None::<usize>)?;
    flag.set(true)?;
    match Handles::new(count, handles)?.test_any(KEEP) {
        Selected::Pending => flag.set(false),
        Selected::Inactive => report_one(None, index, status),
        Selected::Ready(found) => {
            if !has_ended(&found.1) {
                flag.set(false)?;
            }
            report_one(Some(found), index, status)
        }
    }
}

/// Reports the requests that `select` completes; it returns their number, if any was active.
fn report_some(
    (completed, indices, statuses): (Slot<Size>, Array<Index>, Statuses),
    select: impl FnOnce(&mut dyn FnMut(usize, Result<raw::Status>)) -> Option<usize>,
) -> Result<()> {
    completed.pointer().require_address()?;
    let (mut outcomes, mut stored) = (Outcomes::new(statuses), Ok(()));
    completed.set(select(&mut |index, outcome| {
        if stored.is_ok() {
            stored = indices.slot(outcomes.filled).set(index);
        }
        outcomes.push(outcome);
    }))?;
    stored.and(outcomes.finish())
}

pub fn wait_some(
    count: usize,
    handles: Array<Request>,
    completed: Slot<Size>,
    indices: Array<Index>,
    statuses: Statuses,
) -> Result<()> {
    let mut handles = Handles::new(count, handles)?;
    report_some((completed, indices, statuses), |report| {
        handles.wait_some(report)
    })
}

pub fn test_some<const KEEP: bool>(
    count: usize,
    handles: Array<Request>,
    completed: Slot<Size>,
    indices: Array<Index>,
    statuses: Statuses,
) -> Result<()> {
    let mut handles = Handles::new(count, handles)?;
    report_some((completed, indices, statuses), |report| {
        match handles.test_some(KEEP, report) {
            Selected::Inactive => None,
            Selected::Pending => Some(0),
            Selected::Ready(count) => Some(count),
        }
    })
}
