//! Reads and writes messages of known length on a stream socket. No call blocks, even if the socket
//! would, and no byte past a message is read, so the socket can be put to another use afterwards.

use nix::sys::socket::{MsgFlags, recv};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::Arc;

pub(crate) struct Stream {
    pub socket: Arc<Socket>,
    /// What has come of the next message.
    partial: Vec<u8>,
}

impl Stream {
    pub fn new(socket: impl Into<Arc<Socket>>) -> Self {
        Self {
            socket: socket.into(),
            partial: Vec::new(),
        }
    }

    /// The next `len` bytes, which stay in the stream; `WouldBlock` until all have come.
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        while let filled = self.partial.len()
            && filled < len
        {
            self.partial.resize(len, 0);
            let room = &mut self.partial[filled..];
            let count = recv(self.socket.as_raw_fd(), room, MsgFlags::MSG_DONTWAIT);
            self.partial.truncate(filled + count.unwrap_or(0));
            if count? == 0 {
                let text = "the other end hung up";
                return Err(io::Error::new(ErrorKind::UnexpectedEof, text));
            }
        }
        Ok(&self.partial[..len])
    }

    /// As `peek`, but takes the bytes.
    pub fn receive(&mut self, len: usize) -> io::Result<Vec<u8>> {
        self.peek(len)?;
        Ok(std::mem::take(&mut self.partial))
    }
}

/// Sends what the socket has room for, and returns how much that was.
pub(crate) fn send_some(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    socket.send_with_flags(bytes, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL)
}

/// Sends a message of a handshake, for which a new socket always has room.
pub(crate) fn send_short(socket: &Socket, message: &[u8]) -> io::Result<()> {
    match send_some(socket, message) {
        Ok(sent) if sent == message.len() => Ok(()),
        Err(cause) if cause.kind() != ErrorKind::WouldBlock => Err(cause),
        _ => Err(ErrorKind::WriteZero.into()),
    }
}

/// A socket from which `bytes` can be read, and its other end.
#[cfg(fuzzing)]
pub(crate) fn socket_holding(bytes: &[u8]) -> (Socket, Socket) {
    let (ours, theirs) = Socket::pair(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap();
    theirs.send(bytes).unwrap();
    (ours, theirs)
}
