//! One rank's PMI socket. The server calls `receive` when it is readable and then takes requests
//! until there are none. A reply that does not fit waits, and `send` is called again once there is
//! room.

use std::io::{ErrorKind, IoSliceMut, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg};
use trunkline_bootstrap::wire::{Decoder, MAX_LINE, Message};

use crate::local::token::token;
use crate::protocol::RankId;

pub struct Connection {
    /// `None` once the rank has closed it.
    socket: Option<UnixStream>,
    decoder: Decoder,
    unsent: Vec<u8>,
    /// The latest descriptor that came with a request.
    pub enclosed: Option<OwnedFd>,
}

impl Connection {
    pub fn new(socket: UnixStream, id: RankId, epoll: &Epoll) -> std::io::Result<Self> {
        socket.set_nonblocking(true)?;
        epoll.add(
            &socket,
            EpollEvent::new(EpollFlags::EPOLLIN, token(id, false)),
        )?;
        Ok(Self {
            socket: Some(socket),
            decoder: Decoder::default(),
            unsent: Vec::new(),
            enclosed: None,
        })
    }

    pub fn is_open(&self) -> bool {
        self.socket.is_some()
    }

    /// The next request that has been received. One that breaks the protocol closes the socket.
    pub fn next_request(&mut self) -> trunkline_bootstrap::Result<Option<Message>> {
        self.decoder
            .next_message()
            .inspect_err(|_| self.socket = None)
    }

    /// Reads once, and returns the sender's pid if anything came.
    pub fn receive(&mut self) -> Option<i32> {
        let mut buffer = [0; 8192];
        let mut control = nix::cmsg_space!(UnixCredentials, [RawFd; 1]);
        let mut parts = [IoSliceMut::new(&mut buffer)];
        let fd = self.socket.as_ref()?.as_raw_fd();
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message = match recvmsg::<()>(fd, &mut parts, Some(&mut control), flags) {
            Err(Errno::EAGAIN | Errno::EINTR) => return None,
            Ok(message) if message.bytes > 0 => message,
            Ok(_) | Err(_) => {
                self.socket = None;
                return None;
            }
        };
        let (length, mut sender) = (message.bytes, 0);
        for control in message.cmsgs().into_iter().flatten() {
            match control {
                ControlMessageOwned::ScmCredentials(credentials) => sender = credentials.pid(),
                ControlMessageOwned::ScmRights(fds) => {
                    // SAFETY: the kernel has just opened it for us.
                    let own = |fd| unsafe { OwnedFd::from_raw_fd(fd) };
                    self.enclosed = fds.into_iter().map(own).reduce(|_, last| last);
                }
                _ => {}
            }
        }
        self.decoder.feed(&buffer[..length]);
        Some(sender)
    }

    /// Sends `more` after what is still unsent, as far as the socket takes it.
    pub fn send(&mut self, more: &str, id: RankId, epoll: &Epoll) {
        let Some(socket) = &mut self.socket else {
            return;
        };
        let was_blocked = !self.unsent.is_empty();
        self.unsent.extend_from_slice(more.as_bytes());
        if self.unsent.is_empty() {
            return;
        }
        match socket.write(&self.unsent) {
            Ok(sent) => drop(self.unsent.drain(..sent)),
            Err(error)
                if error.kind() == ErrorKind::WouldBlock && self.unsent.len() <= MAX_LINE => {}
            Err(_) => self.unsent.clear(),
        }
        if self.unsent.is_empty() {
            self.unsent = Vec::new();
        }
        if was_blocked == self.unsent.is_empty() {
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, !was_blocked);
            let _ = epoll.modify(socket, &mut EpollEvent::new(interest, token(id, false)));
        }
    }
}
