//! Making and dropping connections.

use super::{Attempt, FIRST_CONNECTIONS, Module, Report, completions_for};
use crate::connection::{Connection, Held};
use crate::handshake::{ConnectPacket, End, Message, Phase, Step};
use std::time::{Duration, Instant};
use std::{fmt, io, mem};
use trunkline_plugin_sdk::{Error, PeerId, Result, Scope};

/// Packets are repeated at intervals that grow with the attempt's age, between these two.
const FIRST_REPEAT: Duration = Duration::from_millis(20);
const LAST_REPEAT: Duration = Duration::from_secs(1);
/// First silence is a dead path or a peer that computes. After this long the host is told, so that
/// it tries its other links; but only once, which never makes it give the peer up.
const SILENT_PATH_AFTER: Duration = Duration::from_secs(5);
/// How long an attempt gets on a path that has failed before.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// On RoCE, finding that an address does not resolve blocks for a second or more. The next try
/// waits this many times as long, which leaves time for the traffic on other links.
const BACKOFF_FACTOR: u32 = 10;

impl Module {
    /// Starts to connect, unless that is under way.
    #[cold]
    pub(super) fn connect(&mut self, index: usize) -> Result<()> {
        if self.remotes[index].handshake.phase != Phase::Idle {
            return Ok(());
        }
        if !self.port_is_up {
            return Err(self.break_path(index, "the port is down"));
        }
        let started = Instant::now();
        if let Some((until, cause)) = &self.remotes[index].backoff
            && started < *until
        {
            return Err(cause.clone());
        }
        let requested = self.new_connection(index).and_then(|connection| {
            let remote = &mut self.remotes[index];
            remote.handshake.phase = Phase::Requested {
                own: connection.end,
            };
            remote.connection = Some(connection);
            self.start_attempt(index)
        });
        requested.map_err(|cause| {
            let error = self.break_path(index, format!("cannot connect: {cause}"));
            let until = started + started.elapsed() * BACKOFF_FACTOR;
            self.remotes[index].backoff = Some((until, error.clone()));
            error
        })
    }

    pub(super) fn receive_datagram(&mut self, datagram: &[u8]) {
        let secret_of =
            |packet: &ConnectPacket| self.remotes[self.find(packet.from, &packet.reply_to)?].secret;
        let packet = ConnectPacket::unseal(datagram, &self.process.secret, secret_of);
        let Some(packet) = packet.filter(|packet| packet.to == self.process.id) else {
            return log::debug!("{} dropped a stranger's datagram", self.port.name);
        };
        let index = self.find_or_insert(packet.from, packet.reply_to);
        let wins = self.process.id < packet.from;
        let outcome = match self.remotes[index].handshake.receive(packet.message, wins) {
            Step::Ignore => Ok(()),
            Step::Accept(theirs) => self.accept(index, theirs),
            Step::Open(theirs) => self.open(index, theirs),
            Step::Refuse(end) => return self.reset(index, end),
            Step::Break => Err(io::Error::other("the peer dropped the connection")),
        };
        if let Err(cause) = outcome {
            self.fail(index, cause);
        }
    }

    /// Repeats the packets that are due, and gives up those that are out of time.
    pub(super) fn repeat_packets(&mut self, now: Instant) {
        self.attempts
            .retain(|&index, _| self.remotes[index].handshake.unanswered().is_some());
        let due = self
            .attempts
            .iter_mut()
            .filter(|(_, attempt)| attempt.repeat_at <= now);
        let due = due.map(|(&index, attempt)| {
            let age = now - attempt.started;
            attempt.repeat_at = now + age.clamp(FIRST_REPEAT, LAST_REPEAT);
            (index, age)
        });
        for (index, age) in due.collect::<Vec<_>>() {
            let remote = &self.remotes[index];
            let timeout = remote.has_failed.then_some(RECONNECT_TIMEOUT);
            let timeout = self.port.settings.connect_timeout.or(timeout);
            let is_request = matches!(remote.handshake.phase, Phase::Requested { .. });
            if is_request && timeout.is_some_and(|timeout| age > timeout) {
                self.fail(index, format!("no answer for {} s", age.as_secs()));
            } else if let Err(cause) = self.repeat(index) {
                self.fail(index, format!("cannot connect: {cause}"));
            } else {
                if age > SILENT_PATH_AFTER {
                    self.report_silent_path(index);
                }
                if is_request && timeout.is_none() {
                    self.warn_of_silence(index, age);
                }
            }
        }
    }

    /// Says once that a request which has no time limit is still unanswered.
    fn warn_of_silence(&mut self, index: usize, age: Duration) {
        let due = self.port.settings.connect_notice.filter(|&due| age > due);
        if let Some(due) = due
            && !mem::replace(&mut self.warned_of_silence, true)
        {
            self.host.notice(&format!(
                "{} has had no answer from {} for {} s. Either that process is outside MPI, or \
                 the path to it is dead. Unless another transport reaches it, the wait goes on; \
                 set btl_openib_connect_timeout to end such waits",
                self.port.name,
                self.remotes[index].address,
                due.as_secs()
            ));
        }
    }

