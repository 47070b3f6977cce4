//! A plugin implements [`Protocol`] to say how its protocol differs from the others on this crate.

use socket2::Socket;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// The way that a socket's traffic takes.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// Whether it stays on this host's loopback interface.
    pub loopback: bool,
    /// How soon its death must be noticed.
    pub timeout: Duration,
}

/// A reliable, ordered protocol over IP with `SOCK_STREAM` sockets.
pub trait Protocol: Send + 'static {
    /// The component's name.
    const NAME: &'static str;
    /// The `IPPROTO_` value.
    const NUMBER: i32;
    /// The modules' default exclusivity.
    const EXCLUSIVITY: u64;
    /// The most bytes that one system call may write.
    const MAX_WRITE: usize = usize::MAX;
    /// Whether an unbound socket would use every interface. A module is one rail, so it then binds.
    const MULTIHOMED: bool = false;

    /// Why the protocol cannot be used on this host, if so.
    fn absence() -> Option<&'static str> {
        None
    }

    /// Sets the options of a socket before it connects or listens. Accepted sockets inherit them.
    fn tune(socket: &Socket, path: Path) -> io::Result<()>;

    /// How long the peer's kernel has been silent, if it owes an answer.
    fn silence(_socket: &Socket) -> Option<Duration> {
        None
    }
}

/// Sets a socket option that `socket2` has no method for.
pub fn set_option<T>(socket: &Socket, level: i32, name: i32, value: &T) -> io::Result<()> {
    let (value, len) = (std::ptr::from_ref(value), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads the `len` bytes of `value`.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value.cast(), len) };
    nix::errno::Errno::result(status)?;
    Ok(())
}
