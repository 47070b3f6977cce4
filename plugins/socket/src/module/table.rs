//! A module's peers, and the traffic over their open connections.
//!
//! The connector opens a connection in a peer's slot. From then on the module calls `submit` to
//! send, `read_hot` and `serve` to receive, and `complete_loans` to return what it has borrowed.

use super::peer::{Connection, Remote, State};
use super::schedule::{MAX_HOT, PollSchedule};
use crate::poller::{Poller, WRITE};
use crate::stream::{Backlog, Channel, Flusher, SendQueue, Staging};
use nix::sys::epoll::EpollEvent;
use slab::Slab;
use socket2::Socket;
use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use trunkline_plugin_sdk::{Error, Loan, PeerId, Scope, Sent, Sink};

pub(super) struct PeerTable {
    /// An endpoint is a slot in here.
    pub peers: Slab<Remote>,
    slots: BTreeMap<PeerId, usize>,
    connections: usize,
    poller: Poller,
    pub schedule: PollSchedule,
    /// Empty until the first connection.
    staging: Staging,
    flusher: Arc<Flusher>,
    /// The slots with frames held back.
    holding: Vec<usize>,
    /// Loans to complete at the next `progress`, and whether each was sent.
    ended_loans: Vec<(Loan, bool)>,
}

impl PeerTable {
    pub fn new(poller: Poller, flusher: Arc<Flusher>) -> Self {
        Self {
            peers: Slab::new(),
            slots: BTreeMap::new(),
            connections: 0,
            poller,
            schedule: PollSchedule::default(),
            staging: Staging::default(),
            flusher,
            holding: Vec::new(),
            ended_loans: Vec::new(),
        }
    }

    #[inline]
    pub fn connections(&self) -> usize {
        self.connections
    }

    pub fn find(&self, id: PeerId) -> Option<usize> {
        self.slots.get(&id).copied()
    }

    /// The slot of a peer, which is made if the peer is new.
    pub fn slot_of(&mut self, id: PeerId) -> usize {
        self.staging.allocate();
        let entry = self.slots.entry(id);
        let slot = *entry.or_insert_with(|| self.peers.insert(Remote::default()));
        self.peers[slot].id = id;
        slot
    }

    pub fn forget(&mut self, slot: usize) {
        if let Some(peer) = self.peers.try_remove(slot) {
            self.slots.remove(&peer.id);
        }
    }

    pub fn open(&mut self, slot: usize, channel: Channel, epoch: u64) {
        self.disconnect(slot);
        let peer = &mut self.peers[slot];
        let mut connection = Connection::new(channel, peer.id, epoch);
        connection.update_interest(&self.poller, slot);
        peer.state = State::Open(Box::new(connection));
        peer.has_connected = true;
        peer.refused_since = None;
        self.connections += 1;
    }

    /// Drops the peer's dial or connection.
    pub fn disconnect(&mut self, slot: usize) {
        let take = |peer: &mut Remote| std::mem::replace(&mut peer.state, State::Idle);
        let Some(State::Open(connection)) = self.peers.get_mut(slot).map(take) else {
            return;
        };
        let mut send_queue = connection.channel.send_queue();
        let repaid = send_queue.repaid.drain(..).map(|loan| (loan, true));
        self.ended_loans.extend(repaid);
        let unsent = send_queue.abandon().map(|loan| (loan, false));
        self.ended_loans.extend(unsent);
        self.poller.remove(&connection.channel.socket);
        // The peer must see the end even if a forked child holds the socket.
        let _ = connection.channel.socket.shutdown(Shutdown::Write);
        self.schedule.forget(slot);
        self.connections -= 1;
    }

    /// Drops a broken connection and tells the host.
    #[cold]
    pub fn lose(&mut self, slot: usize, cause: io::Error, sink: &mut Sink<'_>) {
        let peer = &mut self.peers[slot];
        let (id, added) = (peer.id, peer.known.is_some());
        let earlier = peer.connection().and_then(|connection| {
            let mut send_queue = connection.channel.send_queue();
            send_queue.failure.take()
        });
        let error = Error::os(
            Scope::Rail,
            "the connection ended",
            earlier.unwrap_or(cause),
        );
        self.disconnect(slot);
        self.complete_loans(sink);
        sink.failed(id, &error);
        if !added {
            self.forget(slot);
        }
    }

    /// Lets `put` add a frame, if the connection has room. `None` if it is not open.
    #[inline]
    pub fn submit(
        &mut self,
        slot: usize,
        put: impl FnOnce(&mut SendQueue, &Socket),
    ) -> Option<Sent> {
        let connection = self.peers[slot].connection()?;
        let channel = &connection.channel;
        let mut send_queue = channel.send_queue();
        if !send_queue.has_room() {
            return Some(Sent::Again);
        }
        put(&mut send_queue, &channel.socket);
        if send_queue.backlog != Backlog::Empty && !send_queue.watched {
            send_queue.watched = self.flusher.watch(channel);
            if !send_queue.watched && send_queue.backlog == Backlog::Held {
                send_queue.flush(&channel.socket);
            }
        }
        let backlog = send_queue.backlog;
        drop(send_queue);
        match backlog {
            Backlog::Held if !connection.holding => {
                connection.holding = true;
                self.holding.push(slot);
            }
            Backlog::Blocked => self.set_blocked(slot, true),
            _ => {}
        }
        Some(Sent::Done)
    }

