//! [`Context`] holds what never changes about a module, and makes its sockets. Listening and
//! dialling both borrow it.

use crate::interface::Interface;
use crate::poller::Poller;
use crate::settings::Settings;
use crate::{Path, Protocol, descriptors};
use socket2::{Domain, Socket, Type};
use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;
use trunkline_net::challenge::Identity;
use trunkline_plugin_sdk::Process;

/// How `process` proves itself when it listens.
pub(super) fn identity(process: &Process) -> Identity {
    Identity {
        id: process.id,
        secret: process.secret,
    }
}

pub(crate) struct Context<P> {
    pub process: Process,
    pub settings: Arc<Settings>,
    /// The interfaces of all the component's modules.
    pub interfaces: Arc<[Interface]>,
    /// Which of them is this module's.
    pub index: usize,
    pub poller: Poller,
    pub protocol: PhantomData<P>,
}

impl<P: Protocol> Context<P> {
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
