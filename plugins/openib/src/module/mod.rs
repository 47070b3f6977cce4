//! The state of one port's module. The host calls it through `btl` and `rdma`, which use
//! `progress` for completions and `connect` to make and drop connections.

mod btl;
mod connect;
mod progress;
#[allow(unsafe_code)]
mod rdma;

use crate::address::Address;
use crate::connection::{self, Connection, Remainder};
use crate::handshake::{Handshake, Phase, Secret};
use crate::port::Port;
use crate::settings::Settings;
use crate::ud_queue_pair::UdQueuePair;
use crate::verbs::sys::ibv_wc;
use crate::verbs::{Buffers, Completions, Pinned, QueuePair, SharedReceives};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::VecDeque;
use std::io;
use std::time::Instant;
use trunkline_plugin_sdk::{Error, Host, PeerId, Process, Token};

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
    has_failed: bool,
    /// Whether the host has been told of its silence.
    reported_silent: bool,
    /// Until when no attempt is made, and how the latest failed.
    backoff: Option<(Instant, Error)>,
}

impl Remote {
    #[inline]
    fn open_connection(&mut self) -> Option<&mut Connection> {
        let is_open = matches!(self.handshake.phase, Phase::Open { .. });
        self.connection.as_mut().filter(|_| is_open)
    }
}

/// A handshake under way.
struct Attempt {
    started: Instant,
    repeat_at: Instant,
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
    warned_of_silence: bool,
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
    ud_queue_pair: UdQueuePair,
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
            + UdQueuePair::PINNED_BYTES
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
        let ud_queue_pair = UdQueuePair::new(&port, &completions)?;
        let sleep = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for fd in [completions.fd(), device.event_fd()] {
            sleep.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self {
            host,
            process: *process,
            ordinal,
            address: port.address(ud_queue_pair.number()),
            port_is_up: true,
            warned_of_silence: false,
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
            ud_queue_pair,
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
                has_failed: false,
                reported_silent: false,
                backoff: None,
            });
            self.by_peer.entry(id).or_default().push(index);
            index
        })
    }
}

/// The length of a completion queue that `connections` cannot overrun, within the device's limit.
fn completions_for(port: &Port, connections: u32) -> u32 {
    let fixed = port.settings.receive_buffers + UdQueuePair::COMPLETIONS;
    (fixed + connections * connection::DEPTH).min(port.device.limits.max_cqe as u32)
}
