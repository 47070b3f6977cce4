//! One target's memory, as an origin reads and writes it in steps that it waits for.
//!
//! A step takes any link that is connected. If there is none, the target does the same for a message.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytemuck::bytes_of;
use trunkline_datatype::Buffer;
use trunkline_framework::{Access, Batch, Guarded, Mode, OneSidedKeys, OneSidedLink, Peer};
use trunkline_framework::{PmlComm, Subcontext::User, wait_for};

use super::super::wire::{ACK, BATCH, HEADER_LEN, Header, Opcode, RELAYED, SHORT_BATCH};
use super::exposure::Offer;
use crate::raw::error::fail;
use crate::raw::{Result, Status};

/// How long a call waits for a connection before it goes on with messages.
pub(super) const CONNECT_TIME: Duration = Duration::from_secs(5);

/// A read or a write of any length.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub access: Access,
    pub is_in_tables: bool,
    pub remote: usize,
    pub local: *mut [u8],
}

impl Transfer {
    pub fn pieces(self, max_len: usize) -> impl Iterator<Item = Self> {
        let (start, len) = (self.local.cast::<u8>(), self.local.len());
        (0..len).step_by(max_len).map(move |offset| Self {
            remote: self.remote + offset,
            local: std::ptr::slice_from_raw_parts_mut(
                start.wrapping_add(offset),
                max_len.min(len - offset),
            ),
            ..self
        })
    }
}

/// The links to `peer` for which its offer has keys.
pub(super) fn links_to(
    peer: Peer,
    offer: &Offer,
    with_standby: bool,
) -> impl Iterator<Item = OneSidedLink> {
    let reaches = |keys: &OneSidedKeys, link| keys.is_empty() || keys.over(link).is_some();
    (peer.one_sided_links(with_standby))
        .filter(move |&link| reaches(&offer.table_keys, link) && reaches(&offer.segment_keys, link))
}

pub(super) struct RemoteMemory {
    pub pml: Arc<PmlComm>,
    pub rank: u32,
    pub offer: Offer,
    uses_standby: bool,
    /// A bit for each module over which a step has failed, so that no step is tried without end.
    avoided: AtomicU64,
    /// Keeps the messages of several threads in the order of their receives.
    relaying: Guarded<()>,
}

fn bit_of(link: OneSidedLink) -> u64 {
    1 << (u32::from(link.index()) % u64::BITS)
}

impl RemoteMemory {
    pub fn new(pml: Arc<PmlComm>, rank: u32, offer: Offer, uses_standby: bool) -> Self {
        Self {
            pml,
            rank,
            offer,
            uses_standby,
            avoided: AtomicU64::new(0),
            relaying: Guarded::default(),
        }
    }

    pub fn links(&self) -> impl Iterator<Item = OneSidedLink> {
        let avoided = self.avoided.load(Relaxed);
        let links = links_to(self.pml.peer(self.rank), &self.offer, self.uses_standby);
        links.filter(move |&link| avoided & bit_of(link) == 0)
    }

    /// The best link that needs nothing of the target.
    pub fn link(&self) -> Option<OneSidedLink> {
        self.links().find(|link| link.connect() == Some(true))
    }

    pub fn avoid(&self, link: OneSidedLink) {
        self.avoided.fetch_or(bit_of(link), Relaxed);
    }

    /// Starts a transfer in a `batch` of `link`. It waits only for room in the adapter.
    ///
    /// # Safety
    /// The local memory must be valid: during the call for a write, and otherwise until the batch ends.
    pub unsafe fn start(&self, link: OneSidedLink, batch: &mut Batch, transfer: Transfer) {
        let keys = match transfer.is_in_tables {
            true => &self.offer.table_keys,
            false => &self.offer.segment_keys,
        };
        let key = keys.over(link).unwrap_or_default();
        for piece in transfer.pieces(link.max_len) {
            // SAFETY: the caller's promise.
            let mut offer =
                || unsafe { batch.offer(piece.access, piece.local, piece.remote as u64, key) };
            if !offer() {
                wait_for(|| offer().then_some(()));
            }
        }
    }

    /// Does the transfers; none takes effect before the writes ahead of it. Returns false if a link
    /// has failed, when any of them may have taken effect.
    ///
    /// # Safety
    /// Their local memory must be valid.
    pub unsafe fn attempt(
        &self,
        transfers: impl Iterator<Item = Transfer> + Clone,
    ) -> Result<bool> {
        if let Some(link) = self.link() {
            let mut batch = link.batch();
            // SAFETY: the caller's promise, and the batch ends below.
            (transfers.clone()).for_each(|it| unsafe { self.start(link, &mut batch, it) });
            let has_started = batch.has_started();
            if !batch.close().wait().cancelled {
                return Ok(true);
            }
            if has_started {
                self.avoid(link);
                return Ok(false);
            }
        }
        let mut pieces = transfers.flat_map(|it| it.pieces(SHORT_BATCH - HEADER_LEN));
        // SAFETY: the caller's promise.
        pieces.try_for_each(|piece| unsafe { self.relay(piece) })?;
        Ok(true)
    }

    /// Like [`attempt`](Self::attempt), for transfers that may be repeated.
    ///
    /// # Safety
    /// As for `attempt`.
    pub unsafe fn perform(&self, transfers: impl Iterator<Item = Transfer> + Clone) -> Result<()> {
        // SAFETY: the caller's promise.
        while !unsafe { self.attempt(transfers.clone()) }? {}
        Ok(())
    }

    /// # Safety
    /// The local memory must be valid.
    #[cold]
    unsafe fn relay(&self, piece: Transfer) -> Result<()> {
        let (local, mut ack) = (
            Buffer::contiguous(piece.local.cast(), piece.local.len()),
            ACK,
        );
        let (opcode, data, room) = match piece.access {
            Access::Write => (Opcode::RelayWrite, local, Buffer::of_mut(&mut ack)),
            _ => (Opcode::RelayRead, Buffer::empty(), local),
        };
        let header = Header {
            address: piece.remote,
            count: piece.local.len(),
            data_len: data.len(),
            ..Header::new(opcode)
        };
        // SAFETY: the caller's promise.
        let message = [bytes_of(&header), &unsafe { data.to_vec() }].concat();
        // SAFETY: both requests end, or are dropped, before their memory.
        let (reply, sent) = self.relaying.with(|()| unsafe {
            let reply = self.pml.irecv(User, self.rank as i32, RELAYED, &room);
            let message = Buffer::of(&message);
            (
                reply,
                self.pml
                    .isend(User, self.rank, BATCH, &message, Mode::Standard),
            )
        });
        Status::check(sent.wait())?;
        if Status::check(reply.wait())?.bytes < room.len() {
            fail!(
                Intern,
                "rank {} has refused an access to its window",
                self.rank
            );
        }
        Ok(())
    }
}
