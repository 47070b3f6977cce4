//! The work that upcalls leave for later, because the ABI forbids calling a module from inside one.
//!
//! After each poll the PML takes the [`Event`]s, which also runs the BML's own [`Work`] between
//! them, and then pumps the endpoints that are listed as ready.

use super::batches::Batches;
use super::rdma::PieceRequest;
use crate::loader::Module;
use std::collections::VecDeque;
use trunkline_plugin_sdk::{Error, Token};

/// What the BML reports to the PML.
pub(crate) enum Event {
    /// Frames wait until this peer's modex entry is passed to `add_proc`.
    NeedsModex(u32),
    /// The links to this peer have been ranked, or the health of one has changed.
    RouteChanged(u32),
    /// This peer is out of reach, and the launcher may know why.
    Suspected(u32),
    /// This peer has been given up. The events that end its transfers follow.
    Failed(u32, String),
    /// A module's `progress` has failed.
    ModuleLost(&'static Module, Error),
    /// Nothing reads the buffer of this send any more.
    Sent(u32),
    /// This peer wants a piece of a send registered or deregistered.
    PieceRequested(u32, PieceRequest),
    /// Nothing writes the buffer of this receive any more.
    Received(u32, Delivery),
    /// The one-sided transfer of this request has ended, and whether it worked.
    Copied(u32, bool),
}

/// How the bulk data of a receive has come, or why it has not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Chunks,
    Rdma,
    /// Chunks may still work.
    RdmaFailed,
    PeerFailed,
}

/// What must be done for a peer.
pub(super) enum Work {
    /// A module has completed the send of a chunk of this bulk send.
    LoanEnded(u32),
    /// This piece of an RDMA operation has ended, and whether it has moved.
    RdmaEnded(u32, bool),
    /// Every chunk of this bulk receive has come.
    AllReceived(u32),
    /// With the module's index.
    LinkBroke(u8, Error),
    Damage(u8),
    /// It has been given up, and its modules are fenced, so its transfers must end.
    Abort,
}

pub(super) enum Item {
    Event(Event),
    Work(u32, Work),
}

/// The token of a chunk that a module sends without a copy.
pub(super) fn loan_token(peer: u32, send: u32) -> Token {
    u64::from(peer) << 33 | u64::from(send)
}

/// The token of a piece of an RDMA operation.
pub(super) fn rdma_token(peer: u32, piece: u32) -> Token {
    loan_token(peer, piece) | 1 << 32
}

#[derive(Default)]
pub(super) struct Deferred {
    /// Whether `items` or `ready` has anything.
    pub has_work: bool,
    /// Something has happened that a sleeping thread has not armed for.
    pub has_changed: bool,
    items: VecDeque<Item>,
    /// The peers with frames to send.
    pub ready: VecDeque<u32>,
    /// The peers with a timer.
    pub timed: Vec<u32>,
    /// The operations that modules have yet to complete, with each module's index.
    pub pending: VecDeque<(u8, Token)>,
    pub batches: Batches,
}

impl Deferred {
    pub fn report(&mut self, event: Event) {
        self.items.push_back(Item::Event(event));
        (self.has_work, self.has_changed) = (true, true);
    }

    pub fn add(&mut self, peer: u32, work: Work) {
        self.items.push_back(Item::Work(peer, work));
        (self.has_work, self.has_changed) = (true, true);
    }

    pub fn shrink(&mut self) {
        self.items.shrink_to_fit();
        self.ready.shrink_to_fit();
        self.pending.shrink_to_fit();
    }

    pub fn next(&mut self) -> Option<Item> {
        self.items.pop_front()
    }

    #[inline]
    pub fn has_items(&self) -> bool {
        !self.items.is_empty()
    }

    pub fn end_in_batch(&mut self, token: Token, succeeded: bool) {
        if let Some((request, succeeded)) = self.batches.end_part(token, succeeded) {
            self.report(Event::Copied(request, succeeded));
        }
    }

    /// Takes a module's word that an operation has ended, unless it has no such operation.
    pub fn complete(&mut self, module: u8, token: Token, succeeded: bool) {
        if let Some(place) = self.pending.iter().position(|&it| it == (module, token)) {
            self.pending.remove(place);
            if Batches::owns(token) {
                return self.end_in_batch(token, succeeded);
            }
            // A loan that failed is sent again when its link is reported broken.
            let work = match token >> 32 & 1 {
                0 => Work::LoanEnded(token as u32),
                _ => Work::RdmaEnded(token as u32, succeeded),
            };
            self.add((token >> 33) as u32, work);
        }
    }
}
