//! The module of one interface.

mod lifecycle;
mod peer;
mod receive;
mod send;

use crate::Protocol;
use crate::address::Address;
use crate::connect::{Reception, Station};
use crate::route::Sides;
use crate::stream::{Flusher, Staging};
use peer::Remote;
use receive::Heat;
use slab::Slab;
use std::collections::BTreeMap;
use std::sync::Arc;
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Header, Lent, Link, Loan, ModuleInfo, Packing, Peer,
    PeerId, Result, SendFlags, Sent, Sink, Wait,
};

pub(crate) struct Module<P: Protocol> {
    station: Station<P>,
    reception: Reception,
    /// An endpoint is a slot in here.
    peers: Slab<Remote>,
    slots: BTreeMap<PeerId, usize>,
    connections: usize,
    /// How many dials this module has begun.
    epoch: u64,
    heat: Heat,
    /// Empty until the first connection.
    staging: Staging,
    flusher: Arc<Flusher>,
    /// The slots with frames held back.
    holding: Vec<usize>,
    /// Loans to complete at the next `progress`, and whether each was sent.
    ended_loans: Vec<(Loan, bool)>,
}

impl<P: Protocol> Module<P> {
    pub fn new(station: Station<P>, flusher: Arc<Flusher>) -> Self {
        Self {
            station,
            reception: Reception::default(),
            peers: Slab::new(),
            slots: BTreeMap::new(),
            connections: 0,
            epoch: 0,
            heat: Heat::default(),
            staging: Staging::default(),
            flusher,
            holding: Vec::new(),
            ended_loans: Vec::new(),
        }
    }

    fn figures(&self) -> Figures {
        let interface = self.station.interface();
        let bandwidth_mbps = interface.bandwidth_mbps;
        Figures {
            // Faster links also tend to answer sooner, and should carry the small messages.
            latency_ns: match interface.is_loopback() {
                true => 5_000,
                false => 20_000 + 30_000_000 / bandwidth_mbps,
            },
            bandwidth_mbps,
            exclusivity: P::EXCLUSIVITY,
            eager_limit: 64 << 10,
            max_inline: 32 << 10,
            max_send: 1 << 20,
            rdma_threshold: 0,
        }
    }

    /// The slot of a peer, which is made if the peer is new.
    fn slot_of(&mut self, id: PeerId) -> usize {
        self.staging.allocate();
        let entry = self.slots.entry(id);
        *entry.or_insert_with(|| self.peers.insert(Remote::new(id)))
    }

    fn forget(&mut self, slot: usize) {
        if let Some(peer) = self.peers.try_remove(slot) {
            self.slots.remove(&peer.id);
        }
    }
}

impl<P: Protocol> Btl for Module<P> {
    const LENDS: bool = true;

    fn info(&self) -> ModuleInfo {
        ModuleInfo {
            name: self.station.interface().name.clone(),
            figures: self.figures(),
            can_fail: true,
        }
    }

    fn address(&self) -> Vec<u8> {
        let address = Address {
            index: self.station.index,
            ports: self.reception.ports,
            interface: self.station.interface().clone(),
        };
        address.encode()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        let own = &self.station.process;
        if peer.process.id == own.id {
            return Err(Error::declined("it does not connect a process to itself"));
        }
        let decoded = peer.addresses.iter().map(|bytes| Address::decode(bytes));
        let mut remote = decoded
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Error::declined("the peer's address is malformed"))?;
        remote.sort_by_key(|address| address.index);
        let sides = Sides {
            local: &self.station.interfaces,
            remote: &remote,
            same_host: peer.process.host == own.host,
            leads: own.id < peer.process.id,
        };
        let route = sides.route(self.station.index).map_err(Error::declined)?;

        let mut figures = self.figures();
        let far_end = remote[route.remote].interface.bandwidth_mbps;
        figures.bandwidth_mbps = figures.bandwidth_mbps.min(far_end);
        figures.exclusivity -= u64::from(route.standby);
        let slot = self.slot_of(peer.process.id);
        let link = Link {
            endpoint: slot as Endpoint,
            remote: route.remote,
            figures: (figures != self.figures()).then_some(figures),
        };
        self.peers[slot].known = Some(Box::new((*peer.process, route)));
        Ok(link)
    }

    #[inline]
    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        flags: SendFlags,
    ) -> Result<Sent> {
        self.submit(endpoint as usize, payload.len(), |outbox, socket| {
            outbox.push(socket, header, payload, flags.more());
        })
    }

    fn send(&mut self, endpoint: Endpoint, header: Header, loan: Loan) -> Lent {
        let len = loan.bytes().len();
        let mut ours = Some(loan);
        let outcome = self.submit(endpoint as usize, len, |outbox, socket| {
            ours = (ours.take()).and_then(|loan| outbox.lend(socket, header, loan));
        });
        ours.map_or(Lent::Kept, |loan| Lent::Returned(loan, outcome))
    }

    fn flush(&mut self) {
        while let Some(slot) = self.holding.pop() {
            self.drain(slot);
        }
    }

    #[inline]
    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        if !thorough && self.heat.is_cold() && self.ended_loans.is_empty() {
            return Ok(0);
        }
        Ok(self.poll(sink, thorough)? + self.complete_loans(sink))
    }

    fn arm(&mut self) -> Wait {
        // Flushing may make room for a send that was refused.
        if !self.holding.is_empty() || !self.ended_loans.is_empty() {
            self.flush();
            return Wait::Busy;
        }
        self.watch_hot_sockets();
        Wait::Sleep {
            fd: Some(self.station.poller.fd()),
            timeout: None,
        }
    }

    fn fence(&mut self, endpoint: Endpoint) {
        self.disconnect(endpoint as usize);
    }

    fn remove_peer(&mut self, endpoint: Endpoint) {
        self.flush();
        self.disconnect(endpoint as usize);
        self.forget(endpoint as usize);
    }

    fn expose(&mut self) -> Result<()> {
        self.reception.open(&self.station)
    }

    fn extensions(&self) -> Extensions<Self> {
        Extensions::none().with_packing()
    }
}

impl<P: Protocol> Packing for Module<P> {
    fn send_packed(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        flags: SendFlags,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        self.submit(endpoint as usize, len, |outbox, socket| {
            outbox.pack(socket, header, len, flags.more(), fill);
        })
    }
}

impl<P: Protocol> Drop for Module<P> {
    fn drop(&mut self) {
        self.flush();
        // The flusher may outlive this module, and must not touch its loans.
        for slot in std::mem::take(&mut self.slots).into_values() {
            self.disconnect(slot);
        }
    }
}
