//! Reaches a peer by racing its addresses. The first on which the handshake succeeds wins.
//!
//! Call [`Dialler::poll`] at once, and again whenever one of [`Dialler::interests`] is ready or
//! [`Dialler::deadline`] has come.

use crate::handshake::{Handshake, Interest, READ, WRITE, wait};
use socket2::SockAddr;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::task::Poll;
use std::time::{Duration, Instant};

struct Attempt<H> {
    address: SockAddr,
    handshake: H,
    began: Instant,
    is_connected: bool,
}

impl<H: Handshake> Attempt<H> {
    fn interest(&self) -> Interest<'_> {
        let events = if self.is_connected { READ } else { WRITE };
        (self.handshake.socket().as_fd(), events)
    }

    fn advance(&mut self, connect_timeout: Duration) -> io::Result<H::Output> {
        if !self.is_connected {
            // The socket comes first, since this process may have been away for longer than that.
            if wait(&[self.interest()], Some(Duration::ZERO)).is_err() {
                if self.began.elapsed() < connect_timeout {
                    return Err(ErrorKind::WouldBlock.into());
                }
                return Err(self.no_answer());
            }
            self.handshake.socket().take_error()?.map_or(Ok(()), Err)?;
            self.is_connected = true;
        }
        self.handshake.advance()
    }

    fn no_answer(&self) -> io::Error {
        let text = format!("no answer in {} s", self.began.elapsed().as_secs());
        io::Error::new(ErrorKind::TimedOut, text)
    }
}

/// One effort to reach a peer. Dropping it closes every attempt.
pub struct Dialler<H> {
    /// The addresses that wait for their turn, each with the earliest time for it.
    queue: VecDeque<(Instant, SockAddr)>,
    attempts: Vec<Attempt<H>>,
    failures: Vec<(SockAddr, io::Error)>,
    next_start: Instant,
    stagger: Duration,
    connect_timeout: Duration,
}

impl<H: Handshake> Dialler<H> {
    /// Each address gets a head start of `stagger` over the next, unless it fails sooner, and its
    /// host has `connect_timeout` to accept. The handshake has no limit: the peer may be computing.
    pub fn new(
        addresses: impl IntoIterator<Item = SockAddr>,
        stagger: Duration,
        connect_timeout: Duration,
    ) -> Self {
        let now = Instant::now();
        Self {
            queue: addresses
                .into_iter()
                .map(|address| (now, address))
                .collect(),
            attempts: Vec::new(),
            failures: Vec::new(),
            next_start: now,
            stagger,
            connect_timeout,
        }
    }

    /// Advances the attempts and starts those that are due. It ends with the winning address and
    /// what its handshake yielded, or with `None` once every address has been given up.
    ///
    /// `open` makes a handshake on a non-blocking socket that is not connected yet. `retry` is told
    /// why an attempt failed and how long it had lasted, and says after what pause to try again, if
    /// at all.
    pub fn poll(
        &mut self,
        mut open: impl FnMut(&SockAddr) -> io::Result<H>,
        mut retry: impl FnMut(&io::Error, Duration) -> Option<Duration>,
    ) -> Poll<Option<(SockAddr, H::Output)>> {
        let mut index = 0;
        while let Some(attempt) = self.attempts.get_mut(index) {
            let outcome = attempt.advance(self.connect_timeout);
            if attempt.handshake.is_committed() {
                let rivals = self
                    .attempts
                    .extract_if(.., |it| !it.handshake.is_committed());
                self.queue
                    .extend(rivals.map(|rival| (rival.began, rival.address)));
                index = 0;
            }
            match outcome {
                Ok(output) => {
                    return Poll::Ready(Some((self.attempts.remove(index).address, output)));
                }
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => index += 1,
                Err(cause) => {
                    let Attempt { address, began, .. } = self.attempts.remove(index);
                    self.fail(address, retry(&cause, began.elapsed()), cause);
                }
            }
        }
        while let Some(address) = self.take_due() {
            match open(&address).and_then(|handshake| connect(handshake, &address)) {
                Ok(attempt) => {
                    self.next_start = attempt.began + self.stagger;
                    self.attempts.push(attempt);
                }
                Err(cause) => self.fail(address, retry(&cause, Duration::ZERO), cause),
            }
        }
        match self.attempts.is_empty() && self.queue.is_empty() {
            true => Poll::Ready(None),
            false => Poll::Pending,
        }
    }

    fn take_due(&mut self) -> Option<SockAddr> {
        let now =
            Some(Instant::now()).filter(|&now| now >= self.next_start && !self.is_committed())?;
        let position = self.queue.iter().position(|&(due, _)| due <= now)?;
        self.queue.remove(position).map(|(_, address)| address)
    }

    fn fail(&mut self, address: SockAddr, pause: Option<Duration>, cause: io::Error) {
        self.next_start = Instant::now();
        self.queue
            .extend(pause.map(|pause| (self.next_start + pause, address.clone())));
        self.failures.retain(|(earlier, _)| *earlier != address);
        self.failures.push((address, cause));
    }

    /// Gives up, as silent, the connected attempts that `is_dead` picks.
    pub fn give_up(&mut self, mut is_dead: impl FnMut(&mut H) -> bool) {
        let dead = self
            .attempts
            .extract_if(.., |it| it.is_connected && is_dead(&mut it.handshake));
        for attempt in dead.collect::<Vec<_>>() {
            self.fail(attempt.address.clone(), None, attempt.no_answer());
        }
    }

    /// Takes back an address that has won, and starts nothing for `pause`. That address is then
    /// first.
    pub fn postpone(&mut self, address: SockAddr, pause: Duration) {
        self.next_start = Instant::now() + pause;
        self.queue.push_front((self.next_start, address));
    }

    /// Whether an attempt [is committed](Handshake::is_committed).
    pub fn is_committed(&self) -> bool {
        self.attempts
            .iter()
            .any(|attempt| attempt.handshake.is_committed())
    }

    /// The latest failure of each address that has had one.
    pub fn failures(&self) -> &[(SockAddr, io::Error)] {
        &self.failures
    }

    /// The sockets to wait for.
    pub fn interests(&self) -> Vec<Interest<'_>> {
        self.attempts.iter().map(Attempt::interest).collect()
    }

    /// When the next attempt is to start or to time out.
    pub fn deadline(&self) -> Option<Instant> {
        let queued = self.queue.iter().filter(|_| !self.is_committed());
        let starts = queued.map(|&(due, _)| due.max(self.next_start));
        let connecting = self.attempts.iter().filter(|attempt| !attempt.is_connected);
        starts
            .chain(connecting.map(|it| it.began + self.connect_timeout))
            .min()
    }
}

fn connect<H: Handshake>(handshake: H, address: &SockAddr) -> io::Result<Attempt<H>> {
    match handshake.socket().connect(address) {
        Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => Err(cause),
        _ => Ok(Attempt {
            address: address.clone(),
            handshake,
            began: Instant::now(),
            is_connected: false,
        }),
    }
}
