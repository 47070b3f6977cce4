//! The encrypted connection over which the leaders of two jobs swap their members' addresses.
//!
//! A port makes one when a client connects, and `MPI_Comm_join` makes one over the program's
//! socket. Every wait makes progress.

use super::keys::random;
use crate::Error;
use crate::progress::await_sockets;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use trunkline_net::Interest;
use trunkline_net::noise::{MAX_RECORD, NoiseStream};

/// Changes with what the leaders say to each other.
pub(super) const PROLOGUE: &[u8] = b"trunkline-join-1";
/// Room for a million business cards.
const MAX_MESSAGE: usize = 1 << 30;

/// Makes progress until one of `interests` is ready or `timeout` has passed.
pub(super) fn await_any(interests: &[Interest<'_>], timeout: Option<Duration>) {
    let sockets = interests
        .iter()
        .map(|(fd, events)| (fd.as_raw_fd(), *events));
    await_sockets(&sockets.collect::<Vec<_>>(), timeout);
}

fn wait(interest: Interest<'_>) -> io::Result<()> {
    await_any(&[interest], None);
    Ok(())
}

/// An encrypted connection with the leader of another job.
pub struct Connection(pub(super) NoiseStream);

impl Connection {
    /// Makes one on a connected stream socket, whose other end does the same. It leaves no byte
    /// unread. The program vouches for the other end; only eavesdroppers are kept out.
    pub fn over(socket: BorrowedFd<'_>) -> Result<Self, Error> {
        let lot = random()?;
        (socket.try_clone_to_owned())
            .and_then(|socket| NoiseStream::between_equals(socket.into(), lot, PROLOGUE, wait))
            .map(Self)
            .map_err(|cause| Error::new(format!("cannot join over the socket: {cause}")))
    }

    /// Sends `message`, and returns the one that the other end sends.
    pub fn swap(&mut self, message: &[u8]) -> Result<Vec<u8>, Error> {
        // They take turns, or two long messages would block each other.
        let swapped = if self.0.is_initiator() {
            self.send(message).and_then(|()| self.receive())
        } else {
            (self.receive()).and_then(|theirs| self.send(message).map(|()| theirs))
        };
        swapped.map_err(|cause| Error::new(format!("lost the other job while joining: {cause}")))
    }

    /// An empty record ends a message.
    fn send(&mut self, message: &[u8]) -> io::Result<()> {
        let mut records = message.chunks(MAX_RECORD).chain([&[][..]]);
        records.try_for_each(|record| self.0.send(record, wait))
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut message = Vec::new();
        while message.len() <= MAX_MESSAGE {
            match self.0.receive(wait)? {
                record if record.is_empty() => return Ok(message),
                record => message.extend(record),
            }
        }
        Err(io::Error::other("its message is over 1 GiB"))
    }
}
