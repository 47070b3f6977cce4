//! The module of one port, and its way of sending.

mod connect;
mod progress;
#[allow(unsafe_code)]
mod rdma;

use crate::address::Address;
use crate::connection::{self, Connection, Remainder};
use crate::doorway::Doorway;
use crate::handshake::{Handshake, Phase, Secret};
use crate::port::Port;
use crate::settings::Settings;
use crate::verbs::sys::ibv_wc;
use crate::verbs::{Buffers, Completions, Pinned, QueuePair, SharedReceives};
use connect::Attempt;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::io;
use std::time::Instant;
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Header, Host, Link, ModuleInfo, Packing, Peer,
    PeerId, Process, Result, SendFlags, Sent, Sink, Token, Wait,
};

/// The largest frame, with its header.
const FRAME_LEN: usize = 16 << 10;
/// Completions taken in one poll.
const POLL_BATCH: usize = 32;
/// The completion queue has room for the full send queues of this many connections at first.
const FIRST_CONNECTIONS: u32 = 16;

/// One module of another process.
struct Remote {
    id: PeerId,
    address: Address,
    /// Known once the host has added it.
    secret: Option<Secret>,
    handshake: Handshake,
    connection: Option<Connection>,
    transfers: VecDeque<Remainder>,
    /// Whether the path has failed since it last worked.
    suspect: bool,
    /// Whether the host has been told of its silence.
    doubted: bool,
    /// Until when no attempt is made, and how the latest failed.
    resting: Option<(Instant, Error)>,
}

impl Remote {
    #[inline]
    fn open_connection(&mut self) -> Option<&mut Connection> {
        let is_open = matches!(self.handshake.phase, Phase::Open { .. });
        self.connection.as_mut().filter(|_| is_open)
    }
}

/// An upcall that waits for the next `progress`.
enum Report {
    TransferFailed(Token),
    PathFailed(PeerId, Error),
}

pub struct Module {
    host: Host,
    process: Process,
    /// Its position among the modules of this process.
    ordinal: usize,
    address: Address,
    port_is_up: bool,
    /// Whether the user has been told of a silent peer.
    told_of_silence: bool,
    /// Indexed by endpoint.
    remotes: Slab<Remote>,
    by_peer: FxHashMap<PeerId, Vec<usize>>,
    by_queue_pair: FxHashMap<u32, usize>,
    attempts: FxHashMap<usize, Attempt>,
    last_epoch: u64,
    /// Stopped queue pairs, kept until the receive buffers that they took have come back.
    stopped: VecDeque<(Instant, QueuePair)>,
    reports: Vec<Report>,
    polled: Vec<ibv_wc>,
    free_to_send: Vec<u32>,
    /// Receive buffers to post again.
    consumed: Vec<u32>,
    sleep: Epoll,
    doorway: Doorway,
    receives: SharedReceives,
    registrations: Slab<Pinned>,
    send_buffers: Buffers,
    receive_buffers: Buffers,
    completions: Completions,
    port: Port,
}

impl Module {
    /// What a module registers for itself.
    pub fn pinned_bytes(settings: &Settings) -> usize {
        (settings.receive_buffers + settings.send_buffers) as usize * FRAME_LEN
            + Doorway::PINNED_BYTES
    }

    pub fn new(port: Port, ordinal: usize, process: &Process, host: Host) -> io::Result<Self> {
        let (device, settings) = (&port.device, &port.settings);
        let receive_count = settings
            .receive_buffers
            .min(device.limits.max_srq_wr as u32)
            .min(device.limits.max_cqe as u32 / 2);
        let receive_buffers = Buffers::new(device, receive_count, FRAME_LEN)?;
        let send_buffers = Buffers::new(device, settings.send_buffers, FRAME_LEN)?;
        let completions = Completions::new(device, completions_for(&port, FIRST_CONNECTIONS))?;
        let receives = SharedReceives::new(device, receive_count)?;
        receives.post(&receive_buffers, &Vec::from_iter(0..receive_count))?;
        let doorway = Doorway::new(&port, &completions)?;
        let sleep = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for fd in [completions.fd(), device.event_fd()] {
            sleep.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self {
            host,
            process: *process,
            ordinal,
            address: port.address(doorway.number()),
            port_is_up: true,
            told_of_silence: false,
            remotes: Slab::new(),
            by_peer: FxHashMap::default(),
            by_queue_pair: FxHashMap::default(),
            attempts: FxHashMap::default(),
            last_epoch: 0,
            stopped: VecDeque::new(),
            reports: Vec::new(),
            polled: Completions::list(POLL_BATCH),
            free_to_send: (0..settings.send_buffers).collect(),
            consumed: Vec::with_capacity(SharedReceives::BATCH + POLL_BATCH),
            sleep,
            doorway,
            receives,
            registrations: Slab::new(),
            send_buffers,
            receive_buffers,
            completions,
            port,
        })
    }

