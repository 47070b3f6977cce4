//! The sending half of a connection, which the module shares with the flusher thread.

use super::frame::{PREFIX_LEN, encode_prefix};
use socket2::Socket;
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::sync::{Mutex, MutexGuard, PoisonError};
use trunkline_plugin_sdk::{Header, Loan};

/// Up to this length, copying a payload behind its prefix is cheaper than a vectored write.
const FLATTEN_UP_TO: usize = 2 << 10;
/// Up to this length, copying a payload is cheaper than a system call of its own.
const HOLD_UP_TO: usize = 16 << 10;
/// Held frames leave once they add up to this, and no frame is taken while as much is unsent.
const BATCH_LEN: usize = 48 << 10;

/// An open connection's socket and what waits to be written to it.
pub(crate) struct Channel {
    pub socket: Socket,
    send_queue: Mutex<SendQueue>,
}

impl Channel {
    pub fn new(socket: Socket, max_write: usize) -> Self {
        let send_queue = Mutex::new(SendQueue {
            max_write,
            ..SendQueue::default()
        });
        Self { socket, send_queue }
    }

    #[inline]
    pub fn send_queue(&self) -> MutexGuard<'_, SendQueue> {
        self.send_queue
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Why bytes are still in a send queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Backlog {
    /// There are none.
    #[default]
    Empty,
    /// More frames are expected.
    Held,
    /// The socket is full.
    Blocked,
}

/// The unsent bytes are `buffer[start..end]`, then the rest of the loan.
#[derive(Default)]
pub(crate) struct SendQueue {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// A lent payload, and how much of it is sent.
    loan: Option<(Loan, usize)>,
    max_write: usize,
    pub backlog: Backlog,
    /// Loans that are sent, for the module to complete.
    pub repaid: Vec<Loan>,
    /// Why writing failed. The reader reports it, after delivering what had arrived.
    pub failure: Option<io::Error>,
    /// Counts frames taken and writes done, so that an observer can tell whether anything moved.
    pub activity: u32,
    /// Whether the flusher looks at this send queue every tick.
    pub watched: bool,
}

impl SendQueue {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.end < BATCH_LEN && self.loan.is_none() && self.failure.is_none()
    }

    /// Appends a frame's prefix, and returns the `reserved` bytes behind it.
    #[inline]
    fn append(&mut self, header: Header, len: usize, reserved: usize) -> &mut [u8] {
        self.activity = self.activity.wrapping_add(1);
        let (prefix, payload) = self.extend(PREFIX_LEN + reserved).split_at_mut(PREFIX_LEN);
        prefix.copy_from_slice(&encode_prefix(header, len));
        payload
    }

    #[inline]
    fn extend(&mut self, len: usize) -> &mut [u8] {
        let from = self.end;
        self.end += len;
        if self.end > self.buffer.len() {
            self.buffer.resize(self.end, 0);
        }
        &mut self.buffer[from..self.end]
    }

    /// Takes a frame whose payload `fill` writes.
    #[inline]
    pub fn pack(
        &mut self,
        socket: &Socket,
        header: Header,
        len: usize,
        more: bool,
        fill: impl FnOnce(&mut [u8]),
    ) {
        fill(self.append(header, len, len));
        match self.backlog {
            Backlog::Blocked => {}
            _ if more && self.end < BATCH_LEN => self.backlog = Backlog::Held,
            _ => self.flush(socket),
        }
    }

    /// Takes a frame, and copies what the socket does not take at once.
    #[inline]
    pub fn push(&mut self, socket: &Socket, header: Header, payload: &[u8], more: bool) {
        let len = payload.len();
        if len <= if more { HOLD_UP_TO } else { FLATTEN_UP_TO } {
            return self.pack(socket, header, len, more, |to| to.copy_from_slice(payload));
        }
        self.append(header, len, 0);
        let tail = &payload[self.write(socket, payload)..];
        self.extend(tail.len()).copy_from_slice(tail);
    }

    /// Takes a frame without copying it, and returns the loan if all of it is sent.
    pub fn lend(&mut self, socket: &Socket, header: Header, loan: Loan) -> Option<Loan> {
        self.append(header, loan.bytes().len(), 0);
        self.write_loan(socket, loan, 0)
    }

    /// Writes as much as the socket takes.
    #[inline]
    pub fn flush(&mut self, socket: &Socket) {
        if let Some((loan, sent)) = self.loan.take() {
            let repaid = self.write_loan(socket, loan, sent);
            self.repaid.extend(repaid);
        } else {
            self.write(socket, &[]);
        }
    }

    fn write_loan(&mut self, socket: &Socket, loan: Loan, sent: usize) -> Option<Loan> {
        let sent = sent + self.write(socket, &loan.bytes()[sent..]);
        if self.backlog == Backlog::Empty {
            return Some(loan);
        }
        self.loan = Some((loan, sent));
        None
    }

    /// Writes the buffer and then `payload`, and returns how much of `payload` went.
    #[inline]
    fn write(&mut self, socket: &Socket, payload: &[u8]) -> usize {
        let mut sent = 0;
        self.backlog = Backlog::Blocked;
        while self.start < self.end || sent < payload.len() {
            let first = at_most(&self.buffer[self.start..self.end], self.max_write);
            let second = at_most(&payload[sent..], self.max_write - first.len());
            let outcome = if second.is_empty() {
                socket.send_with_flags(first, libc::MSG_NOSIGNAL)
            } else {
                let parts = [first, second].map(IoSlice::new);
                socket.send_vectored_with_flags(&parts, libc::MSG_NOSIGNAL)
            };
            let (buffered, offered) = (first.len(), first.len() + second.len());
            let count = outcome.unwrap_or_else(|cause| self.refused(socket, cause));
            self.activity = self.activity.wrapping_add(u32::from(count != 0));
            self.start += count.min(buffered);
            sent += count.saturating_sub(buffered);
            if count < offered {
                return sent;
            }
        }
        (self.start, self.end, self.backlog) = (0, 0, Backlog::Empty);
        sent
    }

    /// Handles a write that took nothing.
    #[cold]
    fn refused(&mut self, socket: &Socket, cause: io::Error) -> usize {
        if cause.kind() != ErrorKind::WouldBlock {
            self.failure.get_or_insert(cause);
            // The reader then meets the end of the stream.
            let _ = socket.shutdown(Shutdown::Both);
        }
        0
    }

    /// Frees the buffer if it is empty.
    pub fn shrink(&mut self) {
        if self.end == 0 {
            self.buffer = Vec::new();
        }
    }

    /// Forgets all that is unsent, and returns the loan among it.
    pub fn abandon(&mut self) -> Option<Loan> {
        (self.start, self.end, self.backlog) = (0, 0, Backlog::Empty);
        self.loan.take().map(|(loan, _)| loan)
    }
}

#[inline]
fn at_most(bytes: &[u8], limit: usize) -> &[u8] {
    &bytes[..bytes.len().min(limit)]
}
