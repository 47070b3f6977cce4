//! Sleeping until a module has work.
//!
//! One thread arms the modules and sleeps on their descriptors. Others park until it wakes. Whoever
//! changes the engine meanwhile rings the alarm, so no waiter sleeps on a stale view.

use super::{Engine, with_engine};
use crate::launcher;
use crate::loader::Module;
use crate::lock::is_shared;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How many threads are taking their last look before they sleep. Each reads its own increment.
static DROWSY: AtomicU32 = AtomicU32::new(0);
/// How many sleeps have ended.
static MORNINGS: Mutex<u64> = Mutex::new(0);
static MORNING: Condvar = Condvar::new();
/// Ends a sleep. A ring that comes too late ends the next one early, which is harmless.
static ALARM: LazyLock<Option<EventFd>> =
    LazyLock::new(|| EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok());

/// How long to sleep at most if other threads have no way to wake the sleeper.
const NAP: Duration = Duration::from_millis(1);

/// True during the last poll before a sleep.
///
/// A future that waits for a flag in a [`SharedRegion`](crate::SharedRegion) must then mark itself
/// asleep in the region, fence and look again. Whoever sets the flag fences, reads the marks and
/// calls [`Peer::wake`](crate::Peer::wake).
#[inline]
pub fn about_to_sleep() -> bool {
    DROWSY.load(Relaxed) > 0
}

/// Keeps threads from sleeping on a view that a change outside the engine has made stale. A lock
/// that their last look takes must have been released since that change.
#[inline]
pub(super) fn rouse_if_drowsy() {
    if about_to_sleep() {
        ring_alarm();
    }
}

#[cold]
fn ring_alarm() {
    let _rung = ALARM.as_ref().map(|alarm| alarm.write(1));
}

fn mornings() -> MutexGuard<'static, u64> {
    MORNINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The engine's side of a sleep.
pub(super) struct Bedside {
    /// A thread has armed the modules.
    sleeping: bool,
    /// The engine has changed since, and the alarm has been rung.
    roused: bool,
    armed: Vec<&'static Module>,
}

impl Bedside {
    pub const fn new() -> Self {
        Self {
            sleeping: false,
            roused: false,
            armed: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn is_sleeping(&self) -> bool {
        self.sleeping
    }
}

impl Engine {
    /// Whether anything happened since the last call. If so, a sleeper's view is stale: it is woken.
    #[inline(always)]
    pub(super) fn take_activity(&mut self) -> bool {
        let stirred = self.pml.take_stirred();
        if stirred && self.bedside.sleeping {
            self.rouse();
        }
        stirred
    }

    #[cold]
    fn rouse(&mut self) {
        if !std::mem::replace(&mut self.bedside.roused, true) {
            ring_alarm();
        }
    }

    /// Arms every module, unless there is work after all.
    fn arm(&mut self) -> Option<Watch> {
        self.pml.flush();
        self.pml.take_stirred();
        if self.poll_all(true) || self.pml.take_stirred() || self.pml.has_chores() {
            return None;
        }
        let mut watch = Watch {
            fds: Vec::new(),
            timeout: self.timer_at.map(|at| at.saturating_sub(self.pml.now())),
        };
        watch.limit(self.vigil.longest_sleep());
        for index in 0..self.pml.transports().modules.len() {
            let module = self.pml.transports().modules[index];
            let Some(wait) = module.arm() else {
                self.disarm();
                return None;
            };
            self.bedside.armed.push(module);
            watch.fds.extend((wait.fd >= 0).then_some(wait.fd));
            watch.limit(
                u64::try_from(wait.timeout_ms)
                    .ok()
                    .map(Duration::from_millis),
            );
        }
        watch.fds.extend(ALARM.as_ref().map(AsRawFd::as_raw_fd));
        watch.limit(ALARM.is_none().then_some(NAP));
        self.bedside.sleeping = true;
        Some(watch)
    }

    fn disarm(&mut self) {
        self.bedside.armed.drain(..).for_each(Module::disarm);
        self.bedside.sleeping = false;
        self.bedside.roused = false;
        self.hurry();
    }
}

/// What ends a sleep.
struct Watch {
    fds: Vec<RawFd>,
    timeout: Option<Duration>,
}

impl Watch {
    fn limit(&mut self, timeout: Option<Duration>) {
        self.timeout = self.timeout.into_iter().chain(timeout).min();
    }
}

enum Role {
    /// This thread has armed the modules.
    Sleeper(Watch),
    /// Another has, after this many sleeps had ended.
    Parked(u64),
}

/// A thread that will sleep unless one more look finds what it waits for. Dropping it gets up.
pub(super) struct Drowsy(Role);

impl Drowsy {
    /// `None` if there is work.
    pub fn begin() -> Option<Self> {
        let role = with_engine(|engine| match engine.bedside.sleeping {
            true => Some(Role::Parked(*mornings())),
            false => engine.arm().map(Role::Sleeper),
        })?;
        DROWSY.fetch_add(1, Relaxed);
        Some(Self(role))
    }

    /// Sleeps only if this thread watches the modules, since parking has no end of its own.
    pub fn sleep_at_most(mut self, time: Duration) {
        if let Role::Sleeper(watch) = &mut self.0 {
            watch.limit(Some(time));
            sleep_on(watch);
        }
    }

    pub fn sleep(self) {
        match &self.0 {
            Role::Parked(seen) => drop(MORNING.wait_while(mornings(), |now| now == seen)),
            Role::Sleeper(watch) => sleep_on(watch),
        }
    }
}

impl Drop for Drowsy {
    fn drop(&mut self) {
        DROWSY.fetch_sub(1, Relaxed);
        if let Role::Sleeper(_) = self.0 {
            with_engine(|engine| {
                engine.disarm();
                *mornings() += 1;
            });
            if is_shared() {
                MORNING.notify_all();
            }
        }
    }
}

fn sleep_on(watch: &Watch) {
    let (launcher, has_mail) =
        launcher::with(|launcher| Ok((launcher.fd(), launcher.has_buffered_input())))
            .unwrap_or_default();
    if has_mail {
        return with_engine(Engine::attend_soon);
    }
    // SAFETY: armed modules and the launcher keep their descriptors open until `finalize`.
    let borrow = |fd: RawFd| PollFd::new(unsafe { BorrowedFd::borrow_raw(fd) }, PollFlags::POLLIN);
    let mut fds: Vec<_> = launcher
        .iter()
        .chain(&watch.fds)
        .copied()
        .map(borrow)
        .collect();
    let last = fds.len().saturating_sub(1);
    let timeout = super::outside::join_sleep(&mut fds, watch.timeout);
    // An interrupted sleep is only an early one.
    let _interrupted = ppoll(&mut fds, timeout.map(Into::into), None);
    if let Some(alarm) = ALARM.as_ref().filter(|_| fds[last].any() != Some(false)) {
        let _silenced = alarm.read();
    }
    if launcher.is_some() && fds[0].any() != Some(false) {
        if let Err(cause) = launcher::with(|launcher| launcher.poll()) {
            launcher::abort(1, &cause.to_string());
        }
        with_engine(Engine::attend_soon);
    }
}
