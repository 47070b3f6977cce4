//! Completing several requests at once.

use trunkline_framework::{about_to_sleep, progress, progress_for, tick, wait_for, with_requests};
use trunkline_framework::{may_have_faults, survives_deaths, wait_as};

use super::{Glance, Request};
use crate::raw::{Class, Error, Result, Status};

/// A search passes about this many times as many requests as a round of progress in the same time.
const SEARCHED_PER_POLLED: usize = 4;

/// What a test of several requests found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Selected<T> {
    /// No request is active.
    Inactive,
    /// Some are active, and none is complete.
    Pending,
    /// What completed.
    Ready(T),
}

/// An array of requests, which a binding can implement on its handles without copying them.
///
/// Methods that complete several requests pass each one's index and outcome to `report`. Those
/// with `keep` leave the requests as they are if it is set, as `MPI_Request_get_status_*` do.
pub trait RequestList {
    /// The number of requests.
    fn count(&self) -> usize;

    /// Lends the request at `index`.
    fn with<R>(&mut self, index: usize, body: impl FnOnce(&mut Request) -> R) -> R;

    /// What the request at `index` is. This must make no MPI call. Lists that say more than
    /// [`Glance::Other`] are searched much faster.
    #[inline]
    fn glance(&self, _index: usize) -> Glance {
        Glance::Other
    }

    /// Waits for every request. In a job that survives deaths it stops waiting once a request has met a
    /// death or a revocation, and reports [`Class::Pending`] for those that are still active.
    #[inline(always)]
    fn wait_all(&mut self, mut report: impl FnMut(usize, Result<Status>)) {
        match survives_deaths() && await_all_unless_interrupted(self) {
            true => {
                (0..self.count()).for_each(|it| report(it, collect_if_complete(self, it, false)))
            }
            false => self.wait_each(report),
        }
    }

    /// Waits for the requests one after the other, whatever becomes of them.
    #[inline(always)]
    fn wait_each(&mut self, mut report: impl FnMut(usize, Result<Status>)) {
        let mut has_waited = false;
        for index in 0..self.count() {
            // Most have succeeded by now. Reported apart from errors, their statuses stay in registers.
            if let Glance::Plain(_) = self.glance(index)
                && let Some(status) = self.with(
                    index,
                    #[inline(always)]
                    |request| request.take_success(),
                )
            {
                report(index, Ok(status));
            } else {
                let outcome = self.with(
                    index,
                    #[inline(always)]
                    |request| request.wait(),
                );
                report(index, outcome);
                has_waited = true;
            }
        }
        if !has_waited {
            tick();
        }
    }

    /// Waits for one request; `None` if none is active.
    fn wait_any(&mut self) -> Option<(usize, Result<Status>)> {
        let index = wait_for_first(self)?;
        Some((index, self.with(index, Request::wait)))
    }

    /// Waits for at least one request and returns how many completed; `None` if none is active.
    fn wait_some(&mut self, report: impl FnMut(usize, Result<Status>)) -> Option<usize> {
        progress_for(self.count());
        let first = wait_for_first(self)?;
        Some(collect_from(self, first, false, report))
    }

    /// Completes all the requests or none, and tells which. Where [`wait_all`](Self::wait_all) would stop
    /// early, this reports the same and returns true.
    fn test_all(&mut self, keep: bool, mut report: impl FnMut(usize, Result<Status>)) -> bool {
        let count = self.count();
        let mut pending_from =
            |start| (start..count).find(|&index| !self.with(index, |own| own.is_complete()));
        let mut is_interrupted = false;
        if let Some(first) = pending_from(0) {
            progress();
            progress_for(count);
            if pending_from(first).is_some() {
                is_interrupted = may_have_faults()
                    && survives_deaths()
                    && (0..count).any(|index| self.with(index, |it| it.is_interrupted()));
                if !is_interrupted {
                    return false;
                }
            }
        }
        for index in 0..count {
            let outcome = match is_interrupted {
                true => collect_if_complete(self, index, keep),
                false => collect(self, index, keep),
            };
            report(index, outcome);
        }
        tick();
        true
    }

    /// Completes one request if that takes no waiting.
    fn test_any(&mut self, keep: bool) -> Selected<(usize, Result<Status>)> {
        progress();
        first_complete(self, &mut Passed::default())
            .map(|index| (index, collect(self, index, keep)))
    }

    /// Completes the requests that take no waiting, and returns how many.
    fn test_some(
        &mut self,
        keep: bool,
        report: impl FnMut(usize, Result<Status>),
    ) -> Selected<usize> {
        progress();
        progress_for(self.count());
        first_complete(self, &mut Passed::default())
            .map(|first| collect_from(self, first, keep, report))
    }

    /// Starts every request, in order.
    fn start_all(&mut self) -> Result<()> {
        (0..self.count()).try_for_each(|index| self.with(index, Request::start))
    }
}

