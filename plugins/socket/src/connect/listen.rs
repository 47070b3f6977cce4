//! The listeners, and the callers that have yet to prove who they are.

use super::handshake::{Challenge, Hello, Line, Proof, Verdict};
use super::{HANDSHAKE_TICK, Station};
use crate::component::DESCRIPTORS_PER_MODULE;
use crate::interface::Interface;
use crate::poller::{Poller, READ, Source};
use crate::{Protocol, descriptors};
use socket2::Socket;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::{Error, PeerId, Process, Result, Scope};

/// How long a caller may take. A peer that was busy for longer simply calls again.
pub(super) const CALLER_PATIENCE: Duration = Duration::from_secs(5);
/// How many callers may wait, beyond one for each peer that is not connected.
const SPARE_CALLERS: usize = 64;

struct Caller {
    line: Line,
    since: Instant,
    challenge: Option<Challenge>,
}

impl Caller {
    /// Returns the caller's hello once it is proven, and `WouldBlock` before.
    fn advance(&mut self, process: &Process) -> io::Result<Hello> {
        loop {
            if let Some(challenge) = &self.challenge {
                challenge.verify(self.line.receive(size_of::<Proof>())?, process)?;
                return Ok(challenge.caller);
            }
            let hello = Hello::decode(self.line.receive(Hello::LEN)?)?;
            let (challenge, message) = Challenge::pose(hello, process)?;
            self.line.send(&message)?;
            self.challenge = Some(challenge);
        }
    }
}

/// A caller that has proven itself and waits for the verdict.
pub(crate) struct Visitor {
    pub id: PeerId,
    /// The number of its dial.
    pub epoch: u64,
    line: Line,
}

impl Visitor {
    pub fn tell(self, verdict: Verdict) -> io::Result<Socket> {
        self.line.send(&verdict.encode())?;
        Ok(self.line.socket)
    }
}

#[derive(Default)]
pub(crate) struct Reception {
    /// By `family`.
    listeners: [Option<Socket>; 2],
    pub ports: [u16; 2],
    /// The oldest first.
    callers: VecDeque<Caller>,
}

impl Reception {
    pub fn is_open(&self) -> bool {
        self.ports != [0, 0]
    }

    pub fn has_callers(&self) -> bool {
        !self.callers.is_empty()
    }

    /// Starts to listen, unless it does already.
    pub fn open<P: Protocol>(&mut self, station: &Station<P>) -> Result<()> {
        let own = station.interface();
        let wildcards: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        for (family, wildcard) in wildcards.into_iter().enumerate() {
            // Routers may bring a module's callers to any of the chosen interfaces.
            let address = if own.is_loopback() || P::MULTIHOMED {
                own.first_address(family)
            } else {
                let mut networks = station.interfaces.iter().filter(|any| !any.is_loopback());
                let used = networks.any(|any| any.first_address(family).is_some());
                used.then_some(wildcard)
            };
            if let (Some(address), None) = (address, &self.listeners[family]) {
                let (listener, port) = listen(station, address, family)?;
                self.listeners[family] = Some(listener);
                self.ports[family] = port;
            }
        }
        Ok(())
    }

    /// Accepts one caller. `expected` peers are not connected yet.
    pub fn accept<P: Protocol>(
        &mut self,
        station: &Station<P>,
        family: usize,
        expected: usize,
    ) -> Result<()> {
        let Some(listener) = &self.listeners[family] else {
            return Ok(());
        };
        let admitted = descriptors::with_room(|| listener.accept())
            .and_then(|(socket, _)| self.admit(station, socket));
        match admitted {
            Ok(()) if self.callers.len() > expected + SPARE_CALLERS => {
                self.dismiss_oldest(&station.poller);
            }
            Ok(()) => {}
            Err(cause) if !descriptors::exhausted(&cause) => log::debug!("no caller: {cause}"),
            Err(_) if self.dismiss_oldest(&station.poller) => {}
            Err(cause) => {
                let action = "cannot accept a connection";
                return Err(descriptors::explain(action, cause, expected.max(1)));
            }
        }
        Ok(())
    }

    fn admit<P: Protocol>(&mut self, station: &Station<P>, socket: Socket) -> io::Result<()> {
        let called = socket.local_addr()?.as_socket();
        let mut chosen = station.interfaces.iter().flat_map(Interface::addresses);
        if !called.is_some_and(|called| chosen.any(|ip| ip == called.ip())) {
            return Err(io::Error::other(
                "it called an interface that is not in use",
            ));
        }
        socket.set_nonblocking(true)?;
        let source = Source::Caller(socket.as_raw_fd());
        station.poller.add(&socket, source, READ)?;
        station.poller.tick_within(HANDSHAKE_TICK);
        self.callers.push_back(Caller {
            line: Line::new(socket),
            since: Instant::now(),
            challenge: None,
        });
        Ok(())
    }

    /// Carries on the handshake of the caller with this descriptor.
    pub fn hear<P: Protocol>(&mut self, station: &Station<P>, fd: RawFd) -> Option<Visitor> {
        let has_fd = |caller: &Caller| caller.line.socket.as_raw_fd() == fd;
        let position = self.callers.iter().position(has_fd)?;
        let outcome = match self.callers[position].advance(&station.process) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return None,
            outcome => outcome,
        };
        let Caller { line, .. } = self.callers.remove(position)?;
        station.poller.remove(&line.socket);
        let hello = outcome.inspect_err(|cause| log::debug!("dropped a caller: {cause}"));
        hello.ok().map(|hello| Visitor {
            id: hello.sender(),
            epoch: hello.epoch(),
            line,
        })
    }

    pub fn dismiss_slow_callers(&mut self, poller: &Poller) {
        let is_slow = |caller: &Caller| caller.since.elapsed() > CALLER_PATIENCE;
        while self.callers.front().is_some_and(is_slow) {
            self.dismiss_oldest(poller);
        }
    }

    /// Returns whether there was a caller to dismiss.
    pub fn dismiss_oldest(&mut self, poller: &Poller) -> bool {
        let oldest = self.callers.pop_front();
        oldest
            .map(|caller| poller.remove(&caller.line.socket))
            .is_some()
    }
}

fn listen<P: Protocol>(station: &Station<P>, ip: IpAddr, family: usize) -> Result<(Socket, u16)> {
    let listen_on = |address: SocketAddr| {
        let socket = station.socket(address)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        // A narrow range must not be used up by the closed connections of earlier jobs.
        socket.set_reuse_address(address.port() != 0)?;
        socket.bind(&address.into())?;
        socket.listen(i32::MAX)?;
        station
            .poller
            .add(&socket, Source::Listener(family), READ)?;
        let bound = socket.local_addr()?.as_socket();
        io::Result::Ok((socket, bound.map_or(0, |bound| bound.port())))
    };
    let ports = &station.settings.ports[family];
    for port in ports.clone() {
        match listen_on(SocketAddr::new(ip, port)) {
            Ok(listener) => return Ok(listener),
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EADDRINUSE | libc::EACCES)) => {
            }
            Err(cause) => {
                let action = format!("cannot listen on {ip}");
                return Err(descriptors::explain(&action, cause, DESCRIPTORS_PER_MODULE));
            }
        }
    }
    let text = format!(
        "no port from {} to {} is free on {ip}, and each rank needs one per interface; \
         raise {}port_range_v{}",
        ports.start(),
        ports.end(),
        station.settings.prefix,
        [4, 6][family],
    );
    Err(Error::new(Scope::Settings, text))
}
