//! Decides when a peer gets a connection and when it loses it.
//!
//! The module calls `dial` at a send without a connection, and passes on the events of listeners,
//! handshakes and the timer. Each call borrows the [`PeerTable`], where the result is kept.

use super::peer::{Remote, State};
use super::table::PeerTable;
use crate::connect::{Context, Dial, Dialled, HANDSHAKE_TICK, Listeners};
use crate::poller::Timer;
use crate::stream::Channel;
use crate::{Protocol, descriptors};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use trunkline_net::challenge::Reply;
use trunkline_plugin_sdk::{Error, Result, Scope, Sink};

/// How often open connections are checked.
const HEALTH_TICK: Duration = Duration::from_secs(1);

pub(super) struct Connector<P> {
    pub context: Context<P>,
    pub listeners: Listeners,
    timer: Timer,
    /// How many dials this module has begun.
    epoch: u64,
}

impl<P: Protocol> Connector<P> {
    pub fn new(context: Context<P>, timer: Timer) -> Self {
        Self {
            context,
            listeners: Listeners::default(),
            timer,
            epoch: 0,
        }
    }

    /// Begins to connect, unless that is under way.
    #[cold]
    pub fn dial(&mut self, table: &mut PeerTable, slot: usize) -> Result<()> {
        let peer = &mut table.peers[slot];
        let (State::Idle, Some((process, route))) = (&peer.state, peer.known.as_deref()) else {
            return Ok(());
        };
        self.epoch += 1;
        let dial = Dial::new(&self.context, slot, process, route, self.epoch);
        peer.state = State::Dialling(Box::new(dial));
        table.schedule.expect_events();
        let outcome = self.poll_dial(table, slot);
        self.timer.fire_within(HANDSHAKE_TICK);
        outcome
    }

    /// Advances the peer's dial, if it has one, and acts on the outcome.
    fn poll_dial(&mut self, table: &mut PeerTable, slot: usize) -> Result<()> {
        let State::Dialling(dial) = &mut table.peers[slot].state else {
            return Ok(());
        };
        match dial.poll(&self.context) {
            Dialled::Waiting => Ok(()),
            Dialled::Connected { socket, epoch } => {
                self.open(table, slot, socket, epoch);
                Ok(())
            }
            Dialled::Failed { report, refused } => {
                table.disconnect(slot);
                let scope = self.scope_of_failure(&mut table.peers[slot], refused);
                Err(Error::new(scope, format!("cannot connect: {report}")))
            }
            Dialled::OutOfDescriptors(cause) => {
                table.disconnect(slot);
                if self.listeners.free_descriptor() {
                    return self.dial(table, slot);
                }
                let more = unconnected_peers(table);
                Err(descriptors::explain("cannot connect", cause, more))
            }
        }
    }

    /// A process listens for as long as it lives, so a refusal on this host means that it is gone.
    /// Between hosts a firewall refuses in the same way, so that takes a lasting refusal on the
    /// only rail.
    fn scope_of_failure(&self, peer: &mut Remote, refused: bool) -> Scope {
        let since = peer.refused_since.take().unwrap_or_else(Instant::now);
        let (true, Some((process, route))) = (refused, peer.known.as_deref()) else {
            return Scope::Rail;
        };
        peer.refused_since = Some(since);
        let lasting = route.sole && since.elapsed() >= self.context.settings.path_timeout;
        match peer.has_connected && (process.host == self.context.process.host || lasting) {
            true => Scope::Peer,
            false => Scope::Rail,
        }
    }

    /// Advances a dial, tells the host if it fails, and returns how many peers failed.
    pub fn advance_dial(&mut self, table: &mut PeerTable, slot: usize, sink: &mut Sink<'_>) -> u32 {
        if table.peers.contains(slot)
            && let Err(error) = self.poll_dial(table, slot)
        {
            sink.failed(table.peers[slot].id, &error);
            return 1;
        }
        0
    }

