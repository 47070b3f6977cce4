//! An encrypted connection between two jobs' leaders, by the Noise protocol's NN pattern.
//!
//! Through a port, both ends also prove that they know its key. Every wait makes progress.

use crate::Error;
use crate::progress::await_sockets;
use nix::poll::PollFlags;
use snow::{Builder, HandshakeState, TransportState};
use socket2::Socket;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

const KEYED: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const UNKEYED: &str = "Noise_NN_25519_ChaChaPoly_BLAKE2s";
/// Changes with what the leaders say to each other.
const PROLOGUE: &[u8] = b"trunkline-join-1";
const TAG_LEN: usize = 16;
/// A public key and a tag, which is all that a stranger can make us store.
const GREETING_LEN: usize = 32 + TAG_LEN;
const MAX_RECORD: usize = u16::MAX as usize;
/// Room for a million passports.
const MAX_MESSAGE: usize = 1 << 30;

fn invalid(cause: snow::Error) -> io::Error {
    let text = format!("the other end is not the expected one ({cause})");
    io::Error::new(ErrorKind::InvalidData, text)
}

/// Records of up to 64 KiB, each after its length. The socket's own flags are left alone.
struct Records {
    socket: Socket,
    partial: Vec<u8>,
}

impl Records {
    fn send(&self, record: &[u8]) -> io::Result<()> {
        let frame = [&(record.len() as u16).to_be_bytes(), record].concat();
        let mut rest = &frame[..];
        while !rest.is_empty() {
            match (self.socket).send_with_flags(rest, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    await_sockets(&[(self.socket.as_raw_fd(), PollFlags::POLLOUT)], None);
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// The next record, if it has all come. Reads nothing beyond it.
    fn try_receive(&mut self, limit: usize) -> io::Result<Option<Vec<u8>>> {
        loop {
            let len = self.partial.first_chunk().copied().map(u16::from_be_bytes);
            let wanted = 2 + usize::from(len.unwrap_or(0));
            if wanted > 2 + limit {
                return Err(invalid(snow::Error::Input));
            }
            if self.partial.len() == wanted {
                return Ok(Some(std::mem::take(&mut self.partial).split_off(2)));
            }
            let missing = (wanted - self.partial.len()) as u64;
            match Impatient(&self.socket)
                .take(missing)
                .read_to_end(&mut self.partial)
            {
                Ok(0) => return Err(io::Error::other("the other end hung up")),
                Ok(_) => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(cause) => return Err(cause),
            }
        }
    }

    fn receive(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        loop {
            match self.try_receive(limit)? {
                Some(record) => return Ok(record),
                None => await_sockets(&[(self.socket.as_raw_fd(), PollFlags::POLLIN)], None),
            }
        }
    }
}

/// Reads without blocking, even from a blocking socket.
struct Impatient<'a>(&'a Socket);

impl Read for Impatient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let flags = nix::sys::socket::MsgFlags::MSG_DONTWAIT;
        Ok(nix::sys::socket::recv(self.0.as_raw_fd(), buffer, flags)?)
    }
}

/// A connection whose handshake is under way.
pub(super) struct Handshake {
    records: Records,
    noise: Box<HandshakeState>,
}

impl Handshake {
    pub fn new(socket: Socket, key: Option<&[u8; 32]>, calling: bool) -> io::Result<Self> {
        let start = || {
            let builder = match key {
                Some(key) => Builder::new(KEYED.parse()?).psk(0, key)?,
                None => Builder::new(UNKEYED.parse()?),
            };
            match builder.prologue(PROLOGUE)? {
                builder if calling => builder.build_initiator(),
                builder => builder.build_responder(),
            }
        };
        let partial = Vec::new();
        Ok(Self {
            records: Records { socket, partial },
            noise: Box::new(start().map_err(invalid)?),
        })
    }

    pub fn socket(&self) -> &Socket {
        &self.records.socket
    }

