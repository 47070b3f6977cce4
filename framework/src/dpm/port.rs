//! Waiting for another job's leader, and calling one.

use super::line::{Handshake, readable};
use super::port_name::MAX_LEN;
use super::{Line, PortName, random};
use crate::progress::await_sockets;
use crate::{Error, job};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::poll::PollFlags;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use trunkline_bootstrap::limits;

/// How many callers may be in their handshake. More wait in the kernel's queue.
const MAX_CALLERS: usize = 64;
const BACKLOG: i32 = 4096;
/// How long a caller keeps its place while others wait for one.
const CALLER_PATIENCE: Duration = Duration::from_secs(1);
/// How long an address may ignore a call.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// How often to call again while a port's queue is full.
const REDIAL: Duration = Duration::from_millis(20);

/// Where a port listens for other hosts.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortOptions {
    /// The only address; by default all of the host's.
    pub address: Option<IpAddr>,
    /// The TCP port; 0 takes a free one.
    pub tcp_port: u16,
}

/// A place at which other jobs can call. Dropping it turns away those that wait.
pub struct Port {
    name: PortName,
    listeners: [Socket; 2],
    /// The oldest first, each with the time of its call.
    callers: Vec<(Instant, Handshake)>,
}

fn stream_socket(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    if domain != Domain::UNIX {
        // Accepted sockets inherit these. The probes end a wait for a host that has died.
        let probes = TcpKeepalive::new().with_time(CONNECT_PATIENCE);
        socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(2)))?;
        socket.set_tcp_nodelay(true)?;
        socket.set_reuse_address(true)?;
    }
    Ok(socket)
}

fn listen(address: SockAddr) -> io::Result<Socket> {
    let socket = stream_socket(address.domain())?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// The addresses at which other hosts may reach this one, the shorter kind first.
fn host_addresses() -> io::Result<Vec<IpAddr>> {
    let up = getifaddrs()?.filter(|found| found.flags.contains(InterfaceFlags::IFF_RUNNING));
    let mut addresses: Vec<IpAddr> = (up.filter_map(|found| found.address))
        .filter_map(|address| {
            let v6 = address.as_sockaddr_in6().map(|v6| v6.ip());
            let v6 = v6.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::V6);
            v6.or(address.as_sockaddr_in().map(|v4| v4.ip().into()))
        })
        .filter(|address| !address.is_loopback())
        .collect();
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(addresses)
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
            let at = |ip: IpAddr| listen(SocketAddr::new(ip, options.tcp_port).into());
            let (network, addresses) = match options.address {
                Some(address) => (at(address)?, vec![address]),
                None => (
                    at(Ipv6Addr::UNSPECIFIED.into())
                        .or_else(|_| at(Ipv4Addr::UNSPECIFIED.into()))?,
                    host_addresses()?,
                ),
            };
            let mut name = PortName {
                key,
                host: own_host(),
                tcp_port: network.local_addr()?.as_socket().map_or(0, |at| at.port()),
                addresses,
            };
            while name.to_string().len() > MAX_LEN {
                name.addresses.pop();
            }
            Ok(Self {
                listeners: [listen(SockAddr::unix(name.local_socket())?)?, network],
                name,
                callers: Vec::new(),
            })
        };
        open().map_err(|cause| failure("cannot open a port", &cause))
    }

    /// What clients need.
    pub fn name(&self) -> &PortName {
        &self.name
    }

    /// Makes progress until a caller has proven that it knows the port's name.
    pub fn accept(&mut self, timeout: Option<Duration>) -> Result<Line, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            if let Some(line) = self.hear_callers() {
                return Ok(line);
            }
            let mut pause = time_left(deadline, "a job connected")?;
            let has_room =
                (self.take_calls()).map_err(|cause| failure("cannot accept a call", &cause))?;
            let callers = self.callers.iter().map(|(_, caller)| caller.socket());
            let listeners = self.listeners.iter().filter(|_| has_room);
            if !has_room {
                pause = Some(CALLER_PATIENCE / 4);
            }
            let sockets: Vec<_> = callers.chain(listeners).map(readable).collect();
            await_sockets(&sockets, pause);
        }
    }

    /// Advances every handshake and drops those that fail.
    fn hear_callers(&mut self) -> Option<Line> {
        let mut index = 0;
        while let Some((_, caller)) = self.callers.get_mut(index) {
            let Some(outcome) = caller.try_receive_confirmation().transpose() else {
                index += 1;
                continue;
            };
            let (_, caller) = self.callers.remove(index);
            if let Ok(line) = outcome.and_then(|confirmation| caller.check(&confirmation)) {
                return Some(line);
            }
        }
        None
    }

    /// Takes a call from each listener that has one. Returns whether there is room for more.
    fn take_calls(&mut self) -> io::Result<bool> {
        for listener in &self.listeners {
            let full = self.callers.len() == MAX_CALLERS;
            if full && self.callers[0].0.elapsed() < CALLER_PATIENCE {
                return Ok(false);
            }
            match listener.accept() {
                Ok((socket, _)) => {
                    self.callers.drain(..usize::from(full));
                    let caller = Handshake::new(socket, Some(&self.name.shared_key()), false)?;
                    self.callers.push((Instant::now(), caller));
                }
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    if self.callers.is_empty() {
                        return Err(cause);
                    }
                    self.callers.remove(0);
                }
                // There is no caller, or it has left.
                Err(_) => {}
            }
        }
        Ok(true)
    }
}

