//! The module of one interface, which implements the plugin interface.
//!
//! Frames go through its `table` of peers, whose connections the `connector` makes. Each `progress`
//! reads the sockets that the `schedule` picks, and hands epoll's events to those two.

mod connector;
mod peer;
mod schedule;
mod table;

use crate::Protocol;
use crate::address::Address;
use crate::connect::Context;
use crate::poller::{Source, Timer};
use crate::route::Sides;
use crate::stream::{Flusher, MAX_PAYLOAD, SendQueue};
use connector::Connector;
use nix::sys::epoll::EpollEvent;
use socket2::Socket;
use std::sync::Arc;
use table::PeerTable;
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Header, Lent, Link, Loan, ModuleInfo, Packing, Peer,
    Result, Scope, SendFlags, Sent, Sink, Wait,
};

const EVENTS_PER_POLL: usize = 64;

pub(crate) struct Module<P: Protocol> {
    table: PeerTable,
    connector: Connector<P>,
}

impl<P: Protocol> Module<P> {
    pub fn new(context: Context<P>, timer: Timer, flusher: Arc<Flusher>) -> Self {
        Self {
            table: PeerTable::new(context.poller.clone(), flusher),
            connector: Connector::new(context, timer),
        }
    }

    /// Lets `put` add a frame with `len` bytes of payload, or begins to connect.
    #[inline]
    fn submit(
        &mut self,
        slot: usize,
        len: usize,
        put: impl FnOnce(&mut SendQueue, &Socket),
    ) -> Result<Sent> {
        if len > MAX_PAYLOAD {
            return Err(self.too_long(len));
        }
        match self.table.submit(slot, put) {
            Some(sent) => Ok(sent),
            None => self
                .connector
                .dial(&mut self.table, slot)
                .map(|()| Sent::Again),
        }
    }

    #[cold]
    fn too_long(&self, len: usize) -> Error {
        let prefix = &self.connector.context.settings.prefix;
        let text = format!(
            "a frame of {len} bytes exceeds the limit of {MAX_PAYLOAD}; lower {prefix}max_send_size"
        );
        Error::new(Scope::Settings, text)
    }

    fn poll(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        let table = &mut self.table;
        let events = table.read_hot(sink, thorough);
        let asks_epoll =
            thorough || (events == 0 && table.schedule.epoll_is_due(table.connections()));
        if asks_epoll && (!table.peers.is_empty() || self.connector.listeners.is_open()) {
            return Ok(events + self.handle_events(sink)?);
        }
        Ok(events)
    }

    #[inline(never)]
    fn handle_events(&mut self, sink: &mut Sink<'_>) -> Result<u32> {
        let Self { table, connector } = self;
        table.schedule.count_epoll();
        let mut events = [EpollEvent::empty(); EVENTS_PER_POLL];
        let count = connector.context.poller.ready(&mut events);
        let mut happened = 0;
        let mut timer_fired = false;
        for event in &events[..count] {
            match Source::of(event) {
                Source::Connection(slot) => {
                    happened += table.serve(slot, event, sink);
                    continue;
                }
                Source::Timer => {
                    timer_fired = true;
                    continue;
                }
                Source::Listener(family) => connector.accept(table, family)?,
                Source::Accepted(fd) => connector.advance_accepted(table, fd, sink),
                Source::Attempt(slot) => _ = connector.advance_dial(table, slot, sink),
            }
            table.schedule.expect_events();
            happened += 1;
        }
        // After the program has computed for long, answers that wait here must beat the deadlines.
        if timer_fired && count < EVENTS_PER_POLL {
            happened += connector.tick(table, sink);
        }
        Ok(happened)
    }

    fn figures(&self) -> Figures {
        let interface = self.connector.context.interface();
        let bandwidth_mbps = interface.bandwidth_mbps;
        Figures {
            // Faster links also tend to answer sooner, and should carry the small messages.
            latency_ns: match interface.is_loopback() {
                true => 5_000,
                false => 20_000 + 30_000_000 / bandwidth_mbps,
            },
            bandwidth_mbps,
            exclusivity: P::EXCLUSIVITY,
            eager_limit: 128 << 10,
            max_inline: 64 << 10,
            max_send: 1 << 20,
            rdma_threshold: 0,
        }
    }
}

impl<P: Protocol> Btl for Module<P> {
    const LENDS: bool = true;

    fn info(&self) -> ModuleInfo {
        ModuleInfo {
            name: self.connector.context.interface().name.clone(),
            figures: self.figures(),
            can_fail: true,
        }
    }

    fn address(&self) -> Vec<u8> {
        let address = Address {
            index: self.connector.context.index,
            ports: self.connector.listeners.ports(),
            interface: self.connector.context.interface().clone(),
        };
        address.encode()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        let own = &self.connector.context.process;
        if peer.process.id == own.id {
            return Err(Error::declined("it does not connect a process to itself"));
        }
        let decoded = peer.addresses.iter().map(|bytes| Address::decode(bytes));
        let mut remote = decoded
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Error::declined("the peer's address is malformed"))?;
        remote.sort_by_key(|address| address.index);
        let sides = Sides {
            local: &self.connector.context.interfaces,
            remote: &remote,
            same_host: peer.process.host == own.host,
            leads: own.id < peer.process.id,
        };
        let route = sides
            .route(self.connector.context.index)
            .map_err(Error::declined)?;

        let mut figures = self.figures();
        let far_end = remote[route.remote].interface.bandwidth_mbps;
        figures.bandwidth_mbps = figures.bandwidth_mbps.min(far_end);
        figures.exclusivity -= u64::from(route.standby);
        let slot = self.table.slot_of(peer.process.id);
        let link = Link {
            endpoint: slot as Endpoint,
            remote: route.remote,
            figures: (figures != self.figures()).then_some(figures),
        };
        self.table.peers[slot].known = Some(Box::new((*peer.process, route)));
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
        self.submit(endpoint as usize, payload.len(), |send_queue, socket| {
            send_queue.push(socket, header, payload, flags.more());
        })
    }

    fn send(&mut self, endpoint: Endpoint, header: Header, loan: Loan) -> Lent {
        let len = loan.bytes().len();
        let mut ours = Some(loan);
        let outcome = self.submit(endpoint as usize, len, |send_queue, socket| {
            ours = (ours.take()).and_then(|loan| send_queue.lend(socket, header, loan));
        });
        ours.map_or(Lent::Kept, |loan| Lent::Returned(loan, outcome))
    }

    fn flush(&mut self) {
        self.table.flush();
    }

    #[inline]
    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        if !thorough && self.table.is_cold() {
            return Ok(0);
        }
        Ok(self.poll(sink, thorough)? + self.table.complete_loans(sink))
    }

    fn arm(&mut self) -> Wait {
        if !self.table.prepare_sleep() {
            return Wait::Busy;
        }
        Wait::Sleep {
            fd: Some(self.connector.context.poller.fd()),
            timeout: None,
        }
    }

    fn fence(&mut self, endpoint: Endpoint) {
        self.table.disconnect(endpoint as usize);
    }

    fn remove_peer(&mut self, endpoint: Endpoint) {
        self.flush();
        self.table.disconnect(endpoint as usize);
        self.table.forget(endpoint as usize);
    }

    fn expose(&mut self) -> Result<()> {
        self.connector.listeners.open(&self.connector.context)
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
        self.submit(endpoint as usize, len, |send_queue, socket| {
            send_queue.pack(socket, header, len, flags.more(), fill);
        })
    }
}
