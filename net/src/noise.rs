//! Encrypted connections, by the Noise protocol.
//!
//! Each end runs a [`NoiseHandshake`] and gets a [`Sender`] and a [`Receiver`], which two threads may
//! use. On the wire every record follows its length in two big-endian bytes. If the ends have
//! [`Credentials`], the initiator ends the handshake with an empty record. That shows that its first
//! message was no replay, and that of the connections which it raced it has chosen this one.

use crate::stream::{Stream, send_short, send_some};
use crate::{Handshake, Interest};
use nix::poll::PollFlags;
use snow::{Builder, HandshakeState, StatelessTransportState};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;

/// The most bytes in one record.
pub const MAX_RECORD: usize = u16::MAX as usize - TAG_LEN;

const LENGTH_LEN: usize = 2;
const TAG_LEN: usize = 16;
/// A public key and a tag, which is all that a stranger can make us store.
const HANDSHAKE_LEN: usize = size_of::<PublicKey>() + TAG_LEN;

/// Returns when a socket may be ready. It can block, or make progress on other things meanwhile.
pub type Wait = fn(Interest<'_>) -> io::Result<()>;

/// An X25519 key.
pub type PublicKey = [u8; 32];

fn invalid(cause: snow::Error) -> io::Error {
    let text = format!("the other end is not the expected one ({cause})");
    io::Error::new(ErrorKind::InvalidData, text)
}

fn builder<'a>(pattern: &str) -> Result<Builder<'a>, snow::Error> {
    Ok(Builder::new(
        format!("Noise_{pattern}_25519_ChaChaPoly_BLAKE2s").parse()?,
    ))
}

/// A process's own keys.
pub struct KeyPair {
    private: Vec<u8>,
    /// What its peers must know.
    pub public: PublicKey,
}

impl KeyPair {
    /// Makes new keys.
    pub fn generate() -> io::Result<Self> {
        let pair = builder("KK").and_then(|builder| builder.generate_keypair());
        let snow::Keypair { private, public } =
            pair.map_err(|it| io::Error::other(it.to_string()))?;
        let public = public[..].try_into().map_err(io::Error::other)?;
        Ok(Self { private, public })
    }
}

/// How the ends know each other.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// They do not, so only eavesdroppers are kept out (the pattern NN).
    None,
    /// Both have this key (NNpsk0).
    SharedKey(&'a [u8; 32]),
    /// Each has its own keys and the other's public one (KK).
    PublicKeys(&'a KeyPair, &'a PublicKey),
}

/// A connection whose handshake is under way.
pub struct NoiseHandshake {
    stream: Stream,
    /// `None` once the keys are agreed, when they move to `cipher`.
    state: Option<Box<HandshakeState>>,
    cipher: Option<Arc<StatelessTransportState>>,
    needs_confirmation: bool,
}

impl NoiseHandshake {
    /// Both ends must give the same `prologue`, which names what they are going to say.
    pub fn new(
        socket: impl Into<Arc<Socket>>,
        credentials: Credentials<'_>,
        prologue: &[u8],
        is_initiator: bool,
    ) -> io::Result<Self> {
        let build = || {
            let builder = match credentials {
                Credentials::None => builder("NN")?,
                Credentials::SharedKey(key) => builder("NNpsk0")?.psk(0, key)?,
                Credentials::PublicKeys(own, theirs) => builder("KK")?
                    .local_private_key(&own.private)?
                    .remote_public_key(theirs)?,
            };
            match builder.prologue(prologue)? {
                builder if is_initiator => builder.build_initiator(),
                builder => builder.build_responder(),
            }
        };
        Ok(Self {
            stream: Stream::new(socket),
            state: Some(Box::new(build().map_err(invalid)?)),
            cipher: None,
            needs_confirmation: !matches!(credentials, Credentials::None),
        })
    }
}

impl Handshake for NoiseHandshake {
    type Output = (Sender, Receiver);

    fn socket(&self) -> &Socket {
        &self.stream.socket
    }

    fn advance(&mut self) -> io::Result<Self::Output> {
        while let Some(state) = self.state.as_mut().filter(|it| !it.is_handshake_finished()) {
            if state.is_my_turn() {
                let frame = frame(HANDSHAKE_LEN, |room| state.write_message(&[], room))?;
                send_short(&self.stream.socket, &frame)?;
            } else {
                let frame = receive_frame(&mut self.stream, HANDSHAKE_LEN)?;
                state.read_message(&frame, &mut []).map_err(invalid)?;
            }
        }
        if let Some(state) = self.state.take() {
            self.cipher = Some(Arc::new(
                state.into_stateless_transport_mode().map_err(invalid)?,
            ));
        }
        let cipher = self.cipher.as_ref().ok_or(ErrorKind::NotConnected)?;
        let half = || Half {
            stream: Stream::new(self.stream.socket.clone()),
            cipher: cipher.clone(),
            nonce: 0,
        };
        let (mut sender, mut receiver) = (Sender(half()), Receiver(half()));
        if self.needs_confirmation && cipher.is_initiator() {
            sender.send(&[], |_| Err(ErrorKind::WriteZero.into()))?;
        } else if self.needs_confirmation {
            receiver.decrypt(&receive_frame(&mut self.stream, TAG_LEN)?)?;
        }
        Ok((sender, receiver))
    }
}

/// What `encrypt` makes of `len` bytes, after its length.
fn frame(
    len: usize,
    encrypt: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>,
) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; LENGTH_LEN + len + TAG_LEN];
    let len = encrypt(&mut frame[LENGTH_LEN..]).map_err(invalid)?;
    frame[..LENGTH_LEN].copy_from_slice(&(len as u16).to_be_bytes());
    frame.truncate(LENGTH_LEN + len);
    Ok(frame)
}

