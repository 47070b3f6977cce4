//! The entries through which the host adds peers and sends frames.

use super::{FRAME_LEN, Module};
use crate::address::Address;
use std::io;
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Header, Link, ModuleInfo, Packing, Peer, Result,
    SendFlags, Sent, Sink, Wait,
};

impl Module {
    /// Turns the outcome of posting a frame into the host's terms.
    #[inline]
    fn sent(&mut self, index: usize, posted: io::Result<()>) -> Result<Sent> {
        posted
            .map(|()| Sent::Done)
            .map_err(|cause| self.break_path(index, cause))
    }
}

impl Btl for Module {
    fn info(&self) -> ModuleInfo {
        ModuleInfo {
            name: self.port.name.clone(),
            figures: Figures {
                latency_ns: self.port.latency_ns(),
                bandwidth_mbps: self.port.bandwidth_mbps(),
                exclusivity: 1024,
                eager_limit: 12 << 10,
                max_inline: (FRAME_LEN - Header::LEN) as u64,
                max_send: 0,
                // Below this, copying costs less than registering at both ends.
                rdma_threshold: 128 << 10,
            },
            can_fail: true,
        }
    }

    fn address(&self) -> Vec<u8> {
        postcard::to_allocvec(&self.address).expect("plain numbers always serialise")
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        if peer.process.id == self.process.id {
            return Err(Error::declined(
                "a process reaches itself through the component self",
            ));
        }
        let theirs = peer
            .addresses
            .iter()
            .map(|address| postcard::from_bytes(address));
        let theirs = (theirs.collect::<postcard::Result<Vec<Address>>>()).map_err(|_| {
            Error::declined("its address is unreadable; use one release everywhere")
        })?;
        let remote = self.address.choose(self.ordinal, &theirs).ok_or_else(|| {
            let theirs: Vec<_> = theirs.iter().map(Address::to_string).collect();
            Error::declined(format!(
                "{} cannot reach {}",
                self.address,
                theirs.join(" or ")
            ))
        })?;
        let index = self.find_or_insert(peer.process.id, theirs[remote]);
        self.remotes[index].secret = Some(peer.process.secret);
        Ok(Link {
            endpoint: index as Endpoint,
            remote,
            figures: None,
        })
    }

    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        flags: SendFlags,
    ) -> Result<Sent> {
        match self.remotes[endpoint as usize].open_connection() {
            Some(connection)
                if connection.takes_frame() && connection.fits_inline(payload.len()) =>
            {
                let posted = connection.send_inline(header, payload);
                self.sent(endpoint as usize, posted)
            }
            _ => self.send_packed(endpoint, header, payload.len(), flags, |buffer| {
                buffer.copy_from_slice(payload);
            }),
        }
    }

    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        self.make_progress(sink, thorough)
    }

    fn arm(&mut self) -> Wait {
        self.prepare_sleep()
    }

    fn fence(&mut self, endpoint: Endpoint) {
        self.drop_connections(self.remotes[endpoint as usize].id);
    }

    fn remove_peer(&mut self, endpoint: Endpoint) {
        // No reset is sent: a peer that disconnects a moment later would take it for a failure.
        let id = self.remotes[endpoint as usize].id;
        for index in self.by_peer.remove(&id).unwrap_or_default() {
            self.close(index);
            self.remotes.remove(index);
        }
    }

    fn extensions(&self) -> Extensions<Self> {
        let extensions = Extensions::none().with_packing();
        if self.address.reads > 0 {
            extensions.with_rdma()
        } else {
            extensions
        }
    }
}

impl Packing for Module {
    fn send_packed(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        _flags: SendFlags,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        let index = endpoint as usize;
        let Some(connection) = self.remotes[index].open_connection() else {
            return self.connect(index).map(|()| Sent::Again);
        };
        let Some(buffer) = self.free_to_send.pop_if(|_| connection.takes_frame()) else {
            return Ok(Sent::Again);
        };
        let len = Header::LEN + len;
        let (start, payload) = self
            .send_buffers
            .bytes(buffer, len)
            .split_at_mut(Header::LEN);
        start.copy_from_slice(&header.to_bytes());
        fill(payload);
        let posted = connection.send_buffer(buffer, self.send_buffers.piece(buffer, len));
        if posted.is_err() {
            self.free_to_send.push(buffer);
        }
        self.sent(index, posted)
    }
}
