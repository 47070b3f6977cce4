//! The parts into which the RDMA queue cuts an operation, and how one is registered and started.

use super::keys::{MAX_RAILS, with_margin};
use super::links::Link;
use super::rdma::{Rdma, RdmaOwner, register};
use crate::loader::{Module, Outcome};
use arrayvec::ArrayVec;
use std::ops::Range;
use trunkline_plugin_sdk::abi::{ACCESS_READ, ACCESS_WRITE};
use trunkline_plugin_sdk::{Registration, Transfer};

pub(super) struct Operation {
    pub asked: Rdma,
    /// Its stripes and pieces that have not ended.
    pub parts: u32,
    pub has_failed: bool,
    /// The links that have moved a piece.
    pub carriers: ArrayVec<u8, MAX_RAILS>,
}

impl Operation {
    /// The sender's number for it, if it is a message.
    pub fn send(&self) -> Option<u32> {
        match self.asked.owner {
            RdmaOwner::Receive { send, .. } => Some(send),
            RdmaOwner::Get(_) | RdmaOwner::Put(_) => None,
        }
    }

    /// Whether a link has a key to the peer's memory, or can ask for one.
    pub fn is_open_to(&self, link: &Link) -> bool {
        self.asked.keys.are_stripes() || self.asked.keys.of(link.remote).is_some()
    }
}

/// A range of an operation.
#[derive(Clone)]
pub(super) struct Stripe {
    pub operation: u32,
    pub range: Range<usize>,
    pub key: Option<u64>,
    /// Unless this is 0, the peer registers pieces of at most this length, and `key` is the first's.
    pub remote_piece_len: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    AwaitsKey,
    Ready,
    Started,
    /// It has not moved, and its `Work::RdmaEnded` is on the way.
    Dropped,
}

pub(super) struct Piece {
    pub part: Stripe,
    pub link: usize,
    pub state: State,
    pub registration: Option<(&'static Module, Registration)>,
    /// It takes a place in its link's pipeline.
    pub is_pipelined: bool,
    /// The peer's module that has registered it alone, and must hear of its end.
    pub lender: Option<u8>,
}

impl Piece {
    /// Registers it unless that is done, and offers it to its link. `None` if it cannot move there.
    pub fn start(&mut self, operation: &Operation, link: &Link, token: u64) -> Option<Outcome> {
        let (Rdma { local, remote, .. }, range) = (&operation.asked, &self.part.range);
        let is_put = matches!(operation.asked.owner, RdmaOwner::Put(_));
        let remote_key = (self.part.key).filter(|_| link.usable() && !operation.has_failed)?;
        if self.registration.is_none() {
            let access = if is_put { ACCESS_READ } else { ACCESS_WRITE };
            let range = match self.is_pipelined {
                true => range.clone(),
                false => with_margin(range),
            };
            // SAFETY: the range is within the memory, which is valid until the operation's event.
            // That follows the end of every piece, which deregisters it.
            let registration = unsafe { register(link.module, *local, &range, access) }?;
            self.registration = Some((link.module, registration));
        }
        let transfer = Transfer {
            local: local.data.cast_mut().wrapping_add(range.start),
            local_handle: self.registration?.1.handle,
            remote: remote.wrapping_add(range.start as u64),
            remote_key,
            len: range.len(),
            token,
        };
        link.module.active.set(true);
        // SAFETY: the range stays registered until the piece has ended.
        Some(unsafe { link.module.transfer(link.endpoint, &transfer, is_put) })
    }
}
