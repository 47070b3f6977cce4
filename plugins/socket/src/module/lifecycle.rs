//! How a peer's connection comes and goes.

use super::Module;
use super::peer::{Connection, Remote, State};
use crate::connect::{Dial, Dialled, HANDSHAKE_TICK, Station, Verdict, Visitor};
use crate::stream::Channel;
use crate::{Protocol, descriptors};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::{Error, Result, Scope, Sink};

/// How often open connections are checked.
const HEALTH_TICK: Duration = Duration::from_secs(1);

impl<P: Protocol> Module<P> {
    fn unconnected_peers(&self) -> usize {
        self.peers.len() - self.connections
    }

    /// Begins to connect, unless that is under way.
    #[cold]
    pub(super) fn dial(&mut self, slot: usize) -> Result<()> {
        let peer = &mut self.peers[slot];
        let (State::Idle, Some((process, route))) = (&peer.state, peer.known.as_deref()) else {
            return Ok(());
        };
        self.epoch += 1;
        peer.state = State::Dialling(Box::new(Dial::new(slot, *process, route, self.epoch)));
        self.heat.expect_events();
        self.advance_dial(slot, Dial::try_next)
    }

    /// Takes a `step` of the peer's dial, if it has one, and acts on the outcome.
    fn advance_dial(
        &mut self,
        slot: usize,
        step: impl FnOnce(&mut Dial, &Station<P>) -> Dialled,
    ) -> Result<()> {
        let Some(State::Dialling(dial)) = self.peers.get_mut(slot).map(|peer| &mut peer.state)
        else {
            return Ok(());
        };
        match step(dial, &self.station) {
            Dialled::Waiting => Ok(()),
            Dialled::Connected { socket, epoch } => {
                self.open(slot, socket, epoch);
                Ok(())
            }
            Dialled::Failed { report, refused } => {
                self.disconnect(slot);
                let scope = self.judge_failed_dial(slot, refused);
                Err(Error::new(scope, format!("cannot connect: {report}")))
            }
            Dialled::OutOfDescriptors(cause) => {
                self.disconnect(slot);
                if self.reception.dismiss_oldest(&self.station.poller) {
                    return self.dial(slot);
                }
                let more = self.unconnected_peers();
                Err(descriptors::explain("cannot connect", cause, more))
            }
        }
    }

    /// A process listens for as long as it lives, so a refusal on this host means that it is gone.
    /// Between hosts a firewall refuses in the same way, so that takes a lasting refusal on the
    /// only rail.
    fn judge_failed_dial(&mut self, slot: usize, refused: bool) -> Scope {
        let peer = &mut self.peers[slot];
        let since = peer.refused_since.take().unwrap_or_else(Instant::now);
        let (true, Some((process, route))) = (refused, peer.known.as_deref()) else {
            return Scope::Rail;
        };
        peer.refused_since = Some(since);
        let lasting = route.sole && since.elapsed() >= self.station.settings.path_timeout;
        match peer.has_connected && (process.host == self.station.process.host || lasting) {
            true => Scope::Peer,
            false => Scope::Rail,
        }
    }

    pub(super) fn hear_attempt(&mut self, slot: usize, fd: RawFd, sink: &mut Sink<'_>) {
        if let Err(error) = self.advance_dial(slot, |dial, station| dial.hear(station, fd)) {
            sink.failed(self.peers[slot].id, &error);
        }
    }

    pub(super) fn accept(&mut self, family: usize) -> Result<()> {
        let expected = self.unconnected_peers();
        self.reception.accept(&self.station, family, expected)
    }

    pub(super) fn hear_caller(&mut self, fd: RawFd, sink: &mut Sink<'_>) {
        if let Some(visitor) = self.reception.hear(&self.station, fd) {
            self.welcome(visitor, sink);
        }
    }

    /// Of two dials that cross, the first to be proven wins, and if both are, the lower ID's.
    fn welcome(&mut self, visitor: Visitor, sink: &mut Sink<'_>) {
        let Visitor { id, epoch, .. } = visitor;
        if let Some(&slot) = self.slots.get(&id) {
            match &self.peers[slot].state {
                State::Open(connection) if epoch <= connection.epoch => return,
                State::Open(_) => {
                    self.lose(slot, io::Error::other("the peer made a new one"), sink)
                }
                State::Dialling(dial) if dial.is_committed() && self.station.process.id < id => {
                    let _ = visitor.tell(Verdict::Crossed);
                    return;
                }
                State::Dialling(_) | State::Idle => {}
            }
        }
        if let Ok(socket) = visitor.tell(Verdict::Accepted { epoch: self.epoch }) {
            let slot = self.slot_of(id);
            self.open(slot, socket, epoch);
        }
    }

