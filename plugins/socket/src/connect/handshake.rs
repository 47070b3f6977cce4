//! The four messages that open a connection.
//!
//! 1. The caller's [`Hello`]: who it is, and a nonce.
//! 2. The listener's [`Challenge`]: who it is, a nonce, and its proof.
//! 3. The caller's [`Proof`].
//! 4. The listener's [`Verdict`], which settles simultaneous connects.
//!
//! A proof is an HMAC, under the listener's job secret, of the prover's role, both names and both
//! nonces. So the secret never travels, and a proof is of no use on another connection.

use hmac::{Hmac, Mac};
use sha2::Sha256;
use socket2::Socket;
use std::io::{self, ErrorKind, Read};
use trunkline_plugin_sdk::{PeerId, Process};

/// Ends in the version of the wire format.
const MAGIC: &[u8; 8] = b"TRNKLN\x00\x01";

fn word(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

fn invalid(text: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, text)
}

/// The magic, the sender's name, the number of its dial (0 from a listener) and its nonce.
#[derive(Clone, Copy)]
pub(super) struct Hello([u8; Self::LEN]);

impl Hello {
    pub const LEN: usize = 40;

    pub fn new(sender: PeerId, epoch: u64) -> io::Result<Self> {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(MAGIC);
        bytes[8..16].copy_from_slice(&sender.to_le_bytes());
        bytes[16..24].copy_from_slice(&epoch.to_le_bytes());
        getrandom::fill(&mut bytes[24..]).map_err(|cause| io::Error::other(cause.to_string()))?;
        Ok(Self(bytes))
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let hello = bytes.first_chunk().filter(|bytes| bytes.starts_with(MAGIC));
        let hello = hello.ok_or_else(|| invalid("another program or version answered"))?;
        Ok(Self(*hello))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn sender(&self) -> PeerId {
        word(&self.0, 8)
    }

    pub fn epoch(&self) -> u64 {
        word(&self.0, 16)
    }
}

/// What both sides have said so far.
#[derive(Clone, Copy)]
pub(super) struct Challenge {
    pub caller: Hello,
    listener: Hello,
}

pub(super) type Proof = [u8; 32];

impl Challenge {
    pub const LEN: usize = Hello::LEN + size_of::<Proof>();

    /// The listener's state after `caller`'s hello, and its answer.
    pub fn pose(caller: Hello, listener: &Process) -> io::Result<(Self, Vec<u8>)> {
        let challenge = Self {
            caller,
            listener: Hello::new(listener.id, 0)?,
        };
        let proof = challenge.mac(b'L', listener).finalize().into_bytes();
        Ok((challenge, [challenge.listener.bytes(), &proof].concat()))
    }

    /// Checks that `message` comes from `listener`, and returns the caller's proof.
    pub fn answer(caller: Hello, message: &[u8], listener: &Process) -> io::Result<Proof> {
        let challenge = Self {
            caller,
            listener: Hello::decode(message)?,
        };
        if challenge.listener.sender() != listener.id {
            return Err(invalid("another process answered"));
        }
        let expected = challenge.mac(b'L', listener);
        let proven = expected.verify_slice(&message[Hello::LEN..]);
        proven.map_err(|_| invalid("the listener does not know the job's secret"))?;
        Ok(challenge.mac(b'C', listener).finalize().into_bytes().into())
    }

    /// Checks the caller's proof.
    pub fn verify(&self, proof: &[u8], listener: &Process) -> io::Result<()> {
        let proven = self.mac(b'C', listener).verify_slice(proof);
        proven.map_err(|_| invalid("the caller does not know the job's secret"))
    }

    fn mac(&self, role: u8, listener: &Process) -> Hmac<Sha256> {
        Hmac::new_from_slice(&listener.secret)
            .map(|mac: Hmac<Sha256>| mac.chain_update([role]))
            .expect("HMAC takes keys of any length")
            .chain_update(self.caller.bytes())
            .chain_update(self.listener.bytes())
    }
}

/// The listener's last word.
#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    /// Frames follow. The listener's own dials up to number `epoch` are void.
    Accepted { epoch: u64 },
    /// The listener's own dial wins, and is about to arrive.
    Crossed,
}

