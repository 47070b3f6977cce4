//! One effort to reach a peer: staggered attempts at its addresses, of which the first to prove
//! that it is the peer wins.

use super::handshake::{Challenge, Hello, Line, Verdict};
use super::listen::CALLER_PATIENCE;
use super::{HANDSHAKE_TICK, Station};
use crate::interface::family;
use crate::poller::{Poller, READ, Source, WRITE};
use crate::route::Route;
use crate::{Protocol, descriptors};
use socket2::Socket;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::Process;

/// How often a listener may hang up early, as a crowded one does, before its address is given up.
const MAX_HANG_UPS: u32 = 16;
/// How long to wait for the peer's own dial, once it has claimed to win.
const CROSSED_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    Greeted,
    Proven,
}

struct Attempt {
    address: SocketAddr,
    line: Line,
    hello: Hello,
    stage: Stage,
    since: Instant,
    seemed_dead: bool,
}

/// Where a dial stands.
pub(crate) enum Dialled {
    Waiting,
    Connected {
        socket: Socket,
        /// The peer's dials up to this number are void.
        epoch: u64,
    },
    Failed {
        /// Each address and what happened there.
        report: String,
        /// Whether a host said that nothing listens on the port.
        refused: bool,
    },
    OutOfDescriptors(io::Error),
}

pub(crate) struct Dial {
    slot: usize,
    peer: Process,
    epoch: u64,
    bind: bool,
    untried: VecDeque<SocketAddr>,
    attempts: Vec<Attempt>,
    failures: Vec<(SocketAddr, io::Error)>,
    hang_ups: u32,
    /// When the peer said that its own dial wins.
    crossed: Option<Instant>,
}

impl Dial {
    /// A dial that starts at the first [`try_next`](Self::try_next).
    pub fn new(slot: usize, peer: Process, route: &Route, epoch: u64) -> Self {
        Self {
            slot,
            peer,
            epoch,
            bind: route.bind,
            untried: route.candidates.iter().copied().collect(),
            attempts: Vec::new(),
            failures: Vec::new(),
            hang_ups: 0,
            crossed: None,
        }
    }

    /// Whether the peer has our proof, and so may have accepted the connection already.
    pub fn is_committed(&self) -> bool {
        self.attempts.iter().any(|any| any.stage == Stage::Proven)
    }

    pub fn cancel(self, poller: &Poller) {
        for attempt in self.attempts {
            poller.remove(&attempt.line.socket);
        }
    }

    /// Starts an attempt at the next address, if one is left.
    pub fn try_next<P: Protocol>(&mut self, station: &Station<P>) -> Dialled {
        station.poller.tick_within(HANDSHAKE_TICK);
        while let Some(address) = self.untried.pop_front() {
            match self.attempt(station, address) {
                Ok(attempt) => {
                    self.attempts.push(attempt);
                    break;
                }
                Err(cause) if descriptors::exhausted(&cause) => {
                    return Dialled::OutOfDescriptors(cause);
                }
                Err(cause) => self.failures.push((address, cause)),
            }
        }
        if !self.attempts.is_empty() {
            return Dialled::Waiting;
        }
        let failures = self.failures.iter();
        let lines = failures.map(|(address, cause)| format!("{address}: {cause}"));
        let mut kinds = self.failures.iter().map(|(_, cause)| cause.kind());
        Dialled::Failed {
            report: lines.collect::<Vec<_>>().join("; "),
            refused: kinds.any(|kind| kind == ErrorKind::ConnectionRefused),
        }
    }

    fn attempt<P: Protocol>(&self, station: &Station<P>, to: SocketAddr) -> io::Result<Attempt> {
        let socket = station.socket(to)?;
        let own = station.interface().first_address(family(to.ip()));
        if let Some(own) = own.filter(|_| self.bind || P::MULTIHOMED) {
            socket.bind(&SocketAddr::new(own, 0).into())?;
        }
        match socket.connect(&to.into()) {
            Err(cause) if cause.raw_os_error() != Some(libc::EINPROGRESS) => return Err(cause),
            _ => {}
        }
        let hello = Hello::new(station.process.id, self.epoch)?;
        let source = Source::Attempt(self.slot, socket.as_raw_fd());
        station.poller.add(&socket, source, WRITE)?;
        Ok(Attempt {
            address: to,
            line: Line::new(socket),
            hello,
            stage: Stage::Connecting,
            since: Instant::now(),
            seemed_dead: false,
        })
    }