    fn open(&mut self, slot: usize, socket: Socket, epoch: u64) {
        self.disconnect(slot);
        let peer = &mut self.peers[slot];
        log::debug!("connected with {:#x} at {}", peer.id, far_end(&socket));
        let mut connection = Connection::new(Channel::new(socket, P::MAX_WRITE), peer.id, epoch);
        connection.update_interest(&self.station.poller, slot);
        peer.state = State::Open(Box::new(connection));
        peer.has_connected = true;
        peer.refused_since = None;
        self.connections += 1;
        self.station.poller.tick_within(HEALTH_TICK);
    }

    /// Drops the peer's dial or connection.
    pub(super) fn disconnect(&mut self, slot: usize) {
        let Some(peer) = self.peers.get_mut(slot) else {
            return;
        };
        match std::mem::replace(&mut peer.state, State::Idle) {
            State::Idle => {}
            State::Dialling(dial) => dial.cancel(&self.station.poller),
            State::Open(connection) => {
                let mut outbox = connection.channel.outbox();
                let repaid = outbox.repaid.drain(..).map(|loan| (loan, true));
                self.ended_loans.extend(repaid);
                let unsent = outbox.abandon().map(|loan| (loan, false));
                self.ended_loans.extend(unsent);
                self.station.poller.remove(&connection.channel.socket);
                // The peer must see the end even if a forked child holds the socket.
                let _ = connection.channel.socket.shutdown(Shutdown::Write);
                self.heat.forget(slot);
                self.connections -= 1;
            }
        }
    }

    /// Drops a broken connection and tells the host.
    #[cold]
    pub(super) fn lose(&mut self, slot: usize, cause: io::Error, sink: &mut Sink<'_>) {
        let peer = &mut self.peers[slot];
        let (id, added) = (peer.id, peer.known.is_some());
        let earlier = peer.connection().and_then(|connection| {
            let mut outbox = connection.channel.outbox();
            outbox.failure.take()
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

    /// Does all that depends on time, and returns how many peers failed.
    pub(super) fn tick(&mut self, sink: &mut Sink<'_>) -> u32 {
        self.reception.dismiss_slow_callers(&self.station.poller);
        let is_busy = |(_, peer): &(usize, &Remote)| !matches!(peer.state, State::Idle);
        let busy: Vec<_> = (self.peers.iter().filter(is_busy))
            .map(|(slot, _)| slot)
            .collect();
        let mut failures = 0;
        for &slot in &busy {
            if let Err(error) = self.advance_dial(slot, Dial::tick) {
                sink.failed(self.peers[slot].id, &error);
                failures += 1;
            }
            failures += self.check_health(slot, sink);
        }
        let period = if self.reception.has_callers() || busy.len() > self.connections {
            Some(HANDSHAKE_TICK)
        } else {
            (self.connections != 0).then_some(HEALTH_TICK)
        };
        self.station.poller.restart_timer(period);
        failures
    }

    fn check_health(&mut self, slot: usize, sink: &mut Sink<'_>) -> u32 {
        let Some(connection) = self.peers[slot].connection() else {
            return 0;
        };
        let mut outbox = connection.channel.outbox();
        if std::mem::replace(&mut connection.activity, outbox.activity) == outbox.activity {
            outbox.shrink();
        }
        drop(outbox);
        let socket = &connection.channel.socket;
        let seems_dead = self.station.seems_dead(socket);
        match (
            std::mem::replace(&mut connection.seemed_dead, seems_dead),
            seems_dead,
        ) {
            (true, true) => {
                let text = format!("{} stopped answering", far_end(socket));
                // Nothing that is queued may arrive once the path is back.
                let _ = socket.set_linger(Some(Duration::ZERO));
                self.lose(slot, io::Error::new(ErrorKind::TimedOut, text), sink);
                1
            }
            (true, false) => self.read(slot, sink),
            (false, _) => 0,
        }
    }
}

fn far_end(socket: &Socket) -> String {
    let address = socket.peer_addr().ok().and_then(|any| any.as_socket());
    address.map_or("the peer".into(), |address| address.to_string())
}
