//! The entries through which the host adds peers and sends frames.

use super::Module;
use crate::address::{Address, Role};
use crate::connection::Stage;
use crate::connector::FRAME_LEN;
use crate::stream::kind;
use crate::verbs::sys::{IBV_ATOMIC_GLOB, IBV_ATOMIC_HCA};
use std::{io, mem};
use trunkline_plugin_sdk::{
    Atomicity, Btl, Endpoint, Error, Extensions, Figures, Header, Link, ModuleInfo, Packing, Peer,
    Result, SendFlags, Sent, Sink, Wait,
};

impl Module {
    fn figures(&self, role: Role, bandwidth_mbps: u32) -> Figures {
        Figures {
            latency_ns: self.port.latency_ns(),
            bandwidth_mbps: bandwidth_mbps.into(),
            exclusivity: 1024 - role as u64,
            eager_limit: 12 << 10,
            max_inline: (FRAME_LEN - Header::LEN) as u64,
            max_send: 0,
            // Below this, copying costs less than registering at both ends.
            rdma_threshold: if self.registrar.is_lasting() {
                32 << 10
            } else {
                128 << 10
            },
        }
    }

    /// A frame counts as taken even if its path breaks now. It may have arrived, so the host must
    /// not give its number to another.
    #[inline(always)]
    fn sent(&mut self, index: usize, posted: io::Result<()>) -> Result<Sent> {
        if let Err(cause) = posted {
            self.fail(index, cause);
        }
        Ok(Sent::Done)
    }

    #[inline(never)]
    fn send_without_ring(&mut self, index: usize, header: Header, payload: &[u8]) -> Result<Sent> {
        if let Some(connection) = &mut self.remotes[index].connection
            && connection.takes_send()
            && connection.fits_inline(payload.len())
        {
            let (posted, small_frames) = (
                connection.send_inline(header, payload),
                connection.small_frames,
            );
            let sent = self.sent(index, posted);
            self.consider_ring(index, small_frames);
            return sent;
        }
        let fill = |buffer: &mut [u8]| buffer.copy_from_slice(payload);
        self.send_packed(
            index as Endpoint,
            header,
            payload.len(),
            SendFlags::default(),
            fill,
        )
    }

    /// Sends a frame of `len` bytes, with its header, on the stream.
    fn send_by_datagrams(
        &mut self,
        index: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        let remote = &self.remotes[index];
        if !remote.handshake.is_open() {
            return self.request_session(index).map(|()| Sent::Again);
        }
        if !remote.stream.takes_frame() {
            return Ok(Sent::Again);
        }
        let mut frame = mem::take(&mut self.scratch);
        frame.resize(len, 0);
        fill(&mut frame);
        let datagrams = self.push_record(index, kind::FRAME, &frame);
        self.scratch = frame;
        let remote = &mut self.remotes[index];
        remote.datagrams = remote.datagrams.saturating_add(datagrams);
        if remote.connection.is_none() && remote.datagrams >= self.port.settings.connect_after {
            self.request_connection(index);
        }
        self.send_ready();
        Ok(Sent::Done)
    }
}

impl Btl for Module {
    const HOLDS_BACK: bool = false;

    fn info(&self) -> ModuleInfo {
        ModuleInfo {
            name: self.port.name.clone(),
            figures: self.figures(self.address.role, self.address.bandwidth_mbps),
            can_fail: true,
        }
    }

    fn describe(&self) -> String {
        self.description()
    }

    fn address(&self) -> Vec<u8> {
        self.address.encode()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        if peer.process.id == self.process.id {
            return Err(Error::declined(
                "a process reaches itself through the component self",
            ));
        }
        let theirs = peer.addresses.iter().map(|bytes| Address::decode(bytes));
        let theirs = (theirs.collect::<Option<Vec<_>>>()).ok_or_else(|| {
            Error::declined("its address is unreadable; use one release everywhere")
        })?;
        let remote = (self.address.choose(self.port.ordinal, &theirs)).map_err(Error::declined)?;
        let (own, other) = (self.address, theirs[remote]);
        let index = self.find_or_insert(peer.process.id, other);
        self.remotes[index].secret = Some(peer.process.secret);
        let bandwidth_mbps = own.bandwidth_mbps.min(other.bandwidth_mbps);
        Ok(Link {
            endpoint: index as Endpoint,
            remote,
            figures: Some(self.figures(own.role.max(other.role), bandwidth_mbps)),
        })
    }

    #[inline(always)]
    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        _flags: SendFlags,
    ) -> Result<Sent> {
        let index = endpoint as usize;
        let connection = self.remotes[index].connection.as_mut();
        match connection.and_then(|it| it.write_to_ring(header, payload)) {
            Some(posted) => self.sent(index, posted),
            None => self.send_without_ring(index, header, payload),
        }
    }

    #[inline]
    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        self.make_progress(sink, thorough)
    }

    fn arm(&mut self) -> Wait {
        self.prepare_sleep()
    }

    fn fence(&mut self, endpoint: Endpoint) {
        self.drop_sessions(self.remotes[endpoint as usize].id);
    }

    fn remove_peer(&mut self, endpoint: Endpoint) {
        // No reset is sent: a peer that disconnects a moment later would take it for a failure.
        self.forget(self.remotes[endpoint as usize].id);
    }

    fn extensions(&self) -> Extensions<Self> {
        let extensions = Extensions::none().with_packing();
        let atomicity = match self.port.device.limits.atomic_cap {
            IBV_ATOMIC_HCA => Atomicity::Module,
            IBV_ATOMIC_GLOB => Atomicity::Global,
            _ => Atomicity::None,
        };
        match self.address.reads > 0 && self.connector.most > 0 {
            true => extensions.with_one_sided(atomicity, FRAME_LEN),
            false => extensions,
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
        let (index, len) = (endpoint as usize, Header::LEN + len);
        let fill = |frame: &mut [u8]| {
            let (start, payload) = frame.split_at_mut(Header::LEN);
            start.copy_from_slice(&header.to_bytes());
            fill(payload);
        };
        let connection = self.remotes[index].connection.as_mut();
        let connection =
            connection.filter(|it| !matches!(it.stage, Stage::Requested | Stage::Left));
        let Some((connection, pools)) = connection.zip(self.connector.pools.as_mut()) else {
            return self.send_by_datagrams(index, len, fill);
        };
        let buffer = connection
            .takes_send()
            .then(|| pools.sends.take(&self.port.device));
        let Some(buffer) = buffer.flatten() else {
            return Ok(Sent::Again);
        };
        fill(pools.sends.bytes(buffer, len));
        let posted = connection.send_buffer(buffer, pools.sends.piece(buffer, len));
        let posted = posted.inspect_err(|_| pools.sends.put_back(buffer));
        self.sent(index, posted)
    }
}
