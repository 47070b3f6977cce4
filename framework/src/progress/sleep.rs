//! Sleeps until a module has work.
//!
//! One thread arms the modules and sleeps on their descriptors, and others park until it wakes. Each
//! takes a last look between [`Sleep::prepare`] and [`Sleep::sleep`]. Whoever changes the worker
//! meanwhile ends the sleep, so no waiter sleeps on a stale view.

use crate::lock::{is_progress_thread, lock};
use crate::runtime::Runtime;
use crate::worker::WakeSources;
use nix::poll::{PollFd, PollFlags};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

/// True during the last poll before a sleep.
///
/// A future that waits for a flag in a [`SharedRegion`](crate::SharedRegion) must then mark itself
/// asleep in the region, fence and look again. Whoever sets the flag fences, reads the marks and
/// calls [`Peer::wake`](crate::Peer::wake).
#[inline]
pub fn about_to_sleep() -> bool {
    Runtime::current().sleepers.is_anyone_about_to_sleep()
}

pub(super) fn poll_fd<'a>((fd, events): (RawFd, PollFlags)) -> PollFd<'a> {
    // SAFETY: it is only polled. If its owner closes it first, that is one spurious wake-up.
    PollFd::new(unsafe { BorrowedFd::borrow_raw(fd) }, events)
}

enum Role {
    /// This thread has armed the modules.
    Sleeper(WakeSources),
    /// Another has, for the sleep with this number.
    Parked(u64),
}

/// A thread that will sleep unless one more look finds what it waits for. Dropping it gets up.
pub(super) struct Sleep<'a> {
    runtime: &'a Runtime,
    role: Role,
}

impl<'a> Sleep<'a> {
    /// `None` if there is work.
    pub fn prepare(runtime: &'a Runtime) -> Option<Self> {
        let role = runtime.with_worker(|worker| match worker.is_armed() {
            true => {
                worker.note_presence(worker.now());
                Some(Role::Parked(runtime.sleepers.current_sleep()))
            }
            false => worker.arm().map(Role::Sleeper),
        })?;
        runtime.sleepers.lie_down();
        Some(Self { runtime, role })
    }

    /// Sleeps for at most `limit`. A thread that would park, which has no end of its own, then
    /// returns at once.
    pub fn sleep(&mut self, limit: Option<Duration>) {
        match &mut self.role {
            Role::Sleeper(sources) => {
                sources.limit(limit);
                sleep_on(self.runtime, sources);
            }
            Role::Parked(sleep) if limit.is_none() => self.runtime.sleepers.park(*sleep),
            Role::Parked(_) => {}
        }
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        let sleepers = &self.runtime.sleepers;
        sleepers.get_up();
        if let Role::Sleeper(_) = self.role {
            self.runtime.with_worker(|worker| {
                worker.disarm();
                sleepers.end_sleep();
            });
        }
    }
}

fn sleep_on(runtime: &Runtime, sources: &mut WakeSources) {
    // The launcher's questions are for the program, whose silence tells that it computes. Its news of
    // a death is for whoever makes progress.
    let is_program = !is_progress_thread();
    let launcher = match is_program {
        true => runtime.launcher.lock().ok(),
        false => runtime
            .launcher
            .try_lock()
            .filter(|it| it.survives_deaths()),
    };
    let launcher = launcher.map(|it| (it.fd(), is_program && it.has_buffered_input()));
    let (launcher, has_input) = launcher.unwrap_or_default();
    if !has_input {
        let readable = launcher
            .iter()
            .chain(&sources.fds)
            .map(|&fd| (fd, PollFlags::POLLIN));
        let mut fds: Vec<_> = readable.map(poll_fd).collect();
        for (_, watch) in lock(&runtime.sleepers.watches).iter() {
            fds.extend(watch.sockets.iter().copied().map(poll_fd));
            sources.limit((watch.deadline).map(|at| at.saturating_sub(runtime.env.now())));
        }
        runtime.env.sleep(&mut fds, sources.timeout);
        if !is_program || launcher.is_none() || fds[0].any() == Some(false) {
            return;
        }
        if let Err(cause) = runtime.launcher.lock().and_then(|mut it| Ok(it.poll()?)) {
            runtime.abort(1, &cause.to_string());
        }
    }
    runtime.with_worker(|worker| worker.watchdog.check_soon());
}
