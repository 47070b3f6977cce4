//! A module's listening sockets, and the connections from them whose handshakes are under way.
//! The module calls `accept` when a listener is ready, and `advance` when such a connection is.

use super::context::{Context, identity};
use crate::interface::Interface;
use crate::poller::{READ, Source, Watched};
use crate::{Protocol, descriptors};
use socket2::Socket;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;
use trunkline_net::challenge::{Request, Server};
use trunkline_net::{Acceptor, Listener};
use trunkline_plugin_sdk::{Error, Result, Scope};

/// How long a client may take. A peer that was busy for longer simply connects again.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How many handshakes may be under way, beyond one for each peer that is not connected.
const SPARE_HANDSHAKES: usize = 64;

#[derive(Default)]
pub(crate) struct Listeners {
    by_family: [Option<Listener>; 2],
    pending: Acceptor<Watched<Server>>,
}

impl Listeners {
    /// By `family`; 0 where the module does not listen.
    pub fn ports(&self) -> [u16; 2] {
        self.by_family
            .each_ref()
            .map(|listener| listener.as_ref().map_or(0, |it| it.port))
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.by_family.iter().any(Option::is_some)
    }

    /// Starts to listen, unless it does already.
    pub fn open<P: Protocol>(&mut self, context: &Context<P>) -> Result<()> {
        let own = context.interface();
        let wildcards: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        for (family, wildcard) in wildcards.into_iter().enumerate() {
            // Routers may bring a module's peers to any of the chosen interfaces.
            let address = if own.is_loopback() || P::MULTIHOMED {
                own.first_address(family)
            } else {
                let mut networks = context.interfaces.iter().filter(|any| !any.is_loopback());
                let used = networks.any(|any| any.first_address(family).is_some());
                used.then_some(wildcard)
            };
            if let (Some(address), None) = (address, &self.by_family[family]) {
                self.by_family[family] = Some(listen(context, address, family)?);
            }
        }
        Ok(())
    }

    /// Accepts one connection. `expected` peers are not connected yet.
    pub fn accept<P>(
        &mut self,
        context: &Context<P>,
        family: usize,
        expected: usize,
    ) -> Result<()> {
        let Some(listener) = &self.by_family[family] else {
            return Ok(());
        };
        let accepted = descriptors::with_room(|| listener.accept())
            .and_then(|socket| begin_handshake(context, socket));
        (self.pending.admit(accepted, expected + SPARE_HANDSHAKES)).map_err(|cause| {
            descriptors::explain("cannot accept a connection", cause, expected.max(1))
        })
    }

    /// Carries on the handshake on this descriptor.
    pub fn advance(&mut self, fd: RawFd) -> Option<Request> {
        self.pending.poll(|socket| socket.as_raw_fd() == fd)
    }

    /// Drops the handshakes that are out of time, and returns whether any are left.
    pub fn drop_slow(&mut self) -> bool {
        while self.pending.ages().next() > Some(HANDSHAKE_TIMEOUT) {
            self.pending.drop_oldest();
        }
        self.pending.ages().len() != 0
    }

    /// Returns whether there was a handshake to drop.
    pub fn free_descriptor(&mut self) -> bool {
        self.pending.drop_oldest()
    }
}

fn begin_handshake<P>(context: &Context<P>, socket: Socket) -> io::Result<Watched<Server>> {
    let called = socket.local_addr()?.as_socket();
    let mut chosen = context.interfaces.iter().flat_map(Interface::addresses);
    if !called.is_some_and(|called| chosen.any(|ip| ip == called.ip())) {
        return Err(io::Error::other(
            "it came to an interface that is not in use",
        ));
    }
    socket.set_nonblocking(true)?;
    let source = Source::Accepted(socket.as_raw_fd());
    context
        .poller
        .watch(Server::new(socket, identity(&context.process)), source)
}

fn listen<P: Protocol>(context: &Context<P>, ip: IpAddr, family: usize) -> Result<Listener> {
    let listen_on = |address: SocketAddr| {
        let listener = Listener::new(context.socket(address)?, &address.into(), true)?;
        context
            .poller
            .add(&listener.socket, Source::Listener(family), READ)?;
        io::Result::Ok(listener)
    };
    let ports = &context.settings.ports[family];
    for port in ports.clone() {
        match listen_on(SocketAddr::new(ip, port)) {
            Ok(listener) => return Ok(listener),
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EADDRINUSE | libc::EACCES)) => {
            }
            Err(cause) => {
                let (action, more) = (format!("cannot listen on {ip}"), descriptors::PER_MODULE);
                return Err(descriptors::explain(&action, cause, more));
            }
        }
    }
    let text = format!(
        "no port from {} to {} is free on {ip}, and each rank needs one per interface; \
         raise {}port_range_v{}",
        ports.start(),
        ports.end(),
        context.settings.prefix,
        [4, 6][family],
    );
    Err(Error::new(Scope::Settings, text))
}