impl Verdict {
    pub(super) const LEN: usize = 8;

    pub(super) fn encode(self) -> [u8; Self::LEN] {
        match self {
            Self::Accepted { epoch } => epoch.to_le_bytes(),
            Self::Crossed => u64::MAX.to_le_bytes(),
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        match word(bytes, 0) {
            u64::MAX => Self::Crossed,
            epoch => Self::Accepted { epoch },
        }
    }
}

/// A socket during its handshake.
pub(super) struct Line {
    pub socket: Socket,
    buffer: [u8; Challenge::LEN],
    filled: usize,
}

impl Line {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            buffer: [0; Challenge::LEN],
            filled: 0,
        }
    }

    /// Reads a message of `len` bytes and nothing past it; `WouldBlock` until it is whole.
    pub fn receive(&mut self, len: usize) -> io::Result<&[u8]> {
        while self.filled < len {
            match self.socket.read(&mut self.buffer[self.filled..len])? {
                0 => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up")),
                count => self.filled += count,
            }
        }
        self.filled = 0;
        Ok(&self.buffer[..len])
    }

    /// A new socket always has room for a whole message.
    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        if self.socket.send_with_flags(message, libc::MSG_NOSIGNAL)? < message.len() {
            return Err(ErrorKind::WriteZero.into());
        }
        Ok(())
    }
}

/// No bytes may pass for a peer that knows the secret.
#[cfg(fuzzing)]
pub fn fuzz_handshake(bytes: &[u8]) {
    use crate::address::Address;
    let listener = Process {
        id: 1,
        host: 0,
        secret: [7; 32],
        flags: 0,
        local_size: 0,
    };
    assert!(Challenge::answer(Hello::new(2, 1).unwrap(), bytes, &listener).is_err());
    if let Ok(hello) = Hello::decode(bytes) {
        let (challenge, _) = Challenge::pose(hello, &listener).unwrap();
        assert!(challenge.verify(&bytes[Hello::LEN..], &listener).is_err());
    }
    if let Some(verdict) = bytes.first_chunk::<{ Verdict::LEN }>() {
        assert_eq!(&Verdict::decode(verdict).encode(), verdict);
    }
    if let Some(address) = Address::decode(bytes) {
        assert_eq!(Address::decode(&address.encode()), Some(address));
    }
    let _ = crate::interface::Filter::parse_list(&String::from_utf8_lossy(bytes));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(id: PeerId, secret: u8) -> Process {
        Process {
            id,
            host: 0,
            secret: [secret; 32],
            flags: 0,
            local_size: 0,
        }
    }

    #[test]
    fn a_proof_holds_only_for_its_role_and_connection() {
        let (listener, hello) = (process(1, 7), Hello::new(2, 1).unwrap());
        let (challenge, message) = Challenge::pose(hello, &listener).unwrap();
        let proof = Challenge::answer(hello, &message, &listener).unwrap();
        assert!(challenge.verify(&proof, &listener).is_ok());
        assert!(challenge.verify(&message[Hello::LEN..], &listener).is_err());
        let (replayed, _) = Challenge::pose(hello, &listener).unwrap();
        assert!(replayed.verify(&proof, &listener).is_err());
    }

    #[test]
    fn a_caller_rejects_another_process_or_job() {
        let hello = Hello::new(2, 1).unwrap();
        for (listener, reason) in [
            (process(3, 7), "another process"),
            (process(1, 8), "secret"),
        ] {
            let (_, message) = Challenge::pose(hello, &listener).unwrap();
            let refusal = Challenge::answer(hello, &message, &process(1, 7)).unwrap_err();
            assert!(refusal.to_string().contains(reason), "{refusal}");
        }
    }
}
