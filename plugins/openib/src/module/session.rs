//! Opens and drops sessions, and sends their datagrams.
//!
//! A session is all that two modules have with each other between two failures: a stream, and at
//! times a connection. When any part of it fails, all of it is dropped, and the host resends.

use super::{Module, Report};
use crate::handshake::{End, Message, Phase, SignedPacket};
use crate::send_queue::Held;
use crate::stream::{PacketHeader, Stream};
use std::time::Instant;
use std::{fmt, io, mem};
use trunkline_plugin_sdk::{Error, PeerId, Result, Scope};

/// On RoCE, finding that an address does not resolve blocks for a second or more. The next try
/// waits this many times as long, which leaves time for the traffic on other links.
const BACKOFF_FACTOR: u32 = 10;

impl Module {
    /// Starts to open a session, unless that is under way.
    #[cold]
    pub(super) fn request_session(&mut self, index: usize) -> Result<()> {
        if self.remotes[index].handshake.phase != Phase::Idle {
            return Ok(());
        }
        if !self.port_is_up {
            return Err(self.break_path(index, "the port is down"));
        }
        if let Some((until, cause)) = self.remotes[index].backoff.as_deref()
            && Instant::now() < *until
        {
            return Err(cause.clone());
        }
        let own = self.new_end(index);
        self.remotes[index].handshake.phase = Phase::Requested { own };
        self.start_handshake(index);
        self.send_ready();
        Ok(())
    }

    pub(super) fn new_end(&mut self, index: usize) -> End {
        let (epoch, token) = self.next_epoch();
        End {
            epoch,
            slot: index as u32,
            token,
        }
    }

    pub(super) fn start_handshake(&mut self, index: usize) {
        self.remotes[index].is_handshake_due = true;
        self.timers.start(index);
        self.set_ready(index);
    }

    /// Queues a record on the stream of an open session. Returns how many datagrams it takes.
    pub(super) fn push_record(&mut self, index: usize, kind: u8, record: &[u8]) -> u32 {
        self.set_ready(index);
        let remote = &mut self.remotes[index];
        if remote.stream.is_acknowledged() {
            self.timers.start(index);
        }
        let room = self.address.mtu_with(&remote.address) - PacketHeader::LEN;
        remote.stream.push(&mut self.spare, kind, record, room)
    }

    pub(super) fn set_ready(&mut self, index: usize) {
        if !mem::replace(&mut self.remotes[index].is_ready, true) {
            self.ready.push_back(index);
        }
    }

    /// Sends the datagrams that wait, as far as there is room.
    pub(super) fn send_ready(&mut self) {
        while let Some(&index) = self.ready.front() {
            let started = Instant::now();
            let outcome = self.send_datagrams(index);
            if let Ok(false) = outcome {
                return;
            }
            self.ready.pop_front();
            self.remotes[index].is_ready = false;
            if let Err(cause) = outcome {
                let until = started + started.elapsed() * BACKOFF_FACTOR;
                let error = self.fail(index, format!("cannot connect: {cause}"));
                self.remotes[index].backoff = Some(Box::new((until, error)));
            }
        }
    }

    /// Returns whether all have gone.
    fn send_datagrams(&mut self, index: usize) -> io::Result<bool> {
        let remote = &self.remotes[index];
        if remote.is_handshake_due
            && let Some(message) = remote.handshake.unanswered()
            && !self.send_signed(index, message)?
        {
            return Ok(false);
        }
        let remote = &mut self.remotes[index];
        remote.is_handshake_due = false;
        while let Phase::Open { theirs, .. } = remote.handshake.phase
            && let Some((mut header, body)) = remote.stream.next_packet()
        {
            (header.slot, header.token) = (theirs.slot, theirs.token);
            let (to, parts) = (&remote.address, [bytemuck::bytes_of(&header), body]);
            if !(self.datagrams).send(&self.port, to, to.ud_queue_pair, parts)? {
                return Ok(false);
            }
            remote.stream.advance(&header);
        }
        Ok(true)
    }

