//! The table of the peers that the host has added, and sending frames to them.
//!
//! An endpoint is an index into the table. A peer's segment is mapped at the first frame to it.

use crate::attach::Exchange;
use crate::memory::Key;
use crate::ring::Outgoing;
use crate::segment::{Ring, Segment};
use crate::sender::{Policy, Sender};
use rustc_hash::FxHashMap;
use std::mem;
use trunkline_copier::Copier;
use trunkline_plugin_sdk::{Endpoint, Error, PeerId, Result, Scope, Sent};

/// Another process on this host.
#[derive(Default)]
pub struct LocalPeer {
    /// `None` until the first frame.
    pub sender: Option<Sender>,
    pub id: PeerId,
    pub pid: i32,
    /// Names its segment.
    pub key: Key,
    /// Whether we may read and write its private memory; `None` until that is tried.
    pub allows_copies: Option<bool>,
    /// Whether it belongs to another job, and so may die while we live on.
    pub other_job: bool,
    /// Whether the host has given it up.
    pub is_fenced: bool,
    pub has_ended: bool,
    /// Whether it is listed as having had no room.
    pub is_blocked: bool,
    pub copier: Copier,
}

pub struct Peers {
    /// Indexed by endpoint; `None` after `remove`.
    table: Vec<Option<LocalPeer>>,
    endpoints: FxHashMap<PeerId, Endpoint>,
    /// Endpoints that had no room for a frame since the last sleep.
    blocked: Vec<Endpoint>,
    pub exchange: Exchange,
    own: PeerId,
    policy: Policy,
    /// Whether any peer has ever been of another job, or fenced.
    has_watched: bool,
}

fn at(table: &mut [Option<LocalPeer>], endpoint: Endpoint) -> Result<&mut LocalPeer> {
    let peer = table.get_mut(endpoint as usize).and_then(Option::as_mut);
    peer.ok_or_else(|| Error::new(Scope::Peer, "the peer has been removed"))
}

impl Peers {
    pub fn new(own: PeerId, exchange: Exchange, policy: Policy) -> Self {
        Self {
            table: Vec::new(),
            endpoints: FxHashMap::default(),
            blocked: Vec::new(),
            exchange,
            own,
            policy,
            has_watched: false,
        }
    }

    /// Returns the peer's endpoint, which it keeps if it is known already.
    pub fn add(&mut self, peer: LocalPeer) -> Endpoint {
        self.has_watched |= peer.other_job;
        *self.endpoints.entry(peer.id).or_insert_with(|| {
            let free = self.table.iter().position(Option::is_none);
            let free = free.unwrap_or_else(|| {
                self.table.push(None);
                self.table.len() - 1
            });
            self.table[free] = Some(peer);
            free as Endpoint
        })
    }

    pub fn remove(&mut self, endpoint: Endpoint) {
        if let Some(peer) = self.table.get_mut(endpoint as usize).and_then(Option::take) {
            self.endpoints.remove(&peer.id);
            self.exchange.forget(peer.id);
            // A box that stays taken only costs other peers some speed.
            let _has_left = peer.sender.map(|mut sender| sender.leave(0));
        }
    }

    pub fn get(&mut self, endpoint: Endpoint) -> Result<&mut LocalPeer> {
        at(&mut self.table, endpoint)
    }

    pub fn by_id(&mut self, id: PeerId) -> Option<&mut LocalPeer> {
        self.table[*self.endpoints.get(&id)? as usize].as_mut()
    }

    pub fn fence(&mut self, endpoint: Endpoint) {
        if let Ok(peer) = at(&mut self.table, endpoint) {
            (peer.is_fenced, self.has_watched) = (true, true);
        }
    }

    /// The peers whose end must be noticed, and that were alive at the last look.
    pub fn watched(&self) -> impl Iterator<Item = PeerId> {
        let peers = self.table.iter().take_while(|_| self.has_watched).flatten();
        peers.filter_map(|peer| {
            ((peer.other_job || peer.is_fenced) && !peer.has_ended).then_some(peer.id)
        })
    }

    /// The peer behind an endpoint, with its segment mapped unless it has yet to hand that over.
    pub fn attached(&mut self, endpoint: Endpoint) -> Result<&mut LocalPeer> {
        let (peer, len) = (at(&mut self.table, endpoint)?, size_of::<Segment>());
        if peer.sender.is_none()
            && let Some(mapping) = self.exchange.attach(peer.id, peer.pid, peer.key, len)?
        {
            peer.sender = Some(Sender::new(mapping, self.policy, peer.other_job));
        }
        Ok(peer)
    }

    /// Lets `write` use the sender of a peer whose segment is mapped. If that returns true, for
    /// "published", wakes the peer should it sleep.
    #[inline(always)]
    pub fn write(
        &mut self,
        endpoint: Endpoint,
        write: impl FnOnce(&mut Sender, &PeerId) -> bool,
    ) -> bool {
        if let Some(Some(peer)) = self.table.get_mut(endpoint as usize)
            && let Some(sender) = &mut peer.sender
            && write(sender, &peer.id)
        {
            if sender.must_wake() {
                self.exchange.doorbell.ring(peer.id);
            }
            return true;
        }
        false
    }

    /// Writes a frame to a peer, by whichever ring is ours, and wakes the peer if it sleeps.
    #[inline(never)]
    pub fn push(
        &mut self,
        endpoint: Endpoint,
        frame: Outgoing,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        if frame.len > Ring::MAX_PAYLOAD {
            return Err(Error::declined("the frame is longer than max_inline"));
        }
        let own = self.own;
        let peer = self.attached(endpoint)?;
        let Some(sender) = &mut peer.sender else {
            return Ok(Sent::Again);
        };
        if !sender.push(own, frame, fill) {
            if !mem::replace(&mut peer.is_blocked, true) {
                self.blocked.push(endpoint);
            }
            return Ok(Sent::Again);
        }
        if sender.must_wake() {
            let id = peer.id;
            self.exchange.doorbell.ring(id);
        }
        Ok(Sent::Done)
    }

    /// Asks for a wake-up from every peer that had no room. `None` if one has room now; otherwise
    /// whether all will wake us.
    pub fn await_room(&mut self) -> Option<bool> {
        let mut certain = Some(true);
        for endpoint in self.blocked.drain(..) {
            if let Some(peer) = &mut self.table[endpoint as usize] {
                peer.is_blocked = false;
                if let Some(sender) = &peer.sender {
                    certain =
                        certain.and_then(|so_far| Some(so_far & sender.await_room(self.own)?));
                }
            }
        }
        certain
    }

    /// Like [`Self::write`], for every peer.
    pub fn write_to_all(&mut self, mut write: impl FnMut(&mut Sender, &PeerId) -> bool) {
        for endpoint in 0..self.table.len() {
            self.write(endpoint as Endpoint, &mut write);
        }
    }
}
