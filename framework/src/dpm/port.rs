//! The two sides of an MPI port. A server opens a [`Port`] and accepts on it, and a client connects
//! to its [`PortName`]. Both prove that they know the name's key, and get a [`Connection`].

use super::connection::{PROLOGUE, await_any};
use super::keys::random;
use super::port_name::MAX_LEN;
use super::{Connection, PortName};
use crate::{Error, job};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::task::Poll;
use std::time::{Duration, Instant};
use trunkline_bootstrap::limits;
use trunkline_net::noise::{Credentials, NoiseHandshake};
use trunkline_net::socket2::{Domain, SockAddr, Socket};
use trunkline_net::{Acceptor, Dialler, Listener, keepalive_socket};

/// How many clients may be in their handshake. More wait in the kernel's queue.
const MAX_PENDING: usize = 64;
/// How long a client keeps its place while others wait for one.
const HANDSHAKE_GRACE: Duration = Duration::from_secs(1);
/// How long an address may ignore a client.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often to connect again while a local port's queue is full.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Where a port listens for other hosts.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortOptions {
    /// The only address; by default all of the host's.
    pub address: Option<IpAddr>,
    /// The TCP port; 0 takes a free one.
    pub tcp_port: u16,
}

/// A place at which other jobs can connect. Dropping it turns away those that wait.
pub struct Port {
    name: PortName,
    listeners: [Listener; 2],
    pending: Acceptor<NoiseHandshake>,
}

/// The probes end a wait for a host that has died.
fn new_socket(domain: Domain) -> io::Result<Socket> {
    keepalive_socket(domain, CONNECT_TIMEOUT, Duration::from_secs(2))
}

fn handshake(socket: Socket, name: &PortName, is_client: bool) -> io::Result<NoiseHandshake> {
    let key = name.shared_key();
    NoiseHandshake::new(socket, Credentials::SharedKey(&key), PROLOGUE, is_client)
}

/// The addresses at which other hosts may reach this one, the shorter kind first.
fn host_addresses() -> io::Result<Vec<IpAddr>> {
    let mut addresses = trunkline_net::host_addresses()?;
    addresses.retain(|it| it.is_running && it.scope.is_none() && !it.ip.is_loopback());
    addresses.sort_by_key(|address| address.ip.is_ipv6());
    Ok(addresses.iter().map(|address| address.ip).collect())
}

/// Tells a wait whether to give up, and why.
pub type Reason<'a> = dyn Fn() -> Option<String> + 'a;

fn heed(reason: Option<&Reason>) -> Result<(), Error> {
    (reason.and_then(|ask| ask())).map_or(Ok(()), |text| Err(Error::new(text)))
}

fn failure(action: &str, cause: &io::Error) -> Error {
    Error::new(format!("{action}: {}", limits::describe(cause)))
}

fn own_host() -> u64 {
    job().map_or(0, |job| job.host)
}

/// The time left until `deadline`, or an error once there is none.
fn time_left(deadline: Option<Instant>, waited_for: &str) -> Result<Option<Duration>, Error> {
    let left = |deadline: Instant| deadline.checked_duration_since(Instant::now());
    let late = || Error::new(format!("the timeout passed before {waited_for}"));
    deadline.map(|at| left(at).ok_or_else(late)).transpose()
}

impl Port {
    /// Starts to listen.
    pub fn open(options: PortOptions) -> Result<Self, Error> {
        let key = u128::from_le_bytes(random()?);
        let open = || {
            let network = Listener::on_network(options.address, options.tcp_port, new_socket)?;
            let mut name = PortName {
                key,
                host: own_host(),
                tcp_port: network.port,
                addresses: (options.address).map_or_else(host_addresses, |only| Ok(vec![only]))?,
            };
            while name.to_string().len() > MAX_LEN {
                name.addresses.pop();
            }
            let local = SockAddr::unix(name.local_socket())?;
            Ok(Self {
                listeners: [
                    Listener::new(new_socket(Domain::UNIX)?, &local, false)?,
                    network,
                ],
                name,
                pending: Acceptor::default(),
            })
        };
        open().map_err(|cause| failure("cannot open a port", &cause))
    }

