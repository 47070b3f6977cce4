//! The state of one port's module.
//!
//! | File | Job |
//! |---|---|
//! | `btl`, `rdma`, `one_sided`, `describe` | The entries that the host calls |
//! | `progress` | Rings, completions and sleep |
//! | `events` | The device's events, and changes of the port |
//! | `incoming` | What each kind of datagram does |
//! | `silence` | What happens when a peer does not answer |
//! | `connect` | Giving a session a connection and a ring, and taking them away |
//! | `session` | Opening and dropping sessions, and sending their datagrams |

mod btl;
mod connect;
mod describe;
mod events;
mod incoming;
#[allow(unsafe_code)]
mod one_sided;
mod progress;
#[allow(unsafe_code)]
mod rdma;
mod session;
mod silence;

use crate::address::Address;
use crate::connection::Connection;
use crate::connector::Connector;
use crate::datagrams::Datagrams;
use crate::handshake::{Handshake, Secret};
use crate::pool::Counts;
use crate::port::Port;
use crate::registration::Registrar;
use crate::responder::{self, Responder};
use crate::stream::{Spare, Stream};
use crate::timers::Timers;
use crate::verbs::Completions;
use crate::verbs::sys::ibv_wc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::Instant;
use trunkline_plugin_sdk::{Error, Host, PeerId, Process, Token};

/// Completions taken in one poll.
const POLL_BATCH: usize = 32;
const DATAGRAM_RECEIVES: Counts = Counts {
    first: 64,
    most: 1024,
};
const DATAGRAM_SENDS: Counts = Counts {
    first: 16,
    most: 128,
};

/// One module of another process, and the session with it.
struct Remote {
    connection: Option<Box<Connection>>,
    id: PeerId,
    address: Address,
    /// Known once the host has added it.
    secret: Option<Secret>,
    handshake: Handshake,
    stream: Stream,
    /// The datagrams of frames since a connection was last considered.
    datagrams: u32,
    /// Until when it is not asked for a connection, which it has declined.
    declines_until: Option<Instant>,
    is_handshake_due: bool,
    /// Whether it is listed as having datagrams to send.
    is_ready: bool,
    /// Whether the path has failed since it last worked.
    has_failed: bool,
    /// Whether the host has been told of its silence.
    reported_silent: bool,
    /// Until when no attempt is made, and how the latest failed.
    backoff: Option<Box<(Instant, Error)>>,
}

/// An upcall that waits for the next `progress`.
enum Report {
    TransferFailed(Token),
    PathFailed(PeerId, Error),
}

pub struct Module {
    /// Indexed by endpoint.
    remotes: Slab<Remote>,
    by_peer: FxHashMap<PeerId, Vec<usize>>,
    /// The endpoints that have a ring here.
    rings: Vec<usize>,
    /// The endpoints with datagrams to send.
    ready: VecDeque<usize>,
    timers: Timers,
    probe_at: Instant,
    reports: Vec<Report>,
    polled: Vec<ibv_wc>,
    spare: Spare,
    /// Where a frame for a stream is put together.
    scratch: Vec<u8>,
    /// Counts the ends of sessions and of connections.
    last_epoch: u64,
    random: RandomState,
    /// Why the other ports of this host are no modules, if this module is the one to say so.
    pub unused_ports: Vec<String>,
    host: Host,
    process: Process,
    address: Address,
    port_is_up: bool,
    /// The port's entries for which the queue pairs were made.
    table_indices: (u8, u16),
    /// What the port's tables have lost, as the user has been told.
    missing: Option<String>,
    /// Whether the user has been told of a peer that does not answer.
    warned_of_silence: bool,
    sleep: Epoll,
    responder: Responder,
    connector: Connector,
    datagrams: Datagrams,
    registrar: Registrar,
    completions: Completions,
    port: Arc<Port>,
}

impl Module {
    /// What a module registers for itself, before its pools grow.
    pub fn pinned_bytes(port: &Port) -> usize {
        let datagrams = DATAGRAM_RECEIVES.first + DATAGRAM_SENDS.first + 2 * responder::BUFFERS;
        datagrams as usize * (port.mtu() + 64) + Connector::pinned_bytes(port)
    }

    /// The process has this many `ports`.
    pub fn new(port: Port, ports: usize, process: &Process, host: Host) -> io::Result<Self> {
        let port = Arc::new(port);
        let (device, limits) = (&port.device, &port.device.limits);
        let receives = DATAGRAM_RECEIVES.within(limits.max_srq_wr.min(limits.max_cqe / 4) as u32);
        let sends = DATAGRAM_SENDS.within(limits.max_qp_wr.min(limits.max_cqe / 8) as u32);
        let connector = Connector::new(&port, receives.most + sends.most);
        let completions = Completions::new(device, connector.completions_for(0))?;
        let datagrams = Datagrams::new(&port, &completions, receives, sends)?;
        let responder = Responder::start(port.clone(), *process)?;
        let sleep = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for fd in [completions.fd(), device.event_fd()] {
            sleep.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self {
            remotes: Slab::new(),
            by_peer: FxHashMap::default(),
            rings: Vec::new(),
            ready: VecDeque::new(),
            timers: Timers::default(),
            probe_at: Instant::now(),
            reports: Vec::new(),
            polled: Completions::list(POLL_BATCH),
            spare: Spare::default(),
            scratch: Vec::new(),
            last_epoch: 0,
            random: RandomState::new(),
            unused_ports: Vec::new(),
            host,
            process: *process,
            address: port.address(datagrams.number(), responder.queue_pair),
            port_is_up: true,
            table_indices: port.table_indices(),
            missing: None,
            warned_of_silence: false,
            sleep,
            responder,
            connector,
            datagrams,
            registrar: Registrar::new(&port, ports),
            completions,
            port,
        })
    }

    /// A new epoch, and a number that nobody can derive from it.
    fn next_epoch(&mut self) -> (u64, u64) {
        self.last_epoch += 1;
        (self.last_epoch, self.random.hash_one(self.last_epoch))
    }

    fn find(&self, id: PeerId, address: &Address) -> Option<usize> {
        let mut indices = self.by_peer.get(&id)?.iter().copied();
        indices.find(|&index| self.remotes[index].address == *address)
    }

    fn find_or_insert(&mut self, id: PeerId, address: Address) -> usize {
        self.find(id, &address).unwrap_or_else(|| {
            let index = self.remotes.insert(Remote {
                connection: None,
                id,
                address,
                secret: None,
                handshake: Handshake::default(),
                stream: Stream::default(),
                datagrams: 0,
                declines_until: None,
                is_handshake_due: false,
                is_ready: false,
                has_failed: false,
                reported_silent: false,
                backoff: None,
            });
            self.by_peer
                .entry(id)
                .or_insert_with(|| Vec::with_capacity(1))
                .push(index);
            index
        })
    }
}
