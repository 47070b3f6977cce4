//! A complete transport in safe Rust. Each frame is one Unix datagram.
//!
//! ```sh
//! cargo build --release
//! cp target/release/libmca_btl_dgram.so mca_btl_dgram.so
//! trunkline-info --check-plugin mca_btl_dgram.so
//! mpirun -n 2 --mca mca_base_component_path "$PWD" --mca btl self,dgram ./app
//! ```

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use trunkline_plugin_sdk::{
    Btl, Component, Endpoint, Error, Figures, Flow, Header, Host, Link, ModuleInfo, Offers, Peer,
    PeerId, Process, Result, Scope, SendFlags, Sent, Sink, Wait, export_plugin,
};

export_plugin!(DgramComponent);

/// Anybody can send to a socket, so each datagram starts with a random key. Only the job learns
/// it, because it is the module's address.
type Key = [u8; 16];

/// The key, the sender and the header.
const PREFIX_LEN: usize = size_of::<Key>() + size_of::<PeerId>() + Header::LEN;

struct DgramComponent {
    max_payload: usize,
}

impl Component for DgramComponent {
    const NAME: &'static str = "dgram";

    fn open(host: Host) -> Result<Self> {
        // Users know this as btl_dgram_max_payload.
        let max_payload = host.size("max_payload", "32k", "The most bytes in one datagram.")?;
        if !(256..=64 << 10).contains(&max_payload) {
            let text = format!("btl_dgram_max_payload is {max_payload}; use 256 to 64k");
            return Err(Error::new(Scope::Settings, text));
        }
        Ok(Self { max_payload })
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        let socket = UnixDatagram::bind_addr(&socket_name(process.id)?)?;
        socket.set_nonblocking(true)?;
        let mut key = Key::default();
        File::open("/dev/urandom")?.read_exact(&mut key)?;
        offers.add(Dgram {
            process: *process,
            socket,
            key,
            peers: Vec::new(),
            incoming: vec![0; PREFIX_LEN + self.max_payload],
            outgoing: Vec::new(),
            was_refused: false,
        });
        Ok(())
    }
}

/// An abstract name, which vanishes with its process.
fn socket_name(id: PeerId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("btl-dgram-{id:x}"))
}

struct Dgram {
    process: Process,
    socket: UnixDatagram,
    key: Key,
    /// An endpoint is an index into this.
    peers: Vec<(SocketAddr, Key)>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// Whether a send has returned `Again` since the last sleep.
    was_refused: bool,
}

impl Dgram {
    fn parse<'a>(&self, datagram: &'a [u8]) -> Option<(PeerId, Header, &'a [u8])> {
        let (sender, rest) = datagram.strip_prefix(&self.key)?.split_first_chunk()?;
        let (header, payload) = rest.split_first_chunk()?;
        let sender = PeerId::from_le_bytes(*sender);
        Some((sender, Header::from_bytes(*header), payload))
    }
}

impl Btl for Dgram {
    fn info(&self) -> ModuleInfo {
        let max_payload = (self.incoming.len() - PREFIX_LEN) as u64;
        let figures = Figures {
            latency_ns: 3000,
            bandwidth_mbps: 20_000,
            // Above tcp and below shared memory.
            exclusivity: 1000,
            eager_limit: max_payload,
            max_inline: max_payload,
            ..Figures::default()
        };
        ModuleInfo {
            figures,
            ..ModuleInfo::default()
        }
    }

    fn address(&self) -> Vec<u8> {
        self.key.to_vec()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        if peer.process.host != self.process.host {
            return Err(Error::declined("the peer is on another host"));
        }
        let key = Key::try_from(peer.addresses[0]);
        let key = key.map_err(|_| Error::declined("the peer's address is malformed"))?;
        self.peers.push((socket_name(peer.process.id)?, key));
        Ok(Link::new(self.peers.len() as Endpoint - 1))
    }

    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        _flags: SendFlags,
    ) -> Result<Sent> {
        let (name, key) = &self.peers[endpoint as usize];
        self.outgoing.clear();
        self.outgoing.extend(key);
        self.outgoing.extend(self.process.id.to_le_bytes());
        self.outgoing.extend(header.to_bytes());
        self.outgoing.extend(payload);
        match self.socket.send_to_addr(&self.outgoing, name) {
            Ok(_) => Ok(Sent::Done),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                self.was_refused = true;
                Ok(Sent::Again)
            }
            Err(cause) => Err(Error::os(Scope::Peer, "cannot send a datagram", cause)),
        }
    }

    fn progress(&mut self, sink: &mut Sink<'_>, _thorough: bool) -> Result<u32> {
        // A limit, so that a fast sender cannot keep the host in here.
        const BATCH: u32 = 32;
        for count in 0..BATCH {
            let len = match self.socket.recv(&mut self.incoming) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(count),
                outcome => outcome?,
            };
            if let Some((sender, header, payload)) = self.parse(&self.incoming[..len])
                && sink.deliver(sender, header, payload) == Flow::Enough
            {
                return Ok(count + 1);
            }
        }
        Ok(BATCH)
    }

    fn arm(&mut self) -> Wait {
        // The socket tells of frames, but not of room at a peer, so a refused sender only naps.
        let nap = std::mem::take(&mut self.was_refused);
        Wait::Sleep {
            fd: Some(self.socket.as_raw_fd()),
            timeout: nap.then_some(Duration::from_millis(1)),
        }
    }
}
