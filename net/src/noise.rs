//! Encrypted connections, by the Noise protocol.
//!
//! Each end runs a [`NoiseHandshake`] and gets a [`NoiseStream`], on which one thread may send
//! while another receives. On the wire every record follows its length in two big-endian bytes. If
//! the ends have [`Credentials`], the initiator ends the handshake with an empty record. That shows
//! that its first message was no replay, and that of the connections which it raced it has chosen
//! this one.

use crate::handshake::{Handshake, Interest, READ, WRITE};
use crate::stream::{Stream, send_short, send_some};
use nix::poll::PollFlags;
use snow::params::{DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::{Builder, HandshakeState, StatelessTransportState};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    let name = format!("Noise_{pattern}_25519_ChaChaPoly_BLAKE2s");
    name.parse().map(Builder::new)
}

fn curve() -> io::Result<Box<dyn snow::types::Dh>> {
    let curve = DefaultResolver.resolve_dh(&DHChoice::Curve25519);
    Ok(curve.ok_or(ErrorKind::Unsupported)?)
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

    /// The keys that follow from `seed`, which is as secret as they are.
    pub fn from_seed(seed: &[u8; 32]) -> io::Result<Self> {
        let mut curve = curve()?;
        curve.set(seed);
        let public = curve.pubkey().try_into().map_err(io::Error::other)?;
        let private = seed.to_vec();
        Ok(Self { private, public })
    }

    /// A seed that only the owners of these keys and of `peer` can compute. Either may give it to a
    /// third process, which can then prove to the other that it was sent.
    pub fn shared_seed(&self, peer: &PublicKey) -> io::Result<[u8; 32]> {
        let (mut curve, mut seed) = (curve()?, [0; 32]);
        curve.set(&self.private);
        curve.dh(peer, &mut seed).map_err(invalid)?;
        let hash = DefaultResolver.resolve_hash(&HashChoice::Blake2s);
        let mut hash = hash.ok_or(ErrorKind::Unsupported)?;
        hash.input(b"trunkline shared seed");
        hash.input(&seed);
        hash.result(&mut seed);
        Ok(seed)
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
    /// `None` once the keys are agreed, when they move to `agreed`.
    state: Option<Box<HandshakeState>>,
    agreed: Option<NoiseStream>,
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
            agreed: None,
            needs_confirmation: !matches!(credentials, Credentials::None),
        })
    }
}

impl Handshake for NoiseHandshake {
    type Output = NoiseStream;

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
            self.agreed = Some(NoiseStream {
                socket: self.stream.socket.clone(),
                cipher: state.into_stateless_transport_mode().map_err(invalid)?,
                nonces: Default::default(),
            });
        }
        match self.agreed.as_ref().filter(|_| self.needs_confirmation) {
            Some(it) if it.is_initiator() => it.send(&[], |_| Err(ErrorKind::WriteZero.into()))?,
            Some(it) => drop(it.decrypt(&receive_frame(&mut self.stream, TAG_LEN)?)?),
            None => {}
        }
        Ok(self.agreed.take().ok_or(ErrorKind::NotConnected)?)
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

/// An encrypted connection.
pub struct NoiseStream {
    socket: Arc<Socket>,
    cipher: StatelessTransportState,
    /// How many records have been sent, and how many received. They order no other memory.
    nonces: [AtomicU64; 2],
}

impl NoiseStream {
    /// Makes one without credentials on a connected socket whose ends are equals. Each gives a
    /// random `lot`, and the lower initiates.
    pub fn between_equals(
        socket: Socket,
        lot: [u8; 16],
        prologue: &[u8],
        wait: Wait,
    ) -> io::Result<Self> {
        let socket = Arc::new(socket);
        let mut stream = Stream::new(socket.clone());
        send_all(&socket, &[&16u16.to_be_bytes(), &lot[..]].concat(), wait)?;
        let theirs = retry(&socket, READ, wait, || receive_frame(&mut stream, 16))?;
        let is_lower = lot[..] < theirs[..];
        let mut handshake =
            NoiseHandshake::new(stream.socket, Credentials::None, prologue, is_lower)?;
        retry(&socket, READ, wait, || handshake.advance())
    }

    /// Sends a record of at most [`MAX_RECORD`] bytes, and calls `wait` whenever the socket is
    /// full.
    pub fn send(&self, record: &[u8], wait: Wait) -> io::Result<()> {
        let nonce = self.nonces[0].fetch_add(1, Relaxed);
        let encrypt = |room: &mut [u8]| self.cipher.write_message(nonce, record, room);
        send_all(&self.socket, &frame(record.len(), encrypt)?, wait)
    }

    /// Receives a record, and calls `wait` whenever the socket is empty. An error ends the
    /// connection.
    pub fn receive(&self, wait: Wait) -> io::Result<Vec<u8>> {
        let mut stream = Stream::new(self.socket.clone());
        let receive = || receive_frame(&mut stream, usize::MAX);
        self.decrypt(&retry(&self.socket, READ, wait, receive)?)
    }

    fn decrypt(&self, frame: &[u8]) -> io::Result<Vec<u8>> {
        let (nonce, mut record) = (self.nonces[1].fetch_add(1, Relaxed), vec![0; frame.len()]);
        let len = self.cipher.read_message(nonce, frame, &mut record);
        record.truncate(len.map_err(invalid)?);
        Ok(record)
    }

    /// The socket below it.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Whether this end began the handshake.
    pub fn is_initiator(&self) -> bool {
        self.cipher.is_initiator()
    }
}

fn send_all(socket: &Socket, mut bytes: &[u8], wait: Wait) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[retry(socket, WRITE, wait, || send_some(socket, bytes))?..];
    }
    Ok(())
}

/// Repeats `step`, with a wait for `events` in between, for as long as it would block.
fn retry<T>(
    socket: &Socket,
    events: PollFlags,
    wait: Wait,
    mut step: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match step() {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => wait((socket.as_fd(), events))?,
            outcome => return outcome,
        }
    }
}

/// The frames must be the start of `bytes`, and no bytes may pass for an initiator that has the
/// key.
#[cfg(fuzzing)]
pub fn fuzz(mut bytes: &[u8]) {
    use crate::stream::socket_holding;
    let ((ours, _theirs), (accepted, _dialled)) = (socket_holding(bytes), socket_holding(bytes));
    let handshake = NoiseHandshake::new(accepted, Credentials::SharedKey(&[7; 32]), &[], false);
    let mut handshake = handshake.unwrap();
    assert!(handshake.advance().is_err() && handshake.agreed.is_none());
    let mut stream = Stream::new(ours);
    while let Ok(frame) = receive_frame(&mut stream, usize::MAX) {
        bytes = bytes[LENGTH_LEN..].strip_prefix(&*frame).unwrap();
    }
}