    /// Reports a silent path that the host uses as failed, while the handshake goes on.
    fn report_silent_path(&mut self, index: usize) {
        let remote = &mut self.remotes[index];
        let is_awaited = remote.secret.is_some() && remote.handshake.unanswered().is_some();
        if !is_awaited || remote.has_failed || mem::replace(&mut remote.reported_silent, true) {
            return;
        }
        let text = format!("{} to {}: no answer yet", self.port.name, remote.address);
        let tokens = remote.transfers.drain(..).map(|transfer| transfer.token);
        self.reports.extend(tokens.map(Report::TransferFailed));
        self.reports
            .push(Report::PathFailed(remote.id, Error::new(Scope::Rail, text)));
    }

    /// Fences the peer of a path that broke, and tells the host at the next `progress`.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, cause: impl fmt::Display) {
        let error = self.break_path(index, cause);
        self.reports
            .push(Report::PathFailed(self.remotes[index].id, error));
    }

    /// Fences the peer of a path that broke, and returns the error for the host.
    #[cold]
    pub(super) fn break_path(&mut self, index: usize, cause: impl fmt::Display) -> Error {
        let remote = &mut self.remotes[index];
        remote.has_failed = true;
        let (id, text) = (
            remote.id,
            format!("{} to {}: {cause}", self.port.name, remote.address),
        );
        log::info!("{text}");
        self.drop_connections(id);
        Error::new(Scope::Rail, text)
    }

    /// Drops every connection with a peer, and tells it if the path still works.
    pub(super) fn drop_connections(&mut self, id: PeerId) {
        for index in self.by_peer.get(&id).cloned().unwrap_or_default() {
            if let Some(theirs) = self.remotes[index].handshake.theirs() {
                self.reset(index, theirs);
            }
            self.close(index);
        }
    }

    /// Drops a connection and fails its transfers.
    pub(super) fn close(&mut self, index: usize) {
        self.stop_queue_pair(index);
        self.attempts.remove(&index);
        let remote = &mut self.remotes[index];
        remote.handshake.phase = Phase::Idle;
        let tokens = remote.transfers.drain(..).map(|transfer| transfer.token);
        self.reports.extend(tokens.map(Report::TransferFailed));
    }

    fn stop_queue_pair(&mut self, index: usize) {
        let Some(connection) = self.remotes[index].connection.take() else {
            return;
        };
        let (pair, held) = connection.stop();
        for held in held {
            match held {
                Held::Nothing => {}
                Held::Buffer(buffer) => self.free_to_send.push(buffer),
                Held::Transfer(token) => self.reports.push(Report::TransferFailed(token)),
            }
        }
        self.by_queue_pair.remove(&pair.number());
        self.stopped.push_back((Instant::now(), pair));
    }

    /// A queue pair for a remote, which the caller stores there.
    fn new_connection(&mut self, index: usize) -> io::Result<Connection> {
        let count = (self.by_queue_pair.len() + self.stopped.len()) as u32 + 1;
        let entries = completions_for(&self.port, count.next_power_of_two().max(FIRST_CONNECTIONS));
        if let Err(cause) = self.completions.grow(entries) {
            // Only an overrun would fail, and that takes many full send queues at once.
            log::info!("cannot grow the completion queue to {entries} entries: {cause}");
        }
        self.last_epoch += 1;
        let connection = Connection::new(
            &self.port,
            &self.completions,
            &self.receives,
            self.last_epoch,
        )?;
        self.by_queue_pair.insert(connection.end.queue_pair, index);
        Ok(connection)
    }

    fn accept(&mut self, index: usize, theirs: End) -> io::Result<()> {
        self.stop_queue_pair(index);
        let connection = self.new_connection(index)?;
        let remote = &mut self.remotes[index];
        remote.handshake.accept(connection.end, theirs);
        remote.has_failed = false;
        remote
            .connection
            .insert(connection)
            .join(&self.port, &remote.address, theirs)?;
        self.start_attempt(index)
    }

    fn open(&mut self, index: usize, theirs: End) -> io::Result<()> {
        let remote = &mut self.remotes[index];
        let connection = remote
            .connection
            .as_mut()
            .ok_or(io::ErrorKind::NotConnected)?;
        connection.join(&self.port, &remote.address, theirs)?;
        log::debug!("{} is connected to {}", self.port.name, remote.address);
        remote.has_failed = false;
        connection.send_credits()?;
        connection.catch_up(&mut remote.transfers)
    }

    fn start_attempt(&mut self, index: usize) -> io::Result<()> {
        let started = Instant::now();
        self.attempts.insert(
            index,
            Attempt {
                started,
                repeat_at: started + FIRST_REPEAT,
            },
        );
        self.repeat(index)
    }

    fn repeat(&mut self, index: usize) -> io::Result<()> {
        let message = self.remotes[index].handshake.unanswered();
        message.map_or(Ok(()), |message| self.send_packet(index, message))
    }

    /// If this is lost, the peer finds out when it next sends.
    fn reset(&mut self, index: usize, theirs: End) {
        if self.port_is_up
            && let Err(cause) = self.send_packet(index, Message::Reset(theirs))
        {
            log::debug!("cannot send a reset: {cause}");
        }
    }

    fn send_packet(&mut self, index: usize, message: Message) -> io::Result<()> {
        let remote = &self.remotes[index];
        let packet = ConnectPacket {
            from: self.process.id,
            to: remote.id,
            reply_to: self.address,
            message,
        };
        let datagram = packet.seal(&remote.secret.unwrap_or(self.process.secret));
        self.ud_queue_pair
            .send(&self.port, &remote.address, datagram)
    }
}