    /// What clients need.
    pub fn name(&self) -> &PortName {
        &self.name
    }

    /// Makes progress until a client has proven that it knows the port's name.
    pub fn accept(&mut self, timeout: Option<Duration>) -> Result<Connection, Error> {
        self.accept_unless(timeout, None)
    }

    /// Like [`Self::accept`], but it keeps asking for a `reason` to give up.
    pub fn accept_unless(
        &mut self,
        timeout: Option<Duration>,
        reason: Option<&Reason>,
    ) -> Result<Connection, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            if let Some(stream) = self.pending.poll(|_| true) {
                return Ok(Connection(stream));
            }
            heed(reason)?;
            let left = time_left(deadline, "a job connected")?;
            let left = left.into_iter().chain(reason.map(|_| RETRY_PAUSE)).min();
            let admitted = self.admit();
            let has_room = admitted.map_err(|cause| failure("cannot accept a call", &cause))?;
            let mut interests = self.pending.interests();
            if has_room {
                interests.extend(self.listeners.iter().map(Listener::interest));
                await_any(&interests, left);
            } else {
                await_any(&interests, Some(HANDSHAKE_GRACE / 4));
            }
        }
    }

    /// Accepts from each listener that has a client. Returns whether there is room for more.
    fn admit(&mut self) -> io::Result<bool> {
        for listener in &self.listeners {
            let young = self.pending.ages().filter(|&age| age < HANDSHAKE_GRACE);
            if young.count() == MAX_PENDING {
                return Ok(false);
            }
            let accepted = (listener.accept()).and_then(|it| handshake(it, &self.name, false));
            self.pending.admit(accepted, MAX_PENDING)?;
        }
        Ok(true)
    }
}

impl PortName {
    /// Tries all of the port's addresses at once, and makes progress until its owner accepts.
    pub fn connect(&self, timeout: Option<Duration>) -> Result<Connection, Error> {
        self.connect_unless(timeout, None)
    }

    /// Like [`Self::connect`], but it keeps asking for a `reason` to give up.
    pub fn connect_unless(
        &self,
        timeout: Option<Duration>,
        reason: Option<&Reason>,
    ) -> Result<Connection, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let at = |&ip| SocketAddr::new(ip, self.tcp_port).into();
        let addresses: Vec<SockAddr> = match self.host == own_host() {
            true => SockAddr::unix(self.local_socket()).into_iter().collect(),
            false => self.addresses.iter().map(at).collect(),
        };
        let mut dialler = Dialler::new(addresses, Duration::ZERO, CONNECT_TIMEOUT);
        let open = |address: &SockAddr| handshake(new_socket(address.domain())?, self, true);
        let retry =
            |cause: &io::Error, _| (cause.kind() == ErrorKind::WouldBlock).then_some(RETRY_PAUSE);
        loop {
            match dialler.poll(open, retry) {
                Poll::Ready(Some((_, stream))) => return Ok(Connection(stream)),
                Poll::Ready(None) => return Err(unreachable_port(dialler.failures())),
                Poll::Pending => {}
            }
            heed(reason)?;
            let left = time_left(deadline, "the port's owner accepted")?;
            let left = left.into_iter().chain(reason.map(|_| RETRY_PAUSE)).min();
            let due = dialler
                .deadline()
                .map(|at| at.saturating_duration_since(Instant::now()));
            await_any(&dialler.interests(), left.into_iter().chain(due).min());
        }
    }
}

fn unreachable_port(failures: &[(SockAddr, io::Error)]) -> Error {
    let describe = |(address, cause): &(SockAddr, io::Error)| {
        let address = address
            .as_socket()
            .map_or("this host".to_owned(), |it| it.to_string());
        format!("{address}: {}", limits::describe(cause))
    };
    Error::new(match failures {
        [] => "the port is on another host, which has no network address".to_owned(),
        _ => format!(
            "cannot reach the port ({}); it may be closed, or its job may have ended",
            failures.iter().map(describe).collect::<Vec<_>>().join("; ")
        ),
    })
}
