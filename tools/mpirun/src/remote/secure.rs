//! A TCP connection that is authenticated and encrypted, by the Noise protocol's KK pattern.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use snow::{Builder, HandshakeState, StatelessTransportState};

/// The most bytes in one record.
pub const MAX_RECORD: usize = u16::MAX as usize - TAG;

const TAG: usize = 16;
const PATTERN: &str = "Noise_KK_25519_ChaChaPoly_BLAKE2s";
/// Each side's part of the handshake: a public key and a tag, after their length.
pub const HANDSHAKE_BYTES: usize = 2 + 32 + TAG;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection whose peer's kernel has been silent for this long is broken.
pub const SILENCE: Duration = Duration::from_secs(4);

pub type PublicKey = [u8; 32];

/// A process's key pair, made for one job.
pub struct Keys {
    private: Vec<u8>,
    pub public: PublicKey,
}

fn invalid(error: snow::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}

fn builder<'a>() -> io::Result<Builder<'a>> {
    Ok(Builder::new(PATTERN.parse().map_err(invalid)?))
}

impl Keys {
    pub fn generate() -> io::Result<Self> {
        let pair = builder()?.generate_keypair().map_err(invalid)?;
        let public = pair
            .public
            .as_slice()
            .try_into()
            .map_err(io::Error::other)?;
        Ok(Self {
            private: pair.private,
            public,
        })
    }

    /// Proves who we are and checks that the other end is `peer`. The side that dialled initiates.
    pub fn handshake(
        &self,
        mut socket: TcpStream,
        peer: &PublicKey,
        initiate: bool,
    ) -> io::Result<(Sender, Receiver)> {
        configure(&socket)?;
        let builder = (builder()?.local_private_key(&self.private))
            .and_then(|builder| builder.remote_public_key(peer))
            .map_err(invalid)?;
        let state = if initiate {
            builder.build_initiator()
        } else {
            builder.build_responder()
        };
        let mut state = state.map_err(invalid)?;
        while !state.is_handshake_finished() {
            step(&mut state, &mut socket)?;
        }
        let cipher = Arc::new(state.into_stateless_transport_mode().map_err(invalid)?);
        let socket = Arc::new(socket);
        let half = || Half {
            socket: socket.clone(),
            cipher: cipher.clone(),
            nonce: 0,
        };
        Ok((Sender(half()), Receiver(half())))
    }
}

/// Liveness is left to the kernels, so that a stopped or busy process is not taken for dead.
fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
    setsockopt(socket, sockopt::KeepAlive, &true)?;
    setsockopt(socket, sockopt::TcpKeepIdle, &2)?;
    setsockopt(socket, sockopt::TcpKeepInterval, &1)?;
    Ok(setsockopt(
        socket,
        sockopt::TcpUserTimeout,
        &(SILENCE.as_millis() as u32),
    )?)
}

fn step(state: &mut HandshakeState, socket: &mut TcpStream) -> io::Result<()> {
    let mut frame = [0; HANDSHAKE_BYTES + TAG];
    if state.is_my_turn() {
        let length = state.write_message(&[], &mut frame[2..]).map_err(invalid)?;
        frame[..2].copy_from_slice(&(length as u16).to_be_bytes());
        socket.write_all(&frame[..HANDSHAKE_BYTES])
    } else {
        socket.read_exact(&mut frame[..HANDSHAKE_BYTES])?;
        state
            .read_message(&frame[2..HANDSHAKE_BYTES], &mut [])
            .map(drop)
            .map_err(invalid)
    }
}

struct Half {
    socket: Arc<TcpStream>,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

pub struct Sender(Half);
pub struct Receiver(Half);

/// Ends a connection when dropped, whichever threads are using it.
pub struct Hangup(Arc<TcpStream>);

impl Drop for Hangup {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Sender {
    pub fn send(&mut self, record: &[u8]) -> io::Result<()> {
        let Half {
            socket,
            cipher,
            nonce,
        } = &mut self.0;
        let mut frame = vec![0; 2 + record.len() + TAG];
        let length = cipher
            .write_message(*nonce, record, &mut frame[2..])
            .map_err(invalid)?;
        *nonce += 1;
        frame[..2].copy_from_slice(&(length as u16).to_be_bytes());
        (&**socket).write_all(&frame)
    }

    pub fn hangup(&self) -> Hangup {
        Hangup(self.0.socket.clone())
    }
}

impl Receiver {
    pub fn receive(&mut self) -> io::Result<Vec<u8>> {
        let Half {
            socket,
            cipher,
            nonce,
        } = &mut self.0;
        let mut length = [0; 2];
        (&**socket).read_exact(&mut length)?;
        let mut frame = vec![0; u16::from_be_bytes(length).into()];
        (&**socket).read_exact(&mut frame)?;
        let mut record = vec![0; frame.len()];
        let length = cipher
            .read_message(*nonce, &frame, &mut record)
            .map_err(invalid)?;
        *nonce += 1;
        record.truncate(length);
        Ok(record)
    }

    /// Lifts the handshake's time limit.
    pub fn wait_for_ever(&self) -> io::Result<()> {
        self.0.socket.set_read_timeout(None)
    }
}
