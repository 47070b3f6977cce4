//! The [`Handshake`] trait, through which the dialler and the acceptor drive a new socket, and the
//! means to make such a socket and to wait for it.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// One end's part in the exchange that opens a connection.
pub trait Handshake {
    /// What the exchange yields.
    type Output;

    /// The socket on which it runs.
    fn socket(&self) -> &Socket;

    /// Goes on as far as it can. `WouldBlock` means to call again once the socket is readable.
    fn advance(&mut self) -> io::Result<Self::Output>;

    /// Whether the peer may have accepted this connection already, so that no other may be tried.
    fn is_committed(&self) -> bool {
        false
    }
}

pub(crate) const READ: PollFlags = PollFlags::POLLIN;
pub(crate) const WRITE: PollFlags = PollFlags::POLLOUT;

/// A descriptor and the events to wait for on it.
pub type Interest<'a> = (BorrowedFd<'a>, PollFlags);

/// Blocks until one of `interests` is ready or a signal comes; fails with `TimedOut` after
/// `timeout`.
pub fn wait(interests: &[Interest<'_>], timeout: Option<Duration>) -> io::Result<()> {
    let watch = |&(fd, events)| PollFd::new(fd, events);
    let mut watched: Vec<_> = interests.iter().map(watch).collect();
    // Rounding down would make a caller spin through the last millisecond.
    let milliseconds = timeout.map(|timeout| timeout.as_micros().div_ceil(1000));
    let timeout = milliseconds.map(|count| count.try_into().unwrap_or(PollTimeout::MAX));
    match poll(&mut watched, timeout.unwrap_or(PollTimeout::NONE)) {
        Ok(0) => Err(ErrorKind::TimedOut.into()),
        // A mere look must not take a signal for readiness.
        Err(Errno::EINTR) if milliseconds == Some(0) => Err(ErrorKind::TimedOut.into()),
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// A non-blocking stream socket. Over TCP it sends at once, and probes a peer that has been `idle`
/// every `interval`. The sockets that it accepts inherit that.
pub fn keepalive_socket(domain: Domain, idle: Duration, interval: Duration) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    if domain != Domain::UNIX {
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle).with_interval(interval))?;
        socket.set_tcp_nodelay(true)?;
    }
    Ok(socket)
}