    fn find(&self, id: PeerId, address: &Address) -> Option<usize> {
        let mut indices = self.by_peer.get(&id)?.iter().copied();
        indices.find(|&index| self.remotes[index].address == *address)
    }

    fn find_or_insert(&mut self, id: PeerId, address: Address) -> usize {
        self.find(id, &address).unwrap_or_else(|| {
            let index = self.remotes.insert(Remote {
                id,
                address,
                secret: None,
                handshake: Handshake::default(),
                connection: None,
                transfers: VecDeque::new(),
                suspect: false,
                doubted: false,
                resting: None,
            });
            self.by_peer.entry(id).or_default().push(index);
            index
        })
    }

    /// Turns the outcome of posting a frame into the host's terms.
    #[inline]
    fn sent(&mut self, index: usize, posted: io::Result<()>) -> Result<Sent> {
        posted
            .map(|()| Sent::Done)
            .map_err(|cause| self.break_path(index, cause))
    }
}

/// The length of a completion queue that `connections` cannot overrun, within the device's limit.
fn completions_for(port: &Port, connections: u32) -> u32 {
    let fixed = port.settings.receive_buffers + Doorway::COMPLETIONS;
    (fixed + connections * connection::DEPTH).min(port.device.limits.max_cqe as u32)
}

impl Btl for Module {
    fn info(&self) -> ModuleInfo {
        ModuleInfo {
            name: self.port.name.clone(),
            figures: Figures {
                latency_ns: self.port.latency_ns(),
                bandwidth_mbps: self.port.bandwidth_mbps(),
                exclusivity: 1024,
                eager_limit: 12 << 10,
                max_inline: (FRAME_LEN - Header::LEN) as u64,
                max_send: 0,
                // Below this, copying costs less than registering at both ends.
                rdma_threshold: 128 << 10,
            },
            can_fail: true,
        }
    }

    fn address(&self) -> Vec<u8> {
        postcard::to_allocvec(&self.address).expect("plain numbers always serialise")
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        if peer.process.id == self.process.id {
            return Err(Error::declined(
                "a process reaches itself through the component self",
            ));
        }
        let theirs = peer
            .addresses
            .iter()
            .map(|address| postcard::from_bytes(address));
        let theirs = (theirs.collect::<postcard::Result<Vec<Address>>>()).map_err(|_| {
            Error::declined("its address is unreadable; use one release everywhere")
        })?;
        let remote = self.address.choose(self.ordinal, &theirs).ok_or_else(|| {
            let theirs: Vec<_> = theirs.iter().map(Address::to_string).collect();
            Error::declined(format!(
                "{} cannot reach {}",
                self.address,
                theirs.join(" or ")
            ))
        })?;
        let index = self.find_or_insert(peer.process.id, theirs[remote]);
        self.remotes[index].secret = Some(peer.process.secret);
        Ok(Link {
            endpoint: index as Endpoint,
            remote,
            figures: None,
        })
    }

    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        flags: SendFlags,
    ) -> Result<Sent> {
        match self.remotes[endpoint as usize].open_connection() {
            Some(connection)
                if connection.takes_frame() && connection.fits_inline(payload.len()) =>
            {
                let posted = connection.send_inline(header, payload);
                self.sent(endpoint as usize, posted)
            }
            _ => self.send_packed(endpoint, header, payload.len(), flags, |buffer| {
                buffer.copy_from_slice(payload);
            }),
        }
    }

    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        self.make_progress(sink, thorough)
    }

    fn arm(&mut self) -> Wait {
        self.prepare_sleep()
    }

    fn fence(&mut self, endpoint: Endpoint) {
        self.drop_connections(self.remotes[endpoint as usize].id);
    }

    fn remove_peer(&mut self, endpoint: Endpoint) {
        // No reset is sent: a peer that disconnects a moment later would take it for a failure.
        let id = self.remotes[endpoint as usize].id;
        for index in self.by_peer.remove(&id).unwrap_or_default() {
            self.close(index);
            self.remotes.remove(index);
        }
    }

    fn extensions(&self) -> Extensions<Self> {
        let extensions = Extensions::none().with_packing();
        if self.address.reads > 0 {
            extensions.with_rdma()
        } else {
            extensions
        }
    }
}

impl Packing for Module {
    fn send_packed(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        _flags: SendFlags,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        let index = endpoint as usize;
        let Some(connection) = self.remotes[index].open_connection() else {
            return self.connect(index).map(|()| Sent::Again);
        };
        let Some(buffer) = self.free_to_send.pop_if(|_| connection.takes_frame()) else {
            return Ok(Sent::Again);
        };
        let len = Header::LEN + len;
        let (start, payload) = self
            .send_buffers
            .bytes(buffer, len)
            .split_at_mut(Header::LEN);
        start.copy_from_slice(&header.to_bytes());
        fill(payload);
        let posted = connection.send_buffer(buffer, self.send_buffers.piece(buffer, len));
        if posted.is_err() {
            self.free_to_send.push(buffer);
        }
        self.sent(index, posted)
    }
}
