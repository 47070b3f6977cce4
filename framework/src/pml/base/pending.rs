//! A send or receive that has not ended, as a PML describes it to the watchdog.

use super::contexts::Contexts;
use super::envelope::{Envelope, Pattern};
use trunkline_bootstrap::snapshot::Direction;

#[derive(Clone, Copy)]
pub(crate) struct Pending {
    pub direction: Direction,
    /// This process's matching space; `None` if that is not known any more.
    pub context: Option<u32>,
    pub peer: Option<u32>,
    pub tag: Option<i32>,
    pub bytes: Option<usize>,
    pub matched: bool,
}

impl Pending {
    pub fn send(envelope: Envelope, bytes: usize) -> Self {
        Self {
            direction: Direction::Send,
            context: Some(envelope.home),
            peer: Some(envelope.peer),
            tag: Some(envelope.tag),
            bytes: Some(bytes),
            matched: false,
        }
    }

    /// A receive that waits for `pattern`.
    pub fn receive(pattern: Pattern, contexts: &Contexts) -> Self {
        let sender = pattern.source().and(contexts.senders(pattern).next());
        Self {
            peer: sender,
            tag: Some(pattern.tag()).filter(|&tag| tag >= 0),
            bytes: None,
            ..Self::message(Some(pattern.context), 0, 0, 0)
        }
    }

    /// A message that has come, or is coming. It has been matched if it has no `context`.
    pub fn message(context: Option<u32>, peer: u32, tag: i32, bytes: usize) -> Self {
        Self {
            direction: Direction::Receive,
            context,
            peer: Some(peer),
            tag: Some(tag),
            bytes: Some(bytes),
            matched: context.is_none(),
        }
    }
}