    /// Goes on as far as it can without waiting. Returns whether it is finished.
    pub fn advance(&mut self) -> io::Result<bool> {
        while !self.noise.is_handshake_finished() {
            if self.noise.is_my_turn() {
                let mut record = [0; GREETING_LEN + TAG_LEN];
                let len = self.noise.write_message(&[], &mut record);
                self.records.send(&record[..len.map_err(invalid)?])?;
            } else if let Some(record) = self.records.try_receive(GREETING_LEN)? {
                self.noise.read_message(&record, &mut []).map_err(invalid)?;
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The caller's empty first message, once it has come. It shows that the greeting was no
    /// replay, and that the caller has chosen this connection.
    pub fn try_receive_confirmation(&mut self) -> io::Result<Option<Vec<u8>>> {
        match self.advance()? {
            true => self.records.try_receive(TAG_LEN),
            false => Ok(None),
        }
    }

    /// Ends the answering side's handshake.
    pub fn check(self, confirmation: &[u8]) -> io::Result<Line> {
        let mut line = self.into_line()?;
        line.decrypt(confirmation)?;
        Ok(line)
    }

    /// Ends the calling side's handshake.
    pub fn confirm(self) -> io::Result<Line> {
        let mut line = self.into_line()?;
        line.send(&[])?;
        Ok(line)
    }

    fn into_line(self) -> io::Result<Line> {
        Ok(Line {
            records: self.records,
            noise: self.noise.into_transport_mode().map_err(invalid)?,
        })
    }
}

/// An encrypted connection with the leader of another job.
pub struct Line {
    records: Records,
    noise: TransportState,
}

impl Line {
    /// Makes a line on a connected stream socket, whose other end does the same. It leaves no byte
    /// unread. The program vouches for the other end; only eavesdroppers are kept out.
    pub fn over(socket: BorrowedFd<'_>) -> Result<Self, Error> {
        let lot = super::random::<16>()?;
        let make = || {
            let (socket, partial) = (socket.try_clone_to_owned()?.into(), Vec::new());
            let mut records = Records { socket, partial };
            records.send(&lot)?;
            let calling = lot[..] < records.receive(lot.len())?[..];
            let mut handshake = Handshake::new(records.socket, None, calling)?;
            while !handshake.advance()? {
                await_sockets(&[readable(handshake.socket())], None);
            }
            handshake.into_line()
        };
        make().map_err(|cause| Error::new(format!("cannot join over the socket: {cause}")))
    }

    /// Sends `message`, and returns the one that the other end sends.
    pub fn swap(&mut self, message: &[u8]) -> Result<Vec<u8>, Error> {
        // They take turns, or two long messages would block each other.
        let swapped = if self.noise.is_initiator() {
            self.send(message).and_then(|()| self.receive())
        } else {
            (self.receive()).and_then(|theirs| self.send(message).map(|()| theirs))
        };
        swapped.map_err(|cause| Error::new(format!("lost the other job while joining: {cause}")))
    }

    /// An empty record ends a message.
    fn send(&mut self, message: &[u8]) -> io::Result<()> {
        for piece in message.chunks(MAX_RECORD - TAG_LEN).chain([&[][..]]) {
            let mut record = vec![0; piece.len() + TAG_LEN];
            (self.noise.write_message(piece, &mut record)).map_err(invalid)?;
            self.records.send(&record)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut message = Vec::new();
        while message.len() <= MAX_MESSAGE {
            let record = self.records.receive(MAX_RECORD)?;
            match self.decrypt(&record)? {
                piece if piece.is_empty() => return Ok(message),
                piece => message.extend(piece),
            }
        }
        Err(io::Error::other("its message is over 1 GiB"))
    }

    fn decrypt(&mut self, record: &[u8]) -> io::Result<Vec<u8>> {
        let mut piece = vec![0; record.len()];
        let len = self.noise.read_message(record, &mut piece);
        piece.truncate(len.map_err(invalid)?);
        Ok(piece)
    }
}

pub(super) fn readable(socket: &Socket) -> (RawFd, PollFlags) {
    (socket.as_raw_fd(), PollFlags::POLLIN)
}

/// The records must be the start of `bytes`, and no bytes may pass for a caller that has the key.
#[cfg(fuzzing)]
pub(super) fn fuzz_caller(bytes: &[u8]) {
    let (ours, theirs) = Socket::pair(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap();
    theirs.send(bytes).unwrap();
    if bytes.len().is_multiple_of(2) {
        let mut handshake = Handshake::new(ours, Some(&[7; 32]), false).unwrap();
        assert!(!matches!(handshake.advance(), Ok(true)));
        return;
    }
    let (mut rest, partial) = (bytes, Vec::new());
    let mut records = Records {
        socket: ours,
        partial,
    };
    while let Ok(Some(record)) = records.try_receive(MAX_RECORD) {
        rest = rest[2..].strip_prefix(&*record).unwrap();
    }
}
