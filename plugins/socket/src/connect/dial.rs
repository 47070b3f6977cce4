//! A [`Dial`] is one effort to reach a peer over a route. The module polls it at once, whenever one
//! of its sockets is ready, and at every tick.

use super::context::{Context, identity};
use super::listen::HANDSHAKE_TIMEOUT;
use crate::Protocol;
use crate::interface::family;
use crate::poller::{Source, Watched};
use crate::route::Route;
use socket2::{SockAddr, Socket};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use trunkline_net::challenge::{Client, Identity, Reply};
use trunkline_net::{Dialler, Handshake, is_out_of_descriptors};
use trunkline_plugin_sdk::Process;

/// How often unfinished handshakes are looked at, and how far apart a dial's attempts start.
pub(crate) const HANDSHAKE_TICK: Duration = Duration::from_millis(200);
/// How often a listener may hang up early, as a crowded one does, before its address is given up.
const MAX_HANG_UPS: u32 = 16;
/// How long to wait for the peer's own dial, once it has claimed to win.
const CROSSED_PAUSE: Duration = Duration::from_secs(1);

/// Where a dial stands.
pub(crate) enum Dialled {
    Waiting,
    Connected {
        socket: Arc<Socket>,
        /// The peer's dials up to this number are void.
        epoch: u64,
    },
    Failed {
        /// Each address and what happened there.
        report: String,
        /// Whether a host said that nothing listens on the port.
        refused: bool,
    },
    OutOfDescriptors(io::Error),
}

pub(crate) struct Dial {
    dialler: Dialler<Watched<Client>>,
    slot: usize,
    peer: Identity,
    epoch: u64,
    bind: bool,
    hang_ups: u32,
}

impl Dial {
    pub fn new<P>(
        context: &Context<P>,
        slot: usize,
        peer: &Process,
        route: &Route,
        epoch: u64,
    ) -> Self {
        let addresses = route.candidates.iter().map(|&address| address.into());
        Self {
            dialler: Dialler::new(addresses, HANDSHAKE_TICK, context.settings.connect_timeout),
            slot,
            peer: identity(peer),
            epoch,
            bind: route.bind,
            hang_ups: 0,
        }
    }

    /// Whether the peer has our proof, and so may have accepted the connection already.
    pub fn is_committed(&self) -> bool {
        self.dialler.is_committed()
    }

    /// Gives up the attempts whose path has died. Otherwise, once a host has accepted, its process
    /// may take any time to answer: it may be computing, or stopped in a debugger.
    pub fn check_health<P: Protocol>(&mut self, context: &Context<P>) {
        self.dialler.give_up(|attempt| {
            let seems_dead = context.seems_dead(attempt.socket());
            std::mem::replace(&mut attempt.seemed_dead, seems_dead) && seems_dead
        });
    }

    pub fn poll<P: Protocol>(&mut self, context: &Context<P>) -> Dialled {
        let mut shortage = None;
        let open = |to: &SockAddr| {
            let to = to.as_socket().ok_or(ErrorKind::InvalidInput)?;
            let socket = context.socket(to)?;
            let own = context.interface().first_address(family(to.ip()));
            if let Some(own) = own.filter(|_| self.bind || P::MULTIHOMED) {
                socket.bind(&SocketAddr::new(own, 0).into())?;
            }
            let client = Client::new(socket, context.process.id, self.epoch, self.peer)?;
            context.poller.watch(client, Source::Attempt(self.slot))
        };
        let retry = |cause: &io::Error, age| {
            use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
            if is_out_of_descriptors(cause) {
                shortage = cause.raw_os_error().map(io::Error::from_raw_os_error);
            }
            let hung_up = matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof);
            // A listener that tired of waiting while this process computed is not at fault.
            self.hang_ups += u32::from(hung_up && age < HANDSHAKE_TIMEOUT);
            (hung_up && self.hang_ups <= MAX_HANG_UPS).then_some(Duration::ZERO)
        };
        match (self.dialler.poll(open, retry), shortage) {
            (Poll::Ready(Some((_, (Reply::Accepted(epoch), socket)))), _) => {
                Dialled::Connected { socket, epoch }
            }
            (Poll::Ready(Some((address, (Reply::Crossed, _)))), _) => {
                self.dialler.postpone(address, CROSSED_PAUSE);
                Dialled::Waiting
            }
            (_, Some(cause)) => Dialled::OutOfDescriptors(cause),
            (Poll::Pending, _) => Dialled::Waiting,
            (Poll::Ready(None), _) => {
                let mut failures = self.dialler.failures().iter();
                let lines = (failures.clone())
                    .filter_map(|(at, cause)| Some(format!("{}: {cause}", at.as_socket()?)));
                Dialled::Failed {
                    report: lines.collect::<Vec<_>>().join("; "),
                    refused: failures
                        .any(|(_, cause)| cause.kind() == ErrorKind::ConnectionRefused),
                }
            }
        }
    }
}
