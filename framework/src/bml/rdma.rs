//! RDMA: direct copies between the memory of two processes.
//!
//! The owner of a buffer registers it in [`Registrations`] and sends their [`Keys`] to the peer. The
//! peer then starts an [`Rdma`] operation, which ends with `Event::Received` or `Event::Copied`.

use super::deferred::{Deferred, Delivery, Event, Work, rdma_token};
use super::links::Links;
use crate::loader::{Module, Outcome};
use arrayvec::ArrayVec;
use slab::Slab;
use std::mem;
use trunkline_plugin_sdk::abi::{ACCESS_READ, ACCESS_WRITE, Bytes};
use trunkline_plugin_sdk::{Registration, Transfer};

/// How many links one operation is striped over.
const MAX_RAILS: usize = 4;

/// The keys to a buffer, each with the index of the module that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Keys(ArrayVec<(u8, u64), MAX_RAILS>);

impl Keys {
    const ONE: usize = 9;
    pub const ENCODED: usize = Self::ONE * MAX_RAILS;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.0
            .iter()
            .flat_map(|&(module, key)| [module].into_iter().chain(key.to_le_bytes()))
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let (keys, _) = bytes.as_chunks::<{ Self::ONE }>();
        let keys = keys.iter().take(MAX_RAILS);
        Self(
            keys.map(|&[module, key @ ..]| (module, u64::from_le_bytes(key)))
                .collect(),
        )
    }

    pub fn of(&self, module: u8) -> Option<u64> {
        self.0
            .iter()
            .find(|(maker, _)| *maker == module)
            .map(|&(_, key)| key)
    }
}

