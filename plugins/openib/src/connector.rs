//! Makes and retires a module's connections within the adapter's limits, and owns their pools.

use crate::connection::{CREDITS, Connection};
use crate::datagrams::FLUSH_TIME;
use crate::pool::{Counts, ReceivePool, SendPool};
use crate::port::Port;
use crate::send_queue::DEPTH;
use crate::verbs::Completions;
use crate::work::Work;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

/// The largest frame, with its header.
pub const FRAME_LEN: usize = 16 << 10;
/// The completion queue has room for the full send queues of this many connections at first.
const FIRST_CONNECTIONS: u32 = 16;
/// A module's queue pairs that are no connection to a peer: two for datagrams, and its loopback.
const OTHER_QUEUE_PAIRS: u32 = 3;
/// Verbs cannot tell a device's inline limit, so these are tried in turn.
const INLINE_SIZES: [u32; 3] = [220, 60, 0];
/// After a connection was refused, none is attempted for this long.
pub const PAUSE: Duration = Duration::from_secs(1);

/// The buffers of all connections.
pub struct Pools {
    pub receives: ReceivePool,
    pub sends: SendPool,
}

pub struct Connector {
    /// The most connections to peers.
    pub most: u32,
    /// The endpoint of each connection, by the number of its queue pair.
    endpoints: FxHashMap<u32, usize>,
    /// The same endpoints, in the order in which they are examined for idleness.
    circle: VecDeque<usize>,
    /// Broken connections, kept until the receive buffers that they took have come back.
    stopped: VecDeque<(Instant, Box<Connection>)>,
    /// Made with the first connection.
    pub pools: Option<Pools>,
    receives: Counts,
    /// The completions that do not belong to a connection's send queue.
    other_completions: u32,
    /// The inline size that the device has granted.
    max_inline: Option<u32>,
    paused_until: Option<Instant>,
}

impl Connector {
    /// The datagrams will have up to `datagram_completions` outstanding.
    pub fn new(port: &Port, datagram_completions: u32) -> Self {
        let (limits, settings) = (&port.device.limits, &port.settings);
        let receives =
            (settings.receive_buffers).within(limits.max_srq_wr.min(limits.max_cqe / 4) as u32);
        let other_completions = datagram_completions + receives.most;
        let with_completions = (limits.max_cqe as u32).saturating_sub(other_completions) / DEPTH;
        let most = (settings.most_connections)
            .min(
                port.share_of(limits.max_qp)
                    .saturating_sub(OTHER_QUEUE_PAIRS),
            )
            .min(with_completions.saturating_sub(1));
        Self {
            most: if (limits.max_qp_wr as u32) < DEPTH {
                0
            } else {
                most
            },
            endpoints: FxHashMap::default(),
            circle: VecDeque::new(),
            stopped: VecDeque::new(),
            pools: None,
            receives,
            other_completions,
            max_inline: (limits.max_sge < 2).then_some(0),
            paused_until: None,
        }
    }

    /// What the pools pin at first.
    pub fn pinned_bytes(port: &Port) -> usize {
        (port.settings.receive_buffers.first + port.settings.send_buffers.first) as usize
            * FRAME_LEN
    }

    /// The length of a completion queue that `connections` cannot overrun.
    pub fn completions_for(&self, connections: u32) -> u32 {
        let room = connections.next_power_of_two().max(FIRST_CONNECTIONS);
        self.other_completions + room.min(self.most + u32::from(self.most > 0)) * DEPTH
    }

    fn count(&self) -> u32 {
        (self.endpoints.len() + self.stopped.len()) as u32
    }

    /// Whether a peer may get a connection now.
    pub fn has_room(&mut self) -> bool {
        self.paused_until.take_if(|until| *until <= Instant::now());
        self.paused_until.is_none() && ((self.circle.len() + self.stopped.len()) as u32) < self.most
    }

    /// Makes a connection for an endpoint. Only one to a peer may be closed for idleness.
    pub fn create(
        &mut self,
        port: &Port,
        completions: &mut Completions,
        endpoint: usize,
        is_peer: bool,
        random: u64,
    ) -> io::Result<Box<Connection>> {
        let created = self.try_create(port, completions, random);
        let connection =
            created.inspect_err(|_| self.paused_until = Some(Instant::now() + PAUSE))?;
        self.max_inline = Some(connection.max_inline as u32);
        self.endpoints.insert(connection.joint.queue_pair, endpoint);
        self.circle.extend(is_peer.then_some(endpoint));
        Ok(Box::new(connection))
    }

    fn try_create(
        &mut self,
        port: &Port,
        completions: &mut Completions,
        random: u64,
    ) -> io::Result<Connection> {
        if self.count() >= self.most + u32::from(self.most > 0) {
            return Err(io::Error::other(
                "this rank's share of queue pairs is used up",
            ));
        }
        completions.grow(self.completions_for(self.count() + 1))?;
        let (device, sends) = (&port.device, port.settings.send_buffers.within(u32::MAX));
        let pools = match &mut self.pools {
            Some(pools) => pools,
            none => none.insert(Pools {
                sends: SendPool::new(device, FRAME_LEN, sends)?,
                receives: ReceivePool::new(device, FRAME_LEN, self.receives, Work::Frame)?,
            }),
        };
        let create = |size| Connection::new(port, completions, &pools.receives, size, random);
        let [large, small, none] = INLINE_SIZES;
        let search = || {
            create(large)
                .or_else(|_| create(small))
                .or_else(|_| create(none))
        };
        trunkline_rcache::evicting(FRAME_LEN, || self.max_inline.map_or_else(search, create))
    }

    #[inline]
    pub fn endpoint_of(&self, queue_pair: u32) -> Option<usize> {
        self.endpoints.get(&queue_pair).copied()
    }

    /// The endpoints that have a connection to a peer.
    pub fn peers(&self) -> Vec<usize> {
        self.circle.iter().copied().collect()
    }

    /// The endpoint that has gone longest without being returned by this function.
    pub fn next_in_circle(&mut self) -> Option<usize> {
        self.circle.rotate_left(self.circle.len().min(1));
        self.circle.back().copied()
    }

    /// Takes a connection back. One that `may_complete` still is destroyed later.
    pub fn retire(&mut self, connection: Box<Connection>, may_complete: bool) {
        let endpoint = self.endpoints.remove(&connection.joint.queue_pair);
        self.circle.retain(|&other| Some(other) != endpoint);
        self.stopped
            .extend(may_complete.then(|| (Instant::now(), connection)));
    }

    /// Destroys the connections that have had time to flush. No completion may be waiting.
    pub fn destroy_flushed(&mut self, now: Instant) {
        self.stopped.retain(|(since, _)| now - *since <= FLUSH_TIME);
    }

    /// Hears that the shared receive queue with this id is running low.
    pub fn replenish(&mut self, port: &Port, id: usize) -> io::Result<()> {
        let useful = (self.count() + 1) * CREDITS;
        let pools = self
            .pools
            .as_mut()
            .filter(|it| it.receives.queue.id() == id);
        pools.map_or(Ok(()), |it| it.receives.grow_towards(&port.device, useful))
    }
}
