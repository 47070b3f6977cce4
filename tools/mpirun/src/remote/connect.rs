//! Makes the connections between a parent and a daemon, on which each proves its key.
//!
//! The daemon listens and gives what it accepts to [`handshake`]. The parent calls
//! [`Connector::dial`], at first and again whenever the connection breaks.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::task::Poll;
use std::time::{Duration, Instant};

use trunkline_bootstrap::limits;
use trunkline_net::noise::{Credentials, KeyPair, NoiseHandshake, NoiseStream, PublicKey};
use trunkline_net::socket2::{Domain, SockAddr, Socket};
use trunkline_net::{Dialler, keepalive_socket, wait};

use super::contact::external_addresses;
use crate::protocol::{Introduction, RemoteSettings};

/// A connection whose peer's kernel has been silent for this long is broken.
const SILENCE: Duration = Duration::from_secs(4);
/// The head start of each address over the next, unless there are many.
const STAGGER: Duration = Duration::from_millis(150);
/// Every address has been tried after this long.
const ROUND: Duration = Duration::from_millis(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Once the port that used to answer is closed, how long other routes have to prove it wrong.
const REFUSED_GRACE: Duration = Duration::from_millis(700);

/// Liveness is left to the kernels, so that a stopped or busy process is not taken for dead.
pub fn new_socket(domain: Domain) -> io::Result<Socket> {
    let socket = keepalive_socket(domain, Duration::from_secs(2), Duration::from_secs(1))?;
    socket.set_tcp_user_timeout(Some(SILENCE))?;
    Ok(socket)
}

pub fn handshake(
    socket: Socket,
    own: &KeyPair,
    peer: &PublicKey,
    is_parent: bool,
) -> io::Result<NoiseHandshake> {
    NoiseHandshake::new(socket, Credentials::PublicKeys(own, peer), &[], is_parent)
}

/// What a parent needs to reach one daemon.
pub struct Connector {
    keys: KeyPair,
    daemon: Introduction,
    last_used: Option<SocketAddr>,
}

pub enum Unreachable {
    /// The host answers, but the daemon no longer listens.
    Died,
    /// Each address with what happened, one to a line.
    NoRoute(String),
}

impl Connector {
    pub fn new(daemon: Introduction) -> io::Result<Self> {
        Ok(Self {
            keys: KeyPair::from_seed(&daemon.seed)?,
            daemon,
            last_used: None,
        })
    }

    fn candidates(&self) -> Vec<SocketAddr> {
        let (own, port) = (external_addresses(), self.daemon.port);
        let mut candidates = Vec::new();
        for &address in &self.daemon.addresses {
            match address {
                IpAddr::V6(v6) if v6.is_unicast_link_local() => {
                    let scoped = |scope| SocketAddr::V6(SocketAddrV6::new(v6, port, 0, scope));
                    candidates.extend(own.iter().filter_map(|it| it.scope.map(scoped)));
                }
                _ => candidates.push(SocketAddr::new(address, port)),
            }
        }
        if self.daemon.addresses.is_empty() {
            candidates.push((Ipv4Addr::LOCALHOST, port).into());
        }
        // An address that we have too, such as a container bridge's, most likely leads back here.
        candidates.sort_by_key(|candidate| own.iter().any(|it| it.ip == candidate.ip()));
        // After a reset the old route is the likeliest, and it tells soonest of a dead daemon.
        candidates.sort_by_key(|&candidate| Some(candidate) != self.last_used);
        candidates
    }

    /// Returns the first connection on which the daemon proves who it is.
    pub fn dial(&mut self, timeout: Duration) -> Result<NoiseStream, Unreachable> {
        let (mut deadline, mut died) = (Instant::now() + timeout, false);
        let mut candidates = self.candidates();
        let stagger = STAGGER.min(ROUND / candidates.len().max(1) as u32);
        let addresses = candidates.iter().map(|&address| address.into());
        let mut dialler = Dialler::new(addresses, stagger, CONNECT_TIMEOUT);
        let open =
            |to: &SockAddr| handshake(new_socket(to.domain())?, &self.keys, &self.daemon.key, true);
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            if let Poll::Ready(Some((address, stream))) =
                dialler.poll(open, |_, _| Some(RETRY_PAUSE))
            {
                self.last_used = address.as_socket();
                return Ok(stream);
            }
            let failure = self
                .last_used
                .and_then(|address| failure_at(&dialler, address));
            if failure.is_some_and(|cause| cause.kind() == ErrorKind::ConnectionRefused) {
                died = true;
                deadline = deadline.min(Instant::now() + REFUSED_GRACE);
            }
            let due = dialler
                .deadline()
                .map(|at| at.saturating_duration_since(Instant::now()));
            let _ = wait(&dialler.interests(), Some(left.min(due.unwrap_or(left))));
        }
        if died {
            return Err(Unreachable::Died);
        }
        candidates.sort();
        candidates.dedup();
        let line = |address| format!("\n  {address}: {}", describe(failure_at(&dialler, address)));
        Err(Unreachable::NoRoute(
            candidates.into_iter().map(line).collect(),
        ))
    }
}

fn failure_at(dialler: &Dialler<NoiseHandshake>, address: SocketAddr) -> Option<&io::Error> {
    let mut failures = dialler.failures().iter();
    failures.find_map(|(at, cause)| (at.as_socket() == Some(address)).then_some(cause))
}

fn describe(failure: Option<&io::Error>) -> String {
    match failure.map_or(ErrorKind::TimedOut, io::Error::kind) {
        ErrorKind::TimedOut => "no answer".to_owned(),
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => "something else answered".to_owned(),
        kind => failure
            .and_then(limits::remedy)
            .unwrap_or_else(|| kind.to_string()),
    }
}

/// How long a parent and its daemon each wait for a broken connection to return.
pub fn patience(settings: &RemoteSettings) -> [Duration; 2] {
    // Either may notice the break later than the other.
    let (short, long) = (settings.link_timeout, settings.link_timeout + SILENCE);
    match settings.survives_deaths {
        // The daemon must have killed its ranks before the survivors hear that those are dead.
        true => [long + CONNECT_TIMEOUT, short],
        false => [short, long],
    }
}
