//! A module's epoll instance and its timer.

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

pub(crate) const READ: EpollFlags = EpollFlags::EPOLLIN;
pub(crate) const WRITE: EpollFlags = EpollFlags::EPOLLOUT;

/// What an event is about. It may be stale, so its handler must bear finding nothing to do.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Timer,
    /// The listener of this `family`.
    Listener(usize),
    /// The accepted socket with this descriptor.
    Caller(RawFd),
    /// The attempt with this descriptor to connect to the peer in this slot.
    Attempt(usize, RawFd),
    /// The connection with the peer in this slot.
    Connection(usize),
}

impl Source {
    fn event(self, interest: EpollFlags) -> EpollEvent {
        let (kind, index, fd) = match self {
            Self::Timer => (0, 0, 0),
            Self::Listener(family) => (1, family, 0),
            Self::Caller(fd) => (2, 0, fd),
            Self::Attempt(slot, fd) => (3, slot, fd),
            Self::Connection(slot) => (4, slot, 0),
        };
        EpollEvent::new(interest, (fd as u64) << 32 | (index as u64) << 3 | kind)
    }

    pub fn of(event: &EpollEvent) -> Self {
        let data = event.data();
        let (index, fd) = ((data as u32 >> 3) as usize, (data >> 32) as RawFd);
        match data & 7 {
            0 => Self::Timer,
            1 => Self::Listener(index),
            2 => Self::Caller(fd),
            3 => Self::Attempt(index, fd),
            _ => Self::Connection(index),
        }
    }
}

/// Deadlines arrive as events too, so that polling never reads a clock.
pub(crate) struct Poller {
    epoll: Epoll,
    timer: TimerFd,
    period: Cell<Option<Duration>>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let poller = Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?,
            period: Cell::new(None),
        };
        poller.add(&poller.timer, Source::Timer, READ)?;
        Ok(poller)
    }

    pub fn fd(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }

    pub fn add(&self, fd: impl AsFd, source: Source, interest: EpollFlags) -> io::Result<()> {
        Ok(self.epoll.add(fd, source.event(interest))?)
    }

    pub fn change(&self, fd: impl AsFd, source: Source, interest: EpollFlags) -> io::Result<()> {
        Ok(self.epoll.modify(fd, &mut source.event(interest))?)
    }

    /// Closing a socket is not enough, since a forked child may still hold it.
    pub fn remove(&self, fd: impl AsFd) {
        let _ = self.epoll.delete(fd);
    }

    /// Fills `events` without waiting, and returns their number.
    pub fn ready(&self, events: &mut [EpollEvent]) -> usize {
        self.epoll.wait(events, EpollTimeout::ZERO).unwrap_or(0)
    }

    /// Makes sure that the timer fires within `period`.
    pub fn tick_within(&self, period: Duration) {
        if self.period.get().is_none_or(|current| current > period) {
            self.restart_timer(Some(period));
        }
    }

    /// Clears the timer, and lets it fire once more after `period`.
    pub fn restart_timer(&self, period: Option<Duration>) {
        self.period.set(period);
        let expiration = Expiration::OneShot(period.unwrap_or_default().into());
        // Only a bad descriptor or time could fail.
        let _ = self.timer.set(expiration, TimerSetTimeFlags::empty());
    }
}
