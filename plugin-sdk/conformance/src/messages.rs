//! The tagged sends and receives with which the checks of an MTL work.
//!
//! A message's bytes follow from its number and length, as a frame's do.

use crate::frames::payload;
use crate::rank::Rank;
use anyhow::{Context, Result, bail, ensure};
use trunkline_plugin_host::Outcome;
use trunkline_plugin_sdk::abi::{Bytes, Found, Label, Receive};
use trunkline_plugin_sdk::{Endpoint, Token};

pub(crate) const ANY: i32 = -1;
/// What follows each buffer, and must stay.
const GUARD: [u8; 64] = [0xa5; 64];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub context: u32,
    pub tag: i32,
    pub number: u64,
    pub len: usize,
}

/// A receive that the module has been given.
pub(crate) struct Posted {
    pub token: Token,
    room: usize,
    // Leaked, since a check that fails leaves them with the module.
    buffer: *mut [u8],
    found: *mut Found,
}

impl Rank {
    /// The label of a receive from the peer.
    pub fn peer_label(&self, context: u32, tag: i32) -> Label {
        let source = self.peer_number() as i32;
        Label {
            context,
            source,
            tag,
        }
    }

    pub fn send_message(&mut self, message: Message) -> Result<Token> {
        self.send_to(self.added.endpoint, message, false)
    }

    pub fn send_to(
        &mut self,
        endpoint: Endpoint,
        message: Message,
        synchronous: bool,
    ) -> Result<Token> {
        let Message {
            context,
            tag,
            number,
            len,
        } = message;
        let (mut bytes, token) = (payload(number, len).to_vec(), self.new_token());
        let source = self.setup.number as i32;
        let (module, label) = (
            self.module(),
            Label {
                context,
                source,
                tag,
            },
        );
        // SAFETY: the payload stays among the pending operations while it is lent.
        match unsafe { module.send_tagged(endpoint, label, Bytes::new(&bytes), synchronous, token) }
        {
            // A module that has not copied the payload will now send wrong bytes.
            Outcome::Done => std::hint::black_box(&mut bytes).fill(0),
            Outcome::Pending => drop(self.upcalls.pending.insert(token, bytes)),
            Outcome::Again => bail!("send returned AGAIN, which it may not"),
            Outcome::Failed(cause) => bail!("send failed for {message:?}: {cause}"),
        }
        Ok(token)
    }

    pub fn post(&mut self, label: Label, room: usize) -> Result<Posted> {
        self.post_claimed(label, 0, room)
    }

    pub fn post_claimed(&mut self, label: Label, claim: u64, room: usize) -> Result<Posted> {
        let posted = Posted {
            token: self.new_token(),
            room,
            buffer: Box::into_raw([&vec![0; room][..], &GUARD].concat().into_boxed_slice()),
            found: Box::into_raw(Box::default()),
        };
        let receive = Receive {
            label,
            claim,
            buffer: posted.buffer.cast(),
            len: room,
            found: posted.found,
            token: posted.token,
        };
        self.upcalls.pending.insert(posted.token, Vec::new());
        // SAFETY: the memory is freed only after the token has completed.
        match unsafe { self.module().receive_tagged(&receive) } {
            Outcome::Pending => Ok(posted),
            Outcome::Failed(cause) => bail!("receive failed for {label:?}: {cause}"),
            _ => bail!("receive did not return PENDING"),
        }
    }

    pub fn is_pending(&self, token: Token) -> bool {
        self.upcalls.pending.contains_key(&token)
    }

    /// Waits for a receive, and returns what it found and its buffer.
    pub fn outcome(&mut self, posted: Posted, what: &str) -> Result<(Found, Vec<u8>)> {
        self.wait(what, |rank| Ok(!rank.is_pending(posted.token)))?;
        // SAFETY: both were leaked by `post_claimed`, and the module is done with them.
        let (found, buffer) =
            unsafe { (Box::from_raw(posted.found), Box::from_raw(posted.buffer)) };
        let mut buffer = buffer.into_vec();
        ensure!(
            buffer.split_off(posted.room) == GUARD,
            "{what} overran its buffer of {} bytes",
            posted.room
        );
        Ok((*found, buffer))
    }

    /// Waits for a receive, which must get this message of the peer's, or as much as fits.
    pub fn expect(&mut self, posted: Posted, message: Message) -> Result<()> {
        self.expect_from(self.peer_number(), posted, message)
    }

    pub fn expect_from(&mut self, source: usize, posted: Posted, message: Message) -> Result<()> {
        let (found, buffer) = self.outcome(posted, &format!("{message:?}"))?;
        let (room, kept) = (buffer.len(), buffer.len().min(message.len));
        // Only the fact of a truncation matters, not its extent.
        let len = if found.len > room && message.len > room {
            message.len
        } else {
            found.len
        };
        describes(&Found { len, ..found }, source, message)?;
        let sent = &payload(message.number, message.len)[..kept];
        ensure!(
            buffer[..kept] == *sent,
            "{message:?} arrived with wrong bytes in a buffer of {room}"
        );
        Ok(())
    }

    pub fn try_probe(&mut self, label: Label, claim: bool) -> Result<Option<Found>> {
        self.module()
            .probe_tagged(label, claim)
            .context("probe failed")
    }

    /// Probes until something is found, which must be this message of the peer's.
    pub fn probe_for(&mut self, label: Label, claim: bool, message: Message) -> Result<Found> {
        let mut found = None;
        self.wait(&format!("a probe to find {message:?}"), |rank| {
            found = rank.try_probe(label, claim)?;
            Ok(found.is_some())
        })?;
        let found = found.unwrap_or_default();
        describes(&found, self.peer_number(), message).map(|()| found)
    }

    /// Waits until every operation of both processes has completed.
    pub fn settle(&mut self) -> Result<()> {
        self.wait("a completion", |rank| Ok(rank.upcalls.pending.is_empty()))?;
        self.barrier()
    }
}

fn describes(found: &Found, source: usize, message: Message) -> Result<()> {
    let Found {
        label,
        cancelled,
        len,
        ..
    } = *found;
    ensure!(
        (label.context, label.source, label.tag, len, cancelled)
            == (
                message.context,
                source as i32,
                message.tag,
                message.len,
                false
            ),
        "{found:?} was found where {message:?} of rank {source} was due"
    );
    Ok(())
}
