//! A module's epoll instance and its timer. Every socket is added with a [`Source`], by which the
//! module tells what a ready event is about.

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;
use trunkline_net::Handshake;

pub(crate) const READ: EpollFlags = EpollFlags::EPOLLIN;
pub(crate) const WRITE: EpollFlags = EpollFlags::EPOLLOUT;

/// What an event is about. It may be stale, so its handler must bear finding nothing to do.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Timer,
    /// The listener of this `family`.
    Listener(usize),
    /// The accepted socket with this descriptor.
    Accepted(RawFd),
    /// An attempt to connect to the peer in this slot.
    Attempt(usize),
    /// The connection with the peer in this slot.
    Connection(usize),
}

impl Source {
    fn event(self, interest: EpollFlags) -> EpollEvent {
        let (kind, index) = match self {
            Self::Timer => (0, 0),
            Self::Listener(family) => (1, family),
            Self::Accepted(fd) => (2, fd as usize),
            Self::Attempt(slot) => (3, slot),
            Self::Connection(slot) => (4, slot),
        };
        EpollEvent::new(interest, (index as u64) << 3 | kind)
    }

    pub fn of(event: &EpollEvent) -> Self {
        let index = (event.data() >> 3) as usize;
        match event.data() & 7 {
            0 => Self::Timer,
            1 => Self::Listener(index),
            2 => Self::Accepted(index as RawFd),
            3 => Self::Attempt(index),
            _ => Self::Connection(index),
        }
    }
}

/// A handle to a module's epoll instance.
#[derive(Clone)]
pub(crate) struct Poller(Arc<Epoll>);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.into()))
    }

    pub fn fd(&self) -> RawFd {
        self.0.0.as_raw_fd()
    }

    pub fn add(&self, fd: impl AsFd, source: Source, interest: EpollFlags) -> io::Result<()> {
        Ok(self.0.add(fd, source.event(interest))?)
    }

    pub fn change(&self, fd: impl AsFd, source: Source, interest: EpollFlags) -> io::Result<()> {
        Ok(self.0.modify(fd, &mut source.event(interest))?)
    }

    /// Closing a socket is not enough, since a forked child may still hold it.
    pub fn remove(&self, fd: impl AsFd) {
        let _ = self.0.delete(fd);
    }

    /// Fills `events` without waiting, and returns their number.
    pub fn ready(&self, events: &mut [EpollEvent]) -> usize {
        self.0.wait(events, EpollTimeout::ZERO).unwrap_or(0)
    }

    /// Watches a handshake's socket for as long as the result lives.
    pub fn watch<H: Handshake>(&self, handshake: H, source: Source) -> io::Result<Watched<H>> {
        let is_connecting = matches!(source, Source::Attempt(_));
        let interest = if is_connecting { WRITE } else { READ };
        self.add(handshake.socket(), source, interest)?;
        Ok(Watched {
            handshake,
            poller: self.clone(),
            connecting: is_connecting.then_some(source),
            seemed_dead: false,
        })
    }
}

/// A handshake whose socket is in epoll.
pub(crate) struct Watched<H: Handshake> {
    handshake: H,
    poller: Poller,
    /// The source, while epoll waits for the socket to connect.
    connecting: Option<Source>,
    /// What the last look at its path found.
    pub seemed_dead: bool,
}

impl<H: Handshake> Handshake for Watched<H> {
    type Output = H::Output;

    fn socket(&self) -> &socket2::Socket {
        self.handshake.socket()
    }

    fn advance(&mut self) -> io::Result<H::Output> {
        if let Some(source) = self.connecting.take() {
            self.poller.change(self.socket(), source, READ)?;
        }
        self.handshake.advance()
    }

    fn is_committed(&self) -> bool {
        self.handshake.is_committed()
    }
}

impl<H: Handshake> Drop for Watched<H> {
    fn drop(&mut self) {
        self.poller.remove(self.socket());
    }
}

/// Deadlines arrive as events too, so that polling never reads a clock.
pub(crate) struct Timer {
    fd: TimerFd,
    period: Option<Duration>,
}

impl Timer {
    pub fn new(poller: &Poller) -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let fd = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        poller.add(&fd, Source::Timer, READ)?;
        Ok(Self { fd, period: None })
    }

    /// Makes sure that it fires within `period`.
    pub fn fire_within(&mut self, period: Duration) {
        if self.period.is_none_or(|current| current > period) {
            self.restart(Some(period));
        }
    }

    /// Clears it, and lets it fire once more after `period`.
    pub fn restart(&mut self, period: Option<Duration>) {
        self.period = period;
        let expiration = Expiration::OneShot(period.unwrap_or_default().into());
        // Only a bad descriptor or time could fail.
        let _ = self.fd.set(expiration, TimerSetTimeFlags::empty());
    }
}
