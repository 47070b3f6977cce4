//! Completing several requests at once.

use trunkline_framework::{about_to_sleep, progress, progress_for, tick, wait_for};

use super::Request;
use crate::raw::{Result, Status};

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

    /// Waits for every request.
    #[inline]
    fn wait_all(&mut self, mut report: impl FnMut(usize, Result<Status>)) {
        if self.count() == 0 {
            tick();
        }
        for index in 0..self.count() {
            report(index, self.with(index, Request::wait));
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

    /// Completes all the requests or none, and tells which.
    fn test_all(&mut self, keep: bool, mut report: impl FnMut(usize, Result<Status>)) -> bool {
        let count = self.count();
        let mut pending_from =
            |start| (start..count).find(|&index| !self.with(index, |own| own.is_complete()));
        if let Some(first) = pending_from(0) {
            progress();
            progress_for(count);
            if pending_from(first).is_some() {
                return false;
            }
        }
        for index in 0..count {
            report(index, collect(self, index, keep));
        }
        tick();
        true
    }

    /// Completes one request if that takes no waiting.
    fn test_any(&mut self, keep: bool) -> Selected<(usize, Result<Status>)> {
        progress();
        first_complete(self).map(|index| (index, collect(self, index, keep)))
    }

    /// Completes the requests that take no waiting, and returns how many.
    fn test_some(
        &mut self,
        keep: bool,
        report: impl FnMut(usize, Result<Status>),
    ) -> Selected<usize> {
        progress();
        progress_for(self.count());
        first_complete(self).map(|first| collect_from(self, first, keep, report))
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

fn first_complete(list: &mut (impl RequestList + ?Sized)) -> Selected<usize> {
    let mut found = Selected::Inactive;
    for index in 0..list.count() {
        match completeness(list, index) {
            Some(true) => return Selected::Ready(index),
            Some(false) => found = Selected::Pending,
            None => {}
        }
    }
    found
}

fn wait_for_first(list: &mut (impl RequestList + ?Sized)) -> Option<usize> {
    wait_for(|| match first_complete(list) {
        Selected::Inactive => Some(None),
        Selected::Pending => {
            // The last look before a sleep must not poll.
            if !about_to_sleep() {
                progress_for(list.count());
            }
            None
        }
        Selected::Ready(index) => Some(Some(index)),
    })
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
    let mut completed = 0;
    for index in first..list.count() {
        if completeness(list, index) == Some(true) {
            report(index, collect(list, index, keep));
            completed += 1;
        }
    }
    completed
}
