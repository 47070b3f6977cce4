//! The transport from a process to itself: a queue for frames, and `memcpy` for large messages.

use std::collections::VecDeque;
use std::ptr;
use trunkline_plugin_sdk::{
    Btl, Component, Endpoint, Error, Extensions, Figures, Flow, Header, Host, Link, ModuleInfo,
    Offers, Packing, Peer, PeerId, Process, Rdma, Registration, Result, SendFlags, Sent, Sink,
    Transfer, Wait,
};

/// Senders wait while this many bytes are queued.
const QUEUE_BYTES: usize = 256 << 10;

#[cfg(not(feature = "linked"))]
trunkline_plugin_sdk::export_plugin!(SelfComponent);

/// The component `self`.
pub struct SelfComponent;

impl Component for SelfComponent {
    const NAME: &'static str = "self";

    fn open(_: Host) -> Result<Self> {
        Ok(Self)
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        offers.add(Loopback {
            id: process.id,
            frames: VecDeque::new(),
            bytes: Vec::new(),
            read: 0,
        });
        Ok(())
    }
}

struct Loopback {
    id: PeerId,
    /// Each frame's header and length. The payloads follow each other in `bytes`, from `read`.
    frames: VecDeque<(Header, usize)>,
    bytes: Vec<u8>,
    read: usize,
}

impl Loopback {
    fn enqueue(
        &mut self,
        header: Header,
        len: usize,
        append: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Sent> {
        if self.bytes.len() + self.frames.len() * Header::LEN >= QUEUE_BYTES {
            return Ok(Sent::Again);
        }
        append(&mut self.bytes);
        self.frames.push_back((header, len));
        Ok(Sent::Done)
    }
}

impl Btl for Loopback {
    fn info(&self) -> ModuleInfo {
        let figures = Figures {
            latency_ns: 0,
            bandwidth_mbps: 100_000,
            exclusivity: 65536,
            // Programs send this much to themselves before they post the receive.
            eager_limit: 256 << 10,
            max_inline: 32 << 10,
            max_send: 0,
            rdma_threshold: 0,
        };
        ModuleInfo {
            figures,
            ..ModuleInfo::default()
        }
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        if peer.process.id != self.id {
            return Err(Error::declined("it reaches only the process itself"));
        }
        Ok(Link::new(0))
    }

    fn send_inline(
        &mut self,
        _: Endpoint,
        header: Header,
        payload: &[u8],
        _: SendFlags,
    ) -> Result<Sent> {
        self.enqueue(header, payload.len(), |bytes| {
            bytes.extend_from_slice(payload)
        })
    }

    fn progress(&mut self, sink: &mut Sink<'_>, _: bool) -> Result<u32> {
        let mut delivered = 0;
        while let Some((header, len)) = self.frames.pop_front() {
            let flow = sink.deliver(self.id, header, &self.bytes[self.read..][..len]);
            self.read += len;
            delivered += 1;
            if self.read * 2 >= self.bytes.len() {
                self.bytes.drain(..std::mem::take(&mut self.read));
            }
            if flow == Flow::Enough {
                break;
            }
        }
        Ok(delivered)
    }

    fn arm(&mut self) -> Wait {
        if self.frames.is_empty() {
            Wait::Sleep {
                fd: None,
                timeout: None,
            }
        } else {
            Wait::Busy
        }
    }

    fn extensions(&self) -> Extensions<Self> {
        Extensions::none().with_packing().with_rdma()
    }
}

impl Packing for Loopback {
    fn send_packed(
        &mut self,
        _: Endpoint,
        header: Header,
        len: usize,
        _: SendFlags,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        self.enqueue(header, len, |bytes| {
            let start = bytes.len();
            bytes.resize(start + len, 0);
            fill(&mut bytes[start..]);
        })
    }
}

impl Rdma for Loopback {
    unsafe fn register(&mut self, _: *mut u8, _: usize, _: bool) -> Result<Registration> {
        Ok(Registration::default())
    }

    fn deregister(&mut self, _: u64) {}

    unsafe fn get(&mut self, _: Endpoint, transfer: &Transfer) -> Result<Sent> {
        // SAFETY: both ranges are registered memory of this process.
        unsafe { ptr::copy(transfer.remote as *const u8, transfer.local, transfer.len) };
        Ok(Sent::Done)
    }

    unsafe fn put(&mut self, _: Endpoint, transfer: &Transfer) -> Result<Sent> {
        // SAFETY: both ranges are registered memory of this process.
        unsafe { ptr::copy(transfer.local, transfer.remote as *mut u8, transfer.len) };
        Ok(Sent::Done)
    }
}
