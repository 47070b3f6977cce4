//! A module's own end of all its connections.

use crate::component::DESCRIPTORS_PER_MODULE;
use crate::interface::Interface;
use crate::poller::Poller;
use crate::settings::Settings;
use crate::{Path, Protocol, descriptors};
use socket2::{Domain, Socket, Type};
use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;
use trunkline_plugin_sdk::{Process, Result};

pub(crate) struct Station<P> {
    pub process: Process,
    pub settings: Arc<Settings>,
    /// The interfaces of all the component's modules.
    pub interfaces: Arc<[Interface]>,
    /// Which of them is this module's.
    pub index: usize,
    pub poller: Poller,
    protocol: PhantomData<P>,
}

impl<P: Protocol> Station<P> {
    pub fn new(
        process: Process,
        settings: Arc<Settings>,
        interfaces: Arc<[Interface]>,
        index: usize,
    ) -> Result<Self> {
        let poller = descriptors::with_room(Poller::new).map_err(|cause| {
            let more = DESCRIPTORS_PER_MODULE * (interfaces.len() - index);
            descriptors::explain("cannot watch sockets", cause, more)
        })?;
        Ok(Self {
            process,
            settings,
            interfaces,
            index,
            poller,
            protocol: PhantomData,
        })
    }

    pub fn interface(&self) -> &Interface {
        &self.interfaces[self.index]
    }

    /// A tuned, non-blocking socket for addresses like `address`.
    pub fn socket(&self, address: SocketAddr) -> io::Result<Socket> {
        let (domain, kind) = (Domain::for_address(address), Type::STREAM.nonblocking());
        let socket = descriptors::with_room(|| Socket::new(domain, kind, Some(P::NUMBER.into())))?;
        if self.settings.send_buffer != 0 {
            let one_write = P::MAX_WRITE.checked_mul(2).unwrap_or(0);
            socket.set_send_buffer_size(self.settings.send_buffer.max(one_write))?;
        }
        if self.settings.receive_buffer != 0 {
            socket.set_recv_buffer_size(self.settings.receive_buffer)?;
        }
        let path = Path {
            loopback: self.interface().is_loopback(),
            timeout: self.settings.path_timeout,
        };
        P::tune(&socket, path)?;
        Ok(socket)
    }

    /// Whether the peer's kernel has not answered for most of the path's timeout. The rest of it
    /// is left for two such findings in a row.
    pub fn seems_dead(&self, socket: &Socket) -> bool {
        P::silence(socket).is_some_and(|silence| silence > self.settings.path_timeout * 7 / 10)
    }
}