impl RequestList for [Request] {
    #[inline]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn with<R>(&mut self, index: usize, body: impl FnOnce(&mut Request) -> R) -> R {
        body(&mut self[index])
    }

    #[inline]
    fn glance(&self, index: usize) -> Glance {
        self[index].state()
    }
}

impl<T> Selected<T> {
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Selected<U> {
        match self {
            Self::Inactive => Selected::Inactive,
            Self::Pending => Selected::Pending,
            Self::Ready(found) => Selected::Ready(convert(found)),
        }
    }
}

/// Whether the request at `index` is complete, or `None` if it is inactive.
#[inline]
fn completeness(list: &mut (impl RequestList + ?Sized), index: usize) -> Option<bool> {
    list.with(index, |it| it.is_active().then(|| it.is_complete()))
}

/// What a search for a complete request has passed.
#[derive(Default)]
struct Passed {
    any_active: bool,
    /// Some active request is no plain send or receive.
    any_other: bool,
}

/// The first complete request from `start` on.
#[inline(always)]
fn find_complete(
    list: &mut (impl RequestList + ?Sized),
    mut start: usize,
    passed: &mut Passed,
) -> Option<usize> {
    loop {
        // It runs over the sends and receives under one lock, and stops at any other request.
        let (index, any_active) = with_requests(|endings| {
            let mut any_active = false;
            let index = (start..list.count()).find(|&index| match list.glance(index) {
                Glance::Null => false,
                Glance::Plain(number) => {
                    any_active = true;
                    endings.include(number)
                }
                Glance::Other => true,
            });
            (index, any_active)
        });
        passed.any_active |= any_active;
        match completeness(list, index?) {
            Some(true) => return index,
            Some(false) => (passed.any_active, passed.any_other) = (true, true),
            None => {}
        }
        start = index? + 1;
    }
}

#[inline(always)]
fn first_complete(list: &mut (impl RequestList + ?Sized), passed: &mut Passed) -> Selected<usize> {
    match find_complete(list, 0, passed) {
        Some(index) => Selected::Ready(index),
        None if passed.any_active => Selected::Pending,
        None => Selected::Inactive,
    }
}

fn wait_for_first(list: &mut (impl RequestList + ?Sized)) -> Option<usize> {
    // The count of endings at the last search, if nothing else can complete a request of the list.
    let mut searched_at = None;
    let mut has_waited = false;
    wait_for(|| {
        let count = || Some(with_requests(|endings| endings.count()));
        if searched_at == count() {
            return None;
        }
        // The last look before a sleep must not poll.
        if std::mem::replace(&mut has_waited, true) && !about_to_sleep() {
            progress_for(list.count() / SEARCHED_PER_POLLED);
        }
        let (before, mut passed) = (count(), Passed::default());
        match first_complete(list, &mut passed) {
            Selected::Inactive => Some(None),
            Selected::Pending => {
                searched_at = before.filter(|_| !passed.any_other);
                None
            }
            Selected::Ready(index) => Some(Some(index)),
        }
    })
}

/// The other requests may wait for ranks that have heard of the same death, and will never answer.
/// Returns whether it has stopped for that reason.
#[cold]
#[inline(never)]
fn await_all_unless_interrupted(list: &mut (impl RequestList + ?Sized)) -> bool {
    let count = list.count();
    // Each poll looks at one more request, so that a long list costs no more than a short one.
    let mut others = (0..count).cycle();
    (0..count).any(|index| {
        let subject = list.with(index, |request| request.subject());
        wait_as(
            || subject,
            || {
                if list.with(index, |request| request.is_complete()) {
                    return Some(false);
                }
                let looks = if about_to_sleep() { count } else { 1 };
                let mut next = others
                    .by_ref()
                    .take(if may_have_faults() { looks } else { 0 });
                (next.any(|other| list.with(other, |it| it.is_interrupted()))).then_some(true)
            },
        )
    })
}

#[cold]
#[inline(never)]
fn collect_if_complete(
    list: &mut (impl RequestList + ?Sized),
    index: usize,
    keep: bool,
) -> Result<Status> {
    let text = "the request is still active, since another has failed";
    match completeness(list, index) {
        Some(false) => Err(Error::new(Class::Pending, text)),
        _ => collect(list, index, keep),
    }
}

fn collect(list: &mut (impl RequestList + ?Sized), index: usize, keep: bool) -> Result<Status> {
    list.with(index, |request| match keep {
        true => request.outcome(),
        false => request.wait(),
    })
}

fn collect_from(
    list: &mut (impl RequestList + ?Sized),
    first: usize,
    keep: bool,
    mut report: impl FnMut(usize, Result<Status>),
) -> usize {
    let (mut completed, mut start) = (0, first);
    while let Some(index) = find_complete(list, start, &mut Passed::default()) {
        report(index, collect(list, index, keep));
        (completed, start) = (completed + 1, index + 1);
    }
    completed
}