/// The next frame without its length; `WouldBlock` until it is whole.
fn receive_frame(stream: &mut Stream, limit: usize) -> io::Result<Vec<u8>> {
    let length = stream.peek(LENGTH_LEN)?;
    match usize::from(u16::from_be_bytes([length[0], length[1]])) {
        len if len > limit => Err(invalid(snow::Error::Input)),
        len => Ok(stream.receive(LENGTH_LEN + len)?.split_off(LENGTH_LEN)),
    }
}

struct Half {
    stream: Stream,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

/// The sending half of a connection.
pub struct Sender(Half);

impl Sender {
    /// Sends a record of at most [`MAX_RECORD`] bytes, and calls `wait` whenever the socket is full.
    pub fn send(&mut self, record: &[u8], wait: Wait) -> io::Result<()> {
        let Half {
            stream,
            cipher,
            nonce,
        } = &mut self.0;
        let frame = frame(record.len(), |room| {
            cipher.write_message(*nonce, record, room)
        })?;
        *nonce += 1;
        send_all(&stream.socket, &frame, wait)
    }

    /// The socket of both halves.
    pub fn socket(&self) -> &Arc<Socket> {
        &self.0.stream.socket
    }

    /// Whether this end began the handshake.
    pub fn is_initiator(&self) -> bool {
        self.0.cipher.is_initiator()
    }
}

/// The receiving half of a connection.
pub struct Receiver(Half);

impl Receiver {
    /// Receives a record, and calls `wait` whenever the socket is empty.
    pub fn receive(&mut self, wait: Wait) -> io::Result<Vec<u8>> {
        let socket = self.0.stream.socket.clone();
        let frame = await_input(&socket, wait, || {
            receive_frame(&mut self.0.stream, usize::MAX)
        })?;
        self.decrypt(&frame)
    }

    fn decrypt(&mut self, frame: &[u8]) -> io::Result<Vec<u8>> {
        let mut record = vec![0; frame.len()];
        let len = self.0.cipher.read_message(self.0.nonce, frame, &mut record);
        record.truncate(len.map_err(invalid)?);
        self.0.nonce += 1;
        Ok(record)
    }
}

/// Draws lots over a connected socket whose ends are equals, and runs a handshake without
/// credentials. Each end gives its own random `lot`.
pub fn handshake_as_equals(
    socket: Socket,
    lot: [u8; 16],
    prologue: &[u8],
    wait: Wait,
) -> io::Result<(Sender, Receiver)> {
    let socket = Arc::new(socket);
    let mut stream = Stream::new(socket.clone());
    let frame = [&(lot.len() as u16).to_be_bytes(), &lot[..]].concat();
    send_all(&socket, &frame, wait)?;
    let theirs = await_input(&socket, wait, || receive_frame(&mut stream, lot.len()))?;
    let is_initiator = lot[..] < theirs[..];
    let mut handshake =
        NoiseHandshake::new(socket.clone(), Credentials::None, prologue, is_initiator)?;
    await_input(&socket, wait, || handshake.advance())
}

fn send_all(socket: &Socket, mut bytes: &[u8], wait: Wait) -> io::Result<()> {
    while !bytes.is_empty() {
        let interest = (socket.as_fd(), PollFlags::POLLOUT);
        bytes = &bytes[retry(interest, wait, || send_some(socket, bytes))?..];
    }
    Ok(())
}

fn await_input<T>(
    socket: &Socket,
    wait: Wait,
    step: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    retry((socket.as_fd(), PollFlags::POLLIN), wait, step)
}

fn retry<T>(
    interest: Interest<'_>,
    wait: Wait,
    mut step: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match step() {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => wait(interest)?,
            outcome => return outcome,
        }
    }
}

/// The frames must be the start of `bytes`, and no bytes may pass for an initiator that has the key.
#[cfg(fuzzing)]
pub fn fuzz(mut bytes: &[u8]) {
    use crate::stream::socket_holding;
    let ((ours, _theirs), (accepted, _dialled)) = (socket_holding(bytes), socket_holding(bytes));
    let handshake = NoiseHandshake::new(accepted, Credentials::SharedKey(&[7; 32]), &[], false);
    let mut handshake = handshake.unwrap();
    assert!(handshake.advance().is_err() && handshake.cipher.is_none());
    let mut stream = Stream::new(ours);
    while let Ok(frame) = receive_frame(&mut stream, usize::MAX) {
        bytes = bytes[LENGTH_LEN..].strip_prefix(&*frame).unwrap();
    }
}
