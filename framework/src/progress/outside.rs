//! Waits for sockets and clocks that belong to no module.

use super::{note_activity, wait_as};
use crate::watchdog::WaitReason;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// What else ends a sleep, on behalf of one waiter.
struct Lookout {
    sockets: Vec<(RawFd, PollFlags)>,
    deadline: Option<Instant>,
}

fn lookouts() -> MutexGuard<'static, Vec<Arc<Lookout>>> {
    static LOOKOUTS: Mutex<Vec<Arc<Lookout>>> = Mutex::new(Vec::new());
    LOOKOUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn poll_fd<'a>(&(fd, events): &(RawFd, PollFlags)) -> PollFd<'a> {
    // SAFETY: it is only polled. If its waiter closes it first, that is one spurious wake-up.
    PollFd::new(unsafe { BorrowedFd::borrow_raw(fd) }, events)
}

/// Adds the waiters' sockets to those of a sleep, and returns how long that may last.
pub(super) fn join_sleep(fds: &mut Vec<PollFd<'_>>, timeout: Option<Duration>) -> Option<Duration> {
    let lookouts = lookouts();
    fds.extend(lookouts.iter().flat_map(|it| &it.sockets).map(poll_fd));
    let deadlines = lookouts.iter().filter_map(|lookout| lookout.deadline);
    let left = deadlines.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    left.chain(timeout).min()
}

/// Like [`wait_for`](super::wait_for), but `sockets` end a sleep too, and after `timeout` the result is `None`.
pub(crate) fn wait_outside<R>(
    sockets: &[(RawFd, PollFlags)],
    timeout: Option<Duration>,
    mut ready: impl FnMut() -> Option<R>,
) -> Option<R> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let sockets = sockets.to_vec();
    let lookout = Arc::new(Lookout { sockets, deadline });
    lookouts().push(lookout.clone());
    // A thread that sleeps already must take up the new list, and later let go of it.
    note_activity();
    let overdue = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
    let outcome = wait_as(
        || WaitReason::OUTSIDE,
        || ready().map(Some).or_else(|| overdue().then_some(None)),
    );
    lookouts().retain(|other| !Arc::ptr_eq(other, &lookout));
    note_activity();
    outcome
}

/// Like [`wait_for`](super::wait_for), but after `timeout` the result is `None`. Such a wait is
/// never taken for a deadlock.
pub fn wait_at_most<R>(timeout: Duration, ready: impl FnMut() -> Option<R>) -> Option<R> {
    wait_outside(&[], Some(timeout), ready)
}

/// Makes progress until one of `sockets` is ready or `timeout` has passed.
pub(crate) fn await_sockets(sockets: &[(RawFd, PollFlags)], timeout: Option<Duration>) {
    let mut fds: Vec<_> = sockets.iter().map(poll_fd).collect();
    wait_outside(sockets, timeout, || {
        (poll(&mut fds, PollTimeout::ZERO) != Ok(0)).then_some(())
    });
}
