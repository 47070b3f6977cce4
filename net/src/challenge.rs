//! The handshake by which two ranks prove that they know the listener's job secret.
//!
//! 1. The [`Client`] sends its hello: the magic, its id, the number of its dial and a nonce.
//! 2. The [`Server`] sends a hello of its own, with dial number 0, and its proof.
//! 3. The client sends its proof.
//! 4. The server answers the [`Request`] with a [`Reply`], which settles simultaneous connects.
//!
//! A proof signs the prover's role and both hellos. So the secret never travels, and a proof is of
//! no use on another connection.

use crate::Handshake;
use crate::signature::{self, Secret, Signature};
use crate::stream::{Stream, send_short};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// Ends in the version of the wire format.
const MAGIC: &[u8; 8] = b"TRNKLN\x00\x01";
const HELLO_LEN: usize = 40;
const PROOF_LEN: usize = size_of::<Signature>();
const SERVER_ROLE: &[u8] = b"L";
const CLIENT_ROLE: &[u8] = b"C";
const CROSSED: u64 = u64::MAX;

fn word(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

fn invalid(text: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, text)
}

fn hello(sender: u64, epoch: u64) -> io::Result<Vec<u8>> {
    let mut hello = [*MAGIC, sender.to_le_bytes(), epoch.to_le_bytes()].concat();
    hello.resize(HELLO_LEN, 0);
    getrandom::fill(&mut hello[24..]).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(hello)
}

/// The sender and the dial number in a hello.
fn read_hello(hello: &[u8]) -> io::Result<(u64, u64)> {
    let words = hello
        .strip_prefix(MAGIC)
        .map(|it| (word(it, 0), word(it, 8)));
    words.ok_or_else(|| invalid("another program or version answered"))
}

/// The process that listens.
#[derive(Clone, Copy)]
pub struct Identity {
    /// Its process id, which is unique among jobs.
    pub id: u64,
    /// Its job's secret.
    pub secret: Secret,
}

/// The server's last word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Frames follow. The server's own dials up to this number are void.
    Accepted(u64),
    /// The server's own dial wins, and is about to arrive.
    Crossed,
}

/// The end that dials. It yields the reply, and the socket, which the handshake shares until
/// dropped.
pub struct Client {
    stream: Stream,
    server: Identity,
    hello: Vec<u8>,
    messages_sent: u8,
}

impl Client {
    /// For dial number `epoch` of the process `own_id`.
    pub fn new(socket: Socket, own_id: u64, epoch: u64, server: Identity) -> io::Result<Self> {
        Ok(Self {
            stream: Stream::new(socket),
            server,
            hello: hello(own_id, epoch)?,
            messages_sent: 0,
        })
    }
}

impl Handshake for Client {
    type Output = (Reply, Arc<Socket>);

    fn socket(&self) -> &Socket {
        &self.stream.socket
    }

    fn advance(&mut self) -> io::Result<Self::Output> {
        if self.messages_sent == 0 {
            send_short(self.socket(), &self.hello)?;
            self.messages_sent = 1;
        }
        if self.messages_sent == 1 {
            let challenge = self.stream.receive(HELLO_LEN + PROOF_LEN)?;
            let (theirs, proof) = challenge.split_at(HELLO_LEN);
            let secret = &self.server.secret;
            if read_hello(theirs)?.0 != self.server.id {
                return Err(invalid("another process answered"));
            } else if !signature::verify(secret, &[SERVER_ROLE, &self.hello, theirs], proof) {
                return Err(invalid("the listener does not know the job's secret"));
            }
            let own_proof = signature::sign(secret, &[CLIENT_ROLE, &self.hello, theirs]);
            send_short(self.socket(), &own_proof)?;
            self.messages_sent = 2;
        }
        let reply = match word(&self.stream.receive(size_of::<u64>())?, 0) {
            CROSSED => Reply::Crossed,
            epoch => Reply::Accepted(epoch),
        };
        Ok((reply, self.stream.socket.clone()))
    }

    fn is_committed(&self) -> bool {
        self.messages_sent == 2
    }
}

/// The end that has accepted.
pub struct Server {
    stream: Stream,
    own: Identity,
    /// Both hellos, once the challenge has been sent.
    hellos: Vec<u8>,
}

impl Server {
    /// For a socket that the process `own` has accepted.
    pub fn new(socket: Socket, own: Identity) -> Self {
        Self {
            stream: Stream::new(socket),
            own,
            hellos: Vec::new(),
        }
    }
}

impl Handshake for Server {
    type Output = Request;

    fn socket(&self) -> &Socket {
        &self.stream.socket
    }

    fn advance(&mut self) -> io::Result<Request> {
        let secret = &self.own.secret;
        if self.hellos.is_empty() {
            let theirs = self.stream.receive(HELLO_LEN)?;
            read_hello(&theirs)?;
            self.hellos = [theirs, hello(self.own.id, 0)?].concat();
            let proof = signature::sign(secret, &[SERVER_ROLE, &self.hellos]);
            send_short(self.socket(), &[&self.hellos[HELLO_LEN..], &proof].concat())?;
        }
        let proof = self.stream.receive(PROOF_LEN)?;
        if !signature::verify(secret, &[CLIENT_ROLE, &self.hellos], &proof) {
            return Err(invalid("the client does not know the job's secret"));
        }
        let ((id, epoch), socket) = (read_hello(&self.hellos)?, self.stream.socket.clone());
        Ok(Request { id, epoch, socket })
    }
}

/// A client that has proven itself and waits for the reply.
pub struct Request {
    /// Its process id.
    pub id: u64,
    /// The number of its dial.
    pub epoch: u64,
    socket: Arc<Socket>,
}

impl Request {
    /// Ends the handshake.
    pub fn answer(self, reply: Reply) -> io::Result<Arc<Socket>> {
        let word = match reply {
            Reply::Accepted(epoch) => epoch,
            Reply::Crossed => CROSSED,
        };
        send_short(&self.socket, &word.to_le_bytes()).map(|()| self.socket)
    }
}

/// No bytes may pass for a peer that knows the secret.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    use crate::stream::socket_holding;
    let server = Identity {
        id: 1,
        secret: [7; 32],
    };
    let ((ours, _theirs), (accepted, _dialled)) = (socket_holding(bytes), socket_holding(bytes));
    let mut client = Client::new(ours, 2, 1, server).unwrap();
    assert!(client.advance().is_err() && !client.is_committed());
    assert!(Server::new(accepted, server).advance().is_err());
}
