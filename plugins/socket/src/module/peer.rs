//! An entry of the peer table: how the peer is reached, and its dial or its open connection.

use crate::connect::Dial;
use crate::poller::{Poller, READ, Source, WRITE};
use crate::route::Route;
use crate::stream::{Channel, Receiver};
use nix::sys::epoll::EpollFlags;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Instant;
use trunkline_plugin_sdk::{PeerId, Process};

#[derive(Default)]
pub(super) struct Remote {
    pub id: PeerId,
    /// How to dial it; unknown while only the peer has called.
    pub known: Option<Box<(Process, Route)>>,
    pub state: State,
    pub has_connected: bool,
    /// Since when every dial has been refused.
    pub refused_since: Option<Instant>,
}

impl Remote {
    #[inline]
    pub fn connection(&mut self) -> Option<&mut Connection> {
        match &mut self.state {
            State::Open(connection) => Some(connection),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) enum State {
    #[default]
    Idle,
    Dialling(Box<Dial>),
    Open(Box<Connection>),
}

pub(super) struct Connection {
    pub channel: Arc<Channel>,
    pub receiver: Receiver,
    /// The peer's dials up to this number are older than this connection.
    pub epoch: u64,
    /// Whether the slot is in the module's list of those with held frames.
    pub holding: bool,
    /// Whether the module waits for room in the socket.
    pub blocked: bool,
    /// Whether the module reads the socket on every poll, and epoll need not watch it.
    pub polled_directly: bool,
    pub seemed_dead: bool,
    /// The send queue's activity at the last health check.
    pub activity: u32,
    interest: EpollFlags,
}

impl Connection {
    pub fn new(channel: Channel, peer: PeerId, epoch: u64) -> Self {
        Self {
            channel: Arc::new(channel),
            receiver: Receiver::new(peer),
            epoch,
            holding: false,
            blocked: false,
            polled_directly: false,
            seemed_dead: false,
            activity: 0,
            interest: EpollFlags::empty(),
        }
    }

    /// Brings epoll in line with `blocked` and `polled_directly`.
    pub fn update_interest(&mut self, poller: &Poller, slot: usize) {
        let wanted = match (self.blocked, self.polled_directly) {
            (true, _) => READ | WRITE,
            (false, false) => READ,
            (false, true) => EpollFlags::empty(),
        };
        let (socket, source) = (&self.channel.socket, Source::Connection(slot));
        let outcome = if wanted == self.interest {
            Ok(())
        } else if wanted.is_empty() {
            poller.remove(socket);
            Ok(())
        } else if self.interest.is_empty() {
            poller.add(socket, source, wanted)
        } else {
            poller.change(socket, source, wanted)
        };
        match outcome {
            Ok(()) => self.interest = wanted,
            // The next health check reads the socket, and so reports the end of the stream.
            Err(cause) => {
                log::warn!("cannot watch a connection: {cause}");
                let _ = socket.shutdown(Shutdown::Both);
                self.seemed_dead = true;
            }
        }
    }
}
