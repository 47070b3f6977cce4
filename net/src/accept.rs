//! Listens, and holds accepted connections until their handshakes end.
//!
//! When a [`Listener`] is readable, accept from it and give the handshake to [`Acceptor::admit`].
//! When one of [`Acceptor::interests`] is, call [`Acceptor::poll`]. A stranger costs one
//! descriptor, and the oldest connection makes room for a new one.

use crate::handshake::{Handshake, Interest, READ, wait};
use socket2::{Domain, SockAddr, Socket};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// Whether the process or the host has no descriptor left.
pub fn is_out_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// A listening socket.
pub struct Listener {
    /// The socket.
    pub socket: Socket,
    /// Its port, or 0 for a Unix socket.
    pub port: u16,
}

impl Listener {
    /// Binds `socket` to `address` and listens. An IPv6 socket takes IPv4 too unless `only_v6`.
    pub fn new(socket: Socket, address: &SockAddr, only_v6: bool) -> io::Result<Self> {
        let port = |address: &SockAddr| address.as_socket().map_or(0, |it| it.port());
        if address.is_ipv6() {
            socket.set_only_v6(only_v6)?;
        }
        // A chosen port must not be blocked by the closed connections of earlier jobs.
        socket.set_reuse_address(port(address) != 0)?;
        socket.bind(address)?;
        socket.listen(i32::MAX)?;
        Ok(Self {
            port: port(&socket.local_addr()?),
            socket,
        })
    }

    /// Listens at `ip`, or else at every address of both families, or of IPv4 if the kernel has no
    /// other. Port 0 is the kernel's choice.
    pub fn on_network(
        ip: Option<IpAddr>,
        port: u16,
        new_socket: impl Fn(Domain) -> io::Result<Socket>,
    ) -> io::Result<Self> {
        let at = |ip: IpAddr| {
            let address = SockAddr::from(SocketAddr::new(ip, port));
            Self::new(new_socket(address.domain())?, &address, false)
        };
        match ip {
            Some(ip) => at(ip),
            None => at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| at(Ipv4Addr::UNSPECIFIED.into())),
        }
    }

    /// Accepts a client if one waits. The kernel would report a lack of descriptors even if none does.
    pub fn accept(&self) -> io::Result<Socket> {
        wait(&[self.interest()], Some(Duration::ZERO)).map_err(|_| ErrorKind::WouldBlock)?;
        Ok(self.socket.accept()?.0)
    }

    /// What to wait for before accepting.
    pub fn interest(&self) -> Interest<'_> {
        (self.socket.as_fd(), READ)
    }
}

/// The accepted connections whose other end has yet to prove who it is, the oldest first.
pub struct Acceptor<H>(VecDeque<(Instant, H)>);

impl<H> Default for Acceptor<H> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<H: Handshake> Acceptor<H> {
    /// Takes the outcome of accepting a connection, and keeps at most `limit`. It fails only if
    /// descriptors have run out and it holds none to free.
    pub fn admit(&mut self, accepted: io::Result<H>, limit: usize) -> io::Result<()> {
        match accepted {
            Ok(handshake) => {
                self.0.push_back((Instant::now(), handshake));
                self.0.drain(..self.0.len().saturating_sub(limit));
            }
            Err(cause) if is_out_of_descriptors(&cause) && !self.drop_oldest() => {
                return Err(cause);
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Err(cause) => log::debug!("accepted no connection: {cause}"),
        }
        Ok(())
    }

    /// Advances the handshakes whose socket `may_be_ready`, until one succeeds. It drops those that
    /// fail.
    pub fn poll(&mut self, may_be_ready: impl Fn(&Socket) -> bool) -> Option<H::Output> {
        let mut output = None;
        self.0.retain_mut(|(_, handshake)| {
            if output.is_some() || !may_be_ready(handshake.socket()) {
                return true;
            }
            match handshake.advance() {
                Ok(done) => output = Some(done),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return true,
                Err(cause) => log::debug!("dropped an accepted connection: {cause}"),
            }
            false
        });
        output
    }

    /// Returns whether there was one to drop.
    pub fn drop_oldest(&mut self) -> bool {
        self.0.pop_front().is_some()
    }

    /// How long each connection has waited, the oldest first.
    pub fn ages(&self) -> impl ExactSizeIterator<Item = Duration> {
        self.0.iter().map(|(since, _)| since.elapsed())
    }

    /// The sockets to wait for.
    pub fn interests(&self) -> Vec<Interest<'_>> {
        let sockets = self.0.iter().map(|(_, handshake)| handshake.socket());
        sockets.map(|socket| (socket.as_fd(), READ)).collect()
    }
}