    /// Sends the frames that were held back.
    pub fn flush(&mut self) {
        while let Some(slot) = self.holding.pop() {
            self.drain(slot);
        }
    }

    /// Writes what a connection has left, and collects the loans that are done.
    fn drain(&mut self, slot: usize) {
        let Some(connection) = self.peers.get_mut(slot).and_then(Remote::connection) else {
            return;
        };
        connection.holding = false;
        let mut send_queue = connection.channel.send_queue();
        send_queue.flush(&connection.channel.socket);
        let repaid = send_queue.repaid.drain(..).map(|loan| (loan, true));
        self.ended_loans.extend(repaid);
        let blocked = send_queue.backlog == Backlog::Blocked;
        drop(send_queue);
        self.set_blocked(slot, blocked);
    }

    fn set_blocked(&mut self, slot: usize, blocked: bool) {
        if let Some(connection) = self.peers[slot].connection()
            && connection.blocked != blocked
        {
            connection.blocked = blocked;
            connection.update_interest(&self.poller, slot);
            self.schedule.expect_events();
        }
    }

    #[inline]
    pub fn complete_loans(&mut self, sink: &mut Sink<'_>) -> u32 {
        let count = self.ended_loans.len() as u32;
        if count != 0 {
            for (loan, sent) in self.ended_loans.drain(..) {
                loan.complete(sink, sent);
            }
        }
        count
    }

    /// Whether a poll that is not thorough has nothing to do.
    #[inline]
    pub fn is_cold(&self) -> bool {
        self.schedule.is_cold() && self.ended_loans.is_empty()
    }

    /// Puts the hot sockets back into epoll, so that they end a sleep. Returns false if work is
    /// left.
    pub fn prepare_sleep(&mut self) -> bool {
        // Flushing may make room for a send that was refused.
        if !self.holding.is_empty() || !self.ended_loans.is_empty() {
            self.flush();
            return false;
        }
        for slot in self.schedule.before_sleep().into_iter().flatten() {
            self.set_polled_directly(slot, false);
        }
        true
    }

    /// Reads the hot connections, and returns how many things happened. Unless the poll is
    /// `thorough` it stops at the first that has data, since the host may then have what it waits
    /// for.
    #[inline]
    pub fn read_hot(&mut self, sink: &mut Sink<'_>, thorough: bool) -> u32 {
        let mut events = 0;
        for position in 0..MAX_HOT {
            let Some(slot) = self.schedule.slot_to_read(position, thorough) else {
                continue;
            };
            let reads = self.read(slot, sink);
            if let Some(directly) = self.schedule.count_read(position, reads == 0) {
                self.set_polled_directly(slot, directly);
            }
            events += reads;
            if reads != 0 && !thorough {
                self.schedule.rotate(position);
                break;
            }
        }
        events
    }

    /// Reads one connection, and returns how many things happened.
    #[inline]
    pub fn read(&mut self, slot: usize, sink: &mut Sink<'_>) -> u32 {
        let Some(connection) = self.peers.get_mut(slot).and_then(Remote::connection) else {
            return 0;
        };
        let socket = &connection.channel.socket;
        let outcome = connection.receiver.receive(socket, &mut self.staging, sink);
        outcome.unwrap_or_else(|cause| {
            self.lose(slot, cause, sink);
            1
        })
    }

    fn set_polled_directly(&mut self, slot: usize, directly: bool) {
        if let Some(connection) = self.peers[slot].connection() {
            connection.polled_directly = directly;
            connection.update_interest(&self.poller, slot);
        }
    }

    /// Handles what epoll says of a connection, and returns how many things happened.
    pub fn serve(&mut self, slot: usize, event: &EpollEvent, sink: &mut Sink<'_>) -> u32 {
        let writable = event.events().contains(WRITE);
        if writable {
            self.drain(slot);
            self.schedule.expect_events();
        }
        let reads = match event.events() {
            WRITE => 0,
            _ => self.read(slot, sink),
        };
        let is_open = |peer: &Remote| matches!(peer.state, State::Open(_));
        if reads != 0
            && self.peers.get(slot).is_some_and(is_open)
            && let Some(cooled) = self.schedule.warm(slot)
        {
            self.set_polled_directly(cooled, false);
        }
        reads + u32::from(writable)
    }
}

impl Drop for PeerTable {
    fn drop(&mut self) {
        self.flush();
        // The flusher may outlive this module, and must not touch its loans.
        for slot in std::mem::take(&mut self.slots).into_values() {
            self.disconnect(slot);
        }
    }
}
