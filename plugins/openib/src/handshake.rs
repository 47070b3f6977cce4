//! The handshake by which two modules open a session. It runs over signed datagrams that may be
//! lost, repeated or late. The module gives each to [`Handshake::receive`], takes the [`Step`] that
//! it returns, and repeats [`Handshake::unanswered`] until the session is open.
//!
//! One side requests, the other accepts, and the first packet of the new stream confirms. Each
//! module numbers its ends with rising epochs, which tell a new attempt from an old one.

use crate::address::Address;
use serde::{Deserialize, Serialize};
use trunkline_net::signature::{self, Signature};
use trunkline_plugin_sdk::PeerId;

pub use trunkline_net::signature::Secret;

/// Is signed before each datagram, and ends in the version of their format.
const CONTEXT: &[u8] = b"trunkline openib 2";
/// Starts each datagram, as it starts no packet of a stream.
pub const MARK: u8 = 0;

/// One end of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub epoch: u64,
    /// Where its module finds the session.
    pub slot: u32,
    /// Nobody can guess it, so it proves that a packet comes from the other end.
    pub token: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    Request(End),
    /// In an open session, this asks whether the receiver still has it.
    Accept {
        request: End,
        with: End,
    },
    /// The receiver's end has no partner any more.
    Reset(End),
    /// For the responder of the module at this address.
    Ping {
        to: Address,
    },
    Pong,
}

/// A message with its sender and receiver, as it travels in one datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedPacket {
    pub from: PeerId,
    pub to: PeerId,
    pub reply_to: Address,
    pub message: Message,
}

impl SignedPacket {
    /// The datagram, padded to `least` bytes and signed with the job secret of either process.
    pub fn seal(&self, secret: &Secret, least: usize) -> Vec<u8> {
        let mut datagram =
            postcard::to_extend(self, vec![MARK]).expect("plain numbers always serialise");
        datagram.resize(
            datagram
                .len()
                .max(least.saturating_sub(size_of::<Signature>())),
            0,
        );
        datagram.extend(signature::sign(secret, &[CONTEXT, &datagram]));
        datagram
    }

    /// Reads a datagram if it is signed with `own` or with the secret of the sender's job.
    pub fn unseal(
        datagram: &[u8],
        own: &Secret,
        secret_of: impl FnOnce(&Self) -> Option<Secret>,
    ) -> Option<Self> {
        let (body, claimed) = datagram.split_last_chunk::<{ size_of::<Signature>() }>()?;
        let packet = postcard::from_bytes(body.strip_prefix(&[MARK])?).ok()?;
        let signed_with = |secret: &Secret| signature::verify(secret, &[CONTEXT, body], claimed);
        (signed_with(own) || signed_with(&secret_of(&packet)?)).then_some(packet)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    Requested {
        own: End,
    },
    /// The request may be an old one, so nothing is sent until a packet has come.
    Accepted {
        own: End,
        theirs: End,
    },
    Open {
        own: End,
        theirs: End,
    },
}

/// What to do about a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Ignore,
    /// Drop any unfinished attempt, make an end for this one and call [`Handshake::accept`].
    Accept(End),
    /// The session is open: send a packet, which confirms that.
    Confirm,
    /// Send `Reset` for this end.
    Refuse(End),
    /// The peer has dropped the session.
    Break,
}

/// One side's state.
#[derive(Default)]
pub struct Handshake {
    pub phase: Phase,
    /// The peer's epoch in the latest session.
    newest: u64,
}

impl Handshake {
    /// Of two simultaneous requests, that of the side which `wins` goes on.
    pub fn receive(&mut self, message: Message, wins: bool) -> Step {
        match (message, self.phase) {
            (Message::Request(end), _) if self.theirs() == Some(end) => Step::Ignore,
            (Message::Request(end), _) if end.epoch <= self.newest => Step::Refuse(end),
            (Message::Request(_), Phase::Requested { .. }) if wins => Step::Ignore,
            // The request is repeated, and is accepted once the host has heard of the failure.
            (Message::Request(_), Phase::Open { .. }) => Step::Break,
            (Message::Request(end), _) => Step::Accept(end),
            (Message::Accept { request, with }, Phase::Requested { own }) if request == own => {
                self.newest = with.epoch;
                self.phase = Phase::Open { own, theirs: with };
                Step::Confirm
            }
            (Message::Accept { with, .. }, _) if self.theirs() == Some(with) => Step::Confirm,
            (Message::Accept { with, .. }, _) => Step::Refuse(with),
            (Message::Reset(end), _) if self.own() == Some(end) => Step::Break,
            (Message::Reset(_) | Message::Ping { .. } | Message::Pong, _) => Step::Ignore,
        }
    }

    pub fn accept(&mut self, own: End, theirs: End) {
        self.newest = theirs.epoch;
        self.phase = Phase::Accepted { own, theirs };
    }

    /// A packet of the session has come.
    #[inline]
    pub fn confirm(&mut self) {
        if let Phase::Accepted { own, theirs } = self.phase {
            self.phase = Phase::Open { own, theirs };
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    /// The message to repeat while the peer does not answer.
    pub fn unanswered(&self) -> Option<Message> {
        match self.phase {
            Phase::Requested { own } => Some(Message::Request(own)),
            Phase::Accepted { own, theirs } | Phase::Open { own, theirs } => {
                Some(Message::Accept {
                    request: theirs,
                    with: own,
                })
            }
            Phase::Idle => None,
        }
    }

    pub fn theirs(&self) -> Option<End> {
        match self.phase {
            Phase::Accepted { theirs, .. } | Phase::Open { theirs, .. } => Some(theirs),
            Phase::Idle | Phase::Requested { .. } => None,
        }
    }

    pub fn own(&self) -> Option<End> {
        match self.phase {
            Phase::Requested { own } | Phase::Accepted { own, .. } | Phase::Open { own, .. } => {
                Some(own)
            }
            Phase::Idle => None,
        }
    }
}

#[cfg(test)]
mod tests;