/// One buffer's registrations.
#[derive(Default)]
pub(crate) struct Registrations(ArrayVec<(&'static Module, Registration), MAX_RAILS>);

impl Registrations {
    /// Registers memory with one more module, and returns that module's handle for it.
    ///
    /// # Safety
    /// The memory must stay mapped until [`Self::release`].
    pub unsafe fn add(
        &mut self,
        module: &'static Module,
        memory: Bytes,
        access: u32,
    ) -> Option<u64> {
        if self.0.is_full() {
            return None;
        }
        // SAFETY: the caller keeps the memory.
        let registration =
            unsafe { module.register(memory.data.cast_mut(), memory.len, access) }?.ok()?;
        self.0.push((module, registration));
        Some(registration.handle)
    }

    pub fn keys(&self) -> Keys {
        Keys((self.0.iter().map(|(module, it)| (module.index, it.key))).collect())
    }

    pub fn release(&mut self) {
        (self.0.drain(..)).for_each(|(module, registration)| module.deregister(registration));
    }
}

/// Who waits for an operation.
#[derive(Clone, Copy)]
pub(crate) enum RdmaOwner {
    /// A receive, which reads its message over all chosen links. Under `csum` the data must then
    /// have this checksum.
    Receive(u32, u32),
    /// The request of a one-sided get or put, which takes the primary link.
    Get(u32),
    Put(u32),
}

/// An operation, as the PML asks for it.
pub(crate) struct Rdma {
    pub owner: RdmaOwner,
    pub local: Bytes,
    pub remote: u64,
    pub keys: Keys,
}

struct Operation {
    asked: Rdma,
    registrations: Registrations,
    /// The pieces that have not ended, or 1 before it starts.
    pieces: u32,
    has_failed: bool,
}

/// The operations with one peer.
#[derive(Default)]
pub(super) struct RdmaQueue {
    all: Slab<Operation>,
    unstarted: Vec<u32>,
    /// The pieces that their link has yet to take, each with that link.
    waiting: Vec<(usize, Transfer)>,
}

impl RdmaQueue {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has_unstarted(&self) -> bool {
        !self.unstarted.is_empty()
    }

    /// # Safety
    /// The local memory must stay valid until the operation's event.
    pub unsafe fn add(&mut self, asked: Rdma) {
        self.unstarted.push(self.all.insert(Operation {
            asked,
            registrations: Registrations::default(),
            pieces: 1,
            has_failed: false,
        }) as u32);
    }

    /// Offers the links whatever waits for them. Returns whether they took it all.
    pub fn push(&mut self, peer: u32, links: &Links, deferred: &mut Deferred) -> bool {
        for id in self.unstarted.drain(..) {
            let before = self.waiting.len();
            let operation = &mut self.all[id as usize];
            operation.split(links, rdma_token(peer, id), &mut self.waiting);
            match (self.waiting.len() - before) as u32 {
                0 => deferred.add(peer, Work::RdmaEnded(id, false)),
                pieces => operation.pieces = pieces,
            }
        }
        self.waiting.retain(|(index, transfer)| {
            let (link, id) = (&links.all[*index], transfer.token as u32);
            let is_put = matches!(self.all[id as usize].asked.owner, RdmaOwner::Put(_));
            link.module.active.set(true);
            // SAFETY: the local range stays registered until every piece has ended.
            let start = || unsafe { link.module.transfer(link.endpoint, transfer, is_put) };
            match link.usable().then(start) {
                Some(Outcome::Again) => return true,
                Some(Outcome::Pending) => deferred
                    .pending
                    .push_back((link.module.index, transfer.token)),
                Some(Outcome::Done) => deferred.add(peer, Work::RdmaEnded(id, true)),
                Some(Outcome::Failed(_)) | None => deferred.add(peer, Work::RdmaEnded(id, false)),
            }
            false
        });
        self.waiting.is_empty()
    }

    /// Fails whatever no module has taken.
    pub fn abort(&mut self, peer: u32, deferred: &mut Deferred) {
        let waiting = self.waiting.drain(..).map(|(_, piece)| piece.token as u32);
        for id in waiting.chain(mem::take(&mut self.unstarted)) {
            deferred.add(peer, Work::RdmaEnded(id, false));
        }
    }

    /// Books the end of a piece, and reports the operation after its last. If the data turns out to
    /// be damaged, which is found only if it is `checked`, returns the links that it took.
    pub fn end_piece(
        &mut self,
        id: u32,
        succeeded: bool,
        checked: bool,
        deferred: &mut Deferred,
    ) -> Option<String> {
        let operation = self.all.get_mut(id as usize)?;
        operation.pieces -= 1;
        operation.has_failed |= !succeeded;
        if operation.pieces > 0 {
            return None;
        }
        let Operation {
            asked,
            mut registrations,
            has_failed,
            ..
        } = self.all.remove(id as usize);
        let mut damaged_over = None;
        deferred.report(match asked.owner {
            RdmaOwner::Receive(receive, checksum) => {
                // SAFETY: the memory is valid until this event is taken, and no module writes it now.
                let sum = || crc32c::crc32c(unsafe { asked.local.as_slice() });
                if checked && !has_failed && sum() != checksum {
                    let labels: Vec<_> = registrations.0.iter().map(|(it, _)| it.label()).collect();
                    damaged_over = Some(labels.join(" or "));
                }
                match has_failed || damaged_over.is_some() {
                    true => Event::Received(receive, Delivery::RdmaFailed),
                    false => Event::Received(receive, Delivery::Rdma),
                }
            }
            RdmaOwner::Get(request) | RdmaOwner::Put(request) => {
                Event::Copied(request, !has_failed)
            }
        });
        registrations.release();
        damaged_over
    }
}

impl Operation {
    /// Registers the local memory, and divides it among the links by their bandwidth.
    fn split(&mut self, links: &Links, token: u64, pieces: &mut Vec<(usize, Transfer)>) {
        let Rdma {
            owner,
            local,
            remote,
            ref keys,
        } = self.asked;
        let access = if matches!(owner, RdmaOwner::Put(_)) {
            ACCESS_READ
        } else {
            ACCESS_WRITE
        };
        let is_striped = matches!(owner, RdmaOwner::Receive(..));
        let mut rails = ArrayVec::<_, MAX_RAILS>::new();
        for (index, link) in links
            .chosen()
            .filter(|&(index, _)| is_striped || index == links.primary)
        {
            if let Some(key) = keys.of(link.remote)
                // SAFETY: the memory is valid until the operation's event, which follows the release.
                && let Some(handle) = unsafe { self.registrations.add(link.module, local, access) }
            {
                rails.push((index, u128::from(link.weight()), handle, key));
            }
        }
        let (mut offset, mut bandwidth) = (0, rails.iter().map(|rail| rail.1).sum::<u128>());
        for (index, share, local_handle, remote_key) in rails {
            let len = ((local.len - offset) as u128 * share / bandwidth) as usize;
            let transfer = Transfer {
                local: local.data.cast_mut().wrapping_add(offset),
                local_handle,
                remote: remote.wrapping_add(offset as u64),
                remote_key,
                len,
                token,
            };
            pieces.extend((len > 0).then_some((index, transfer)));
            (offset, bandwidth) = (offset + len, bandwidth - share);
        }
    }
}