    /// Carries on the attempt with this descriptor.
    pub fn hear<P: Protocol>(&mut self, station: &Station<P>, fd: RawFd) -> Dialled {
        let has_fd = |attempt: &Attempt| attempt.line.socket.as_raw_fd() == fd;
        let Some(position) = self.attempts.iter().position(has_fd) else {
            return Dialled::Waiting;
        };
        let mut attempt = self.attempts.swap_remove(position);
        let outcome = self.advance(&mut attempt, &station.poller);
        if matches!(&outcome, Err(cause) if cause.kind() == ErrorKind::WouldBlock) {
            self.attempts.push(attempt);
            return Dialled::Waiting;
        }
        station.poller.remove(&attempt.line.socket);
        match outcome {
            Ok(Verdict::Accepted { epoch }) => {
                let socket = attempt.line.socket;
                Dialled::Connected { socket, epoch }
            }
            Ok(Verdict::Crossed) => {
                self.crossed = Some(Instant::now());
                self.untried.push_front(attempt.address);
                Dialled::Waiting
            }
            Err(cause) => {
                self.note_failure(&attempt, cause);
                self.try_next(station)
            }
        }
    }

    /// Returns `WouldBlock` until the verdict is in.
    fn advance(&mut self, attempt: &mut Attempt, poller: &Poller) -> io::Result<Verdict> {
        let line = &mut attempt.line;
        if attempt.stage == Stage::Connecting {
            line.socket.take_error()?.map_or(Ok(()), Err)?;
            line.send(attempt.hello.bytes())?;
            let source = Source::Attempt(self.slot, line.socket.as_raw_fd());
            poller.change(&line.socket, source, READ)?;
            attempt.stage = Stage::Greeted;
        }
        if attempt.stage == Stage::Greeted {
            let challenge = line.receive(Challenge::LEN)?;
            let proof = Challenge::answer(attempt.hello, challenge, &self.peer)?;
            line.send(&proof)?;
            attempt.stage = Stage::Proven;
            for rival in self.attempts.drain(..) {
                poller.remove(&rival.line.socket);
                self.untried.push_back(rival.address);
            }
        }
        Ok(Verdict::decode(line.receive(Verdict::LEN)?))
    }

    fn note_failure(&mut self, attempt: &Attempt, cause: io::Error) {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let hung_up = matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof);
        // A listener that tired of waiting while this process computed is not at fault.
        self.hang_ups += u32::from(hung_up && attempt.since.elapsed() < CALLER_PATIENCE);
        if hung_up && self.hang_ups <= MAX_HANG_UPS {
            self.untried.push_back(attempt.address);
        } else {
            self.failures.push((attempt.address, cause));
        }
    }

    /// Gives up silent addresses and starts on the next. Once a host has accepted, its process may
    /// take any time to answer: it may be computing, or stopped in a debugger.
    pub fn tick<P: Protocol>(&mut self, station: &Station<P>) -> Dialled {
        let timeout = station.settings.connect_timeout;
        let silent = self.attempts.extract_if(.., |attempt| {
            if attempt.stage == Stage::Connecting {
                return attempt.since.elapsed() >= timeout;
            }
            let seems_dead = station.seems_dead(&attempt.line.socket);
            std::mem::replace(&mut attempt.seemed_dead, seems_dead) && seems_dead
        });
        for attempt in silent {
            station.poller.remove(&attempt.line.socket);
            let text = format!("no answer in {} s", attempt.since.elapsed().as_secs());
            let cause = io::Error::new(ErrorKind::TimedOut, text);
            self.failures.push((attempt.address, cause));
        }
        let yielding = (self.crossed).is_some_and(|since| since.elapsed() < CROSSED_PATIENCE);
        if yielding || self.is_committed() {
            return Dialled::Waiting;
        }
        self.try_next(station)
    }
}
