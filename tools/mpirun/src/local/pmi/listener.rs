//! Offers another PMI socket to a rank whose wrapper has closed the inherited one, as Python's
//! does.
//!
//! The kernel says which process calls, and its ancestors say which rank that is, so there is no
//! secret to keep.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::SystemTime;

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::socket::{
    getsockopt, setsockopt,
    sockopt::{PassCred, PeerCredentials},
};
use nix::unistd::Pid;

/// No rank has this token.
pub const TOKEN: u64 = u64::MAX;

/// An abstract socket, which leaves no file behind and reaches no network.
pub struct Listener {
    socket: UnixListener,
    pub address: String,
}

impl Listener {
    pub fn new(epoll: &Epoll) -> io::Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let address = format!("trunkline-pmi-{}-{:x}", Pid::this(), now.as_nanos());
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        socket.set_nonblocking(true)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, TOKEN))?;
        Ok(Self { socket, address })
    }

    /// The next caller, with its process id.
    pub fn accept(&self) -> io::Result<(UnixStream, i32)> {
        let (socket, _) = self.socket.accept()?;
        setsockopt(&socket, PassCred, &true)?;
        let pid = getsockopt(&socket, PeerCredentials)?.pid();
        Ok((socket, pid))
    }
}