/// A call to one of a port's addresses.
struct Call {
    address: SockAddr,
    handshake: Handshake,
    connected: bool,
}

impl Call {
    fn new(address: SockAddr, name: &PortName) -> io::Result<Self> {
        let socket = stream_socket(address.domain())?;
        Ok(Self {
            handshake: Handshake::new(socket, Some(&name.shared_key()), true)?,
            address,
            connected: false,
        })
    }

    /// Returns whether the port has answered.
    fn advance(&mut self, began: Instant) -> io::Result<bool> {
        if !self.connected {
            // Repeating the call tells how the first one went.
            let outcome = self.handshake.socket().connect(&self.address);
            match outcome.as_ref().err().and_then(io::Error::raw_os_error) {
                None | Some(libc::EISCONN) => self.connected = true,
                Some(libc::EAGAIN) => {}
                Some(libc::EINPROGRESS | libc::EALREADY) if began.elapsed() < CONNECT_PATIENCE => {}
                Some(libc::EINPROGRESS | libc::EALREADY) => return Err(ErrorKind::TimedOut.into()),
                Some(_) => outcome?,
            }
        }
        Ok(self.connected && self.handshake.advance()?)
    }
}

fn describe(address: &SockAddr, cause: &io::Error) -> String {
    let address = address.as_socket();
    let address = address.map_or("this host".to_owned(), |address| address.to_string());
    format!("{address}: {}", limits::describe(cause))
}

impl PortName {
    /// Calls all of the port's addresses at once, and makes progress until its owner accepts.
    pub fn connect(&self, timeout: Option<Duration>) -> Result<Line, Error> {
        let began = Instant::now();
        let deadline = timeout.and_then(|timeout| began.checked_add(timeout));
        let at = |&ip| SocketAddr::new(ip, self.tcp_port).into();
        let addresses: Vec<SockAddr> = match self.host == own_host() {
            true => SockAddr::unix(self.local_socket()).into_iter().collect(),
            false => self.addresses.iter().map(at).collect(),
        };
        let (mut calls, mut failures) = (Vec::new(), Vec::new());
        for address in addresses {
            match Call::new(address.clone(), self) {
                Ok(call) => calls.push(call),
                Err(cause) => failures.push(describe(&address, &cause)),
            }
        }
        loop {
            for mut call in std::mem::take(&mut calls) {
                match call.advance(began) {
                    Ok(false) => calls.push(call),
                    Ok(true) => match call.handshake.confirm() {
                        Ok(line) => return Ok(line),
                        Err(cause) => failures.push(describe(&call.address, &cause)),
                    },
                    Err(cause) => failures.push(describe(&call.address, &cause)),
                }
            }
            if calls.is_empty() {
                return Err(unreachable_port(&failures));
            }
            let left = time_left(deadline, "the port's owner accepted")?;
            let redial = calls.iter().any(|call| !call.connected).then_some(REDIAL);
            let awaited = |call: &Call| match call.handshake.socket() {
                socket if call.connected => Some(readable(socket)),
                socket => {
                    (!call.address.is_unix()).then(|| (socket.as_raw_fd(), PollFlags::POLLOUT))
                }
            };
            let sockets: Vec<_> = calls.iter().filter_map(awaited).collect();
            await_sockets(&sockets, redial.or(left));
        }
    }
}

fn unreachable_port(failures: &[String]) -> Error {
    Error::new(match failures {
        [] => "the port is on another host, which has no network address".to_owned(),
        _ => format!(
            "cannot reach the port ({}); it may be closed, or its job may have ended",
            failures.join("; ")
        ),
    })
}