    pub fn accept(&mut self, table: &PeerTable, family: usize) -> Result<()> {
        self.timer.fire_within(HANDSHAKE_TICK);
        self.listeners
            .accept(&self.context, family, unconnected_peers(table))
    }

    /// Carries on an accepted connection's handshake. Of two dials that cross, the first to be
    /// proven wins, and if both are, the lower ID's.
    pub fn advance_accepted(&mut self, table: &mut PeerTable, fd: RawFd, sink: &mut Sink<'_>) {
        let Some(request) = self.listeners.advance(fd) else {
            return;
        };
        let (id, epoch) = (request.id, request.epoch);
        if let Some(slot) = table.find(id) {
            match &table.peers[slot].state {
                State::Open(connection) if epoch <= connection.epoch => return,
                State::Open(_) => {
                    table.lose(slot, io::Error::other("the peer made a new one"), sink)
                }
                State::Dialling(dial) if dial.is_committed() && self.context.process.id < id => {
                    return drop(request.answer(Reply::Crossed));
                }
                State::Dialling(_) | State::Idle => {}
            }
        }
        if let Ok(socket) = request.answer(Reply::Accepted(self.epoch)) {
            let slot = table.slot_of(id);
            self.open(table, slot, socket, epoch);
        }
    }

    fn open(&mut self, table: &mut PeerTable, slot: usize, socket: Arc<Socket>, epoch: u64) {
        let socket = Arc::into_inner(socket).expect("its handshake has been dropped");
        log::debug!(
            "connected with {:#x} at {}",
            table.peers[slot].id,
            far_end(&socket)
        );
        table.open(slot, Channel::new(socket, P::MAX_WRITE), epoch);
        self.timer.fire_within(HEALTH_TICK);
    }

    /// Does all that depends on time, and returns how many peers failed.
    pub fn tick(&mut self, table: &mut PeerTable, sink: &mut Sink<'_>) -> u32 {
        let has_handshakes = self.listeners.drop_slow();
        let busy = table
            .peers
            .iter()
            .filter(|(_, peer)| !matches!(peer.state, State::Idle));
        let busy: Vec<_> = busy.map(|(slot, _)| slot).collect();
        let mut failures = 0;
        for &slot in &busy {
            if let State::Dialling(dial) = &mut table.peers[slot].state {
                dial.check_health(&self.context);
            }
            failures += self.advance_dial(table, slot, sink) + self.check_health(table, slot, sink);
        }
        self.timer
            .restart(if has_handshakes || busy.len() > table.connections() {
                Some(HANDSHAKE_TICK)
            } else {
                (table.connections() != 0).then_some(HEALTH_TICK)
            });
        failures
    }

    fn check_health(&self, table: &mut PeerTable, slot: usize, sink: &mut Sink<'_>) -> u32 {
        let Some(connection) = table.peers[slot].connection() else {
            return 0;
        };
        let mut send_queue = connection.channel.send_queue();
        if std::mem::replace(&mut connection.activity, send_queue.activity) == send_queue.activity {
            send_queue.shrink();
        }
        drop(send_queue);
        let socket = &connection.channel.socket;
        let seems_dead = self.context.seems_dead(socket);
        let seemed_dead = std::mem::replace(&mut connection.seemed_dead, seems_dead);
        match (seemed_dead, seems_dead) {
            (true, true) => {
                let text = format!("{} stopped answering", far_end(socket));
                // Nothing that is queued may arrive once the path is back.
                let _ = socket.set_linger(Some(Duration::ZERO));
                table.lose(slot, io::Error::new(ErrorKind::TimedOut, text), sink);
                1
            }
            (true, false) => table.read(slot, sink),
            (false, _) => 0,
        }
    }
}

fn unconnected_peers(table: &PeerTable) -> usize {
    table.peers.len() - table.connections()
}

fn far_end(socket: &Socket) -> String {
    let address = socket.peer_addr().ok().and_then(|any| any.as_socket());
    address.map_or("the peer".into(), |address| address.to_string())
}