    /// Returns false if there is no room.
    pub(super) fn send_signed(&mut self, index: usize, message: Message) -> io::Result<bool> {
        let remote = &self.remotes[index];
        // A path that loses only long packets, as one with a wrong MTU does, must count as dead.
        // It may lose them in one direction, and either end may be the first to reconnect.
        let (to, full) = (&remote.address, self.address.mtu_with(&remote.address));
        let (queue_pair, least) = match message {
            Message::Ping { .. } => (to.ping_queue_pair, full),
            Message::Request(_) | Message::Accept { .. } if remote.has_failed => {
                (to.ud_queue_pair, full)
            }
            _ => (to.ud_queue_pair, 0),
        };
        let packet = SignedPacket {
            from: self.process.id,
            to: remote.id,
            reply_to: self.address,
            message,
        };
        let datagram = packet.seal(&remote.secret.unwrap_or(self.process.secret), least);
        (self.datagrams).send(&self.port, to, queue_pair, [&datagram, &[]])
    }

    /// If this is lost, the peer finds out when it next sends.
    pub(super) fn send_reset(&mut self, index: usize, theirs: End) {
        if self.port_is_up
            && let Err(cause) = self.send_signed(index, Message::Reset(theirs))
        {
            log::debug!("cannot send a reset: {cause}");
        }
    }

    /// Fences the peer of a path that broke, and tells the host at the next `progress`.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, cause: impl fmt::Display) -> Error {
        let (error, id) = (self.break_path(index, cause), self.remotes[index].id);
        if id != self.process.id {
            self.reports.push(Report::PathFailed(id, error.clone()));
        }
        error
    }

    /// Fences the peer of a path that broke, and returns the error for the host.
    #[cold]
    fn break_path(&mut self, index: usize, cause: impl fmt::Display) -> Error {
        let remote = &mut self.remotes[index];
        remote.has_failed = true;
        let (id, address) = (remote.id, remote.address);
        let text = format!("{} to {address}: {cause}", self.port.name);
        log::info!("{text}");
        self.drop_sessions(id);
        self.datagrams.forget_path(&address);
        Error::new(Scope::Rail, text)
    }

    /// Drops every session with a peer, and tells it if the path still works.
    pub(super) fn drop_sessions(&mut self, id: PeerId) {
        for index in self.by_peer.get(&id).cloned().unwrap_or_default() {
            if let Some(theirs) = self.remotes[index].handshake.theirs() {
                self.send_reset(index, theirs);
            }
            self.close(index);
        }
    }

    /// Drops a session and fails its transfers.
    pub(super) fn close(&mut self, index: usize) {
        self.timers.stop(index);
        self.rings.retain(|&other| other != index);
        let remote = &mut self.remotes[index];
        (remote.handshake.phase, remote.stream) = (Phase::Idle, Stream::default());
        let Some(mut connection) = remote.connection.take() else {
            return;
        };
        for held in connection.queue.stop() {
            if let Held::Buffer(buffer) | Held::Operation { buffer, .. } = held {
                self.connector
                    .pools
                    .iter_mut()
                    .for_each(|it| it.sends.put_back(buffer));
            }
            if let Held::Transfer(token) | Held::Operation { token, .. } = held {
                self.reports.push(Report::TransferFailed(token));
            }
        }
        self.connector.retire(connection, true);
    }

    /// Drops the sessions with a peer without a word, and forgets it.
    pub(super) fn forget(&mut self, id: PeerId) {
        for index in self.by_peer.remove(&id).unwrap_or_default() {
            self.close(index);
            self.ready.retain(|&other| other != index);
            self.remotes.remove(index);
        }
    }

    /// The endpoints that have a session, a part of one, or the loopback.
    pub(super) fn endpoints_in_use(&self) -> Vec<usize> {
        let remotes = self.remotes.iter();
        let in_use =
            remotes.filter(|(_, it)| it.handshake.phase != Phase::Idle || it.connection.is_some());
        in_use.map(|(index, _)| index).collect()
    }
}
