//! The module: frames into peers' segments, and out of our own.

use crate::address::Address;
use crate::attach::{ASK_AGAIN, Exchange};
use crate::guests::ROLL_CALL;
use crate::inlet::Inlet;
use crate::memory::{Key, Mapping};
use crate::outlet::Outlet;
use crate::ring::Outgoing;
use crate::segment::{LAYOUT_VERSION, RINGS, Reader, Ring, Segment, Writer, kind};
use crate::shuttle;
use crate::single_copy::Copies;
use nix::unistd::{getpid, getuid};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use trunkline_copier::{Copier, LEAST_TIMED, copy_short};
use trunkline_plugin_sdk::abi::PROCESS_OVERSUBSCRIBED;
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Flow, Header, Link, ModuleInfo, Packing, Peer,
    PeerId, Process, Result, Scope, SendFlags, Sent, Sink, Wait,
};

/// How long to sleep when no wake-up can be arranged.
const NAP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Settings {
    pub single_copy: bool,
    pub use_proc: bool,
    pub fragment: usize,
}

pub struct Remote {
    /// `None` until the first frame.
    pub outlet: Option<Outlet>,
    pub id: PeerId,
    pub pid: i32,
    key: Key,
    /// Whether we may read and write its private memory; `None` until that is tried.
    pub reachable: Option<bool>,
    /// Whether it belongs to another job, and so is watched.
    pub is_guest: bool,
    pub has_ended: bool,
    copier: Copier,
}

pub struct Sm {
    pub(crate) inlets: Vec<Inlet>,
    pub(crate) inbox: Reader,
    /// Indexed by endpoint; `None` after `remove_peer`.
    pub(crate) remotes: Vec<Option<Remote>>,
    pub(crate) endpoints: FxHashMap<PeerId, Endpoint>,
    /// Endpoints that had no room for a frame since the last sleep.
    blocked: Vec<Endpoint>,
    pub(crate) copies: Copies,
    pub(crate) segment: &'static Segment,
    pub(crate) exchange: Exchange,
    pub(crate) roll_call_at: Instant,
    /// By their addresses.
    pub(crate) regions: FxHashMap<usize, crate::regions::Held>,
    process: Process,
    settings: Settings,
    /// Whether `membarrier` works, for us and on us.
    membarrier: bool,
    key: Key,
    /// Keeps the views of our own segment valid.
    _mapping: Mapping,
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

impl Sm {
    pub fn new(process: &Process, settings: Settings) -> Result<Self> {
        let mut exchange = Exchange::new(process.id, settings.use_proc)?;
        let (key, mapping) = exchange.offer(size_of::<Segment>())?;
        // SAFETY: the module owns the mapping, and every view of it.
        let segment = unsafe { Segment::view(&mapping) };
        // Ranks that share processors sleep too often to interrupt all the others each time.
        let dedicated = process.flags & PROCESS_OVERSUBSCRIBED == 0;
        let membarrier = dedicated && membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
        // Peers learn of the segment through the launcher, which orders these stores.
        segment.facts.id.store(process.id, Relaxed);
        segment
            .facts
            .address
            .store(mapping.as_ptr() as u64, Relaxed);
        segment
            .facts
            .fences_for_peers
            .store(membarrier.into(), Relaxed);
        Ok(Self {
            inlets: Vec::with_capacity(RINGS),
            inbox: Reader::new(&segment.inbox),
            remotes: Vec::new(),
            endpoints: FxHashMap::default(),
            blocked: Vec::new(),
            copies: Copies::new(process, settings.single_copy, dedicated),
            segment,
            exchange,
            roll_call_at: Instant::now(),
            regions: FxHashMap::default(),
            process: *process,
            settings,
            membarrier,
            key,
            _mapping: mapping,
        })
    }

    /// The peer behind an endpoint, with its segment mapped unless it has yet to hand that over.
    pub(crate) fn attached(&mut self, endpoint: Endpoint) -> Result<&mut Remote> {
        let remote = remote(&mut self.remotes, endpoint)?;
        if remote.outlet.is_none()
            && let Some(mapping) =
                self.exchange
                    .attach(remote.id, remote.pid, remote.key, size_of::<Segment>())?
        {
            remote.outlet = Some(Outlet::new(mapping, self.membarrier, remote.is_guest));
        }
        Ok(remote)
    }

    /// Writes a frame to a peer, by whichever ring is ours, and wakes the peer if it sleeps.
    #[inline(never)]
    pub(crate) fn push(
        &mut self,
        endpoint: Endpoint,
        frame: Outgoing,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        if frame.len > Ring::MAX_PAYLOAD {
            return Err(Error::declined("the frame is longer than max_inline"));
        }
        let own = self.process.id;
        let Remote {
            outlet: Some(outlet),
            id,
            ..
        } = self.attached(endpoint)?
        else {
            return Ok(Sent::Again);
        };
        let pushed = match &mut outlet.writer {
            Some(writer) => writer.push(frame, fill),
            None => outlet.push_to_inbox(own, frame, fill),
        };
        let (peer, sleeps) = (
            *id,
            pushed && outlet.segment.sleeper.0.take(outlet.fences_for_us),
        );
        if sleeps {
            self.exchange.doorbell.ring(peer);
        }
        if !pushed && !self.blocked.contains(&endpoint) {
            self.blocked.push(endpoint);
        }
        Ok(if pushed { Sent::Done } else { Sent::Again })
    }

    #[inline(never)]
    fn push_long(&mut self, endpoint: Endpoint, header: Header, payload: &[u8]) -> Result<Sent> {
        let fill = |to: &mut [u8]| to.copy_from_slice(payload);
        if shuttle::LENGTHS.contains(&payload.len())
            && self
                .send_shuttled(endpoint, header, payload.len(), fill)
                .is_ok()
        {
            return Ok(Sent::Done);
        }
        let frame = Outgoing {
            kind: kind::DATA,
            header,
            len: payload.len(),
        };
        if payload.len() < LEAST_TIMED {
            return self.push(endpoint, frame, fill);
        }
        let mut copier = remote(&mut self.remotes, endpoint)?.copier;
        let sent = self.push(endpoint, frame, |to| copier.copy(to, payload))?;
        remote(&mut self.remotes, endpoint)?.copier = copier;
        Ok(sent)
    }

    /// Asks for a wake-up from every peer that had no room. `None` if one has room now; otherwise
    /// whether all will wake us.
    fn await_room(&mut self) -> Option<bool> {
        let mut certain = true;
        for endpoint in std::mem::take(&mut self.blocked) {
            let Ok(Remote {
                outlet: Some(outlet),
                ..
            }) = remote(&mut self.remotes, endpoint)
            else {
                continue;
            };
            // Nobody announces that the turnstile is free again.
            if outlet.is_guest && outlet.segment.turnstile.holder().is_some() {
                certain = false;
                continue;
            }
            certain &= outlet.segment.waiters.0.join(self.process.id);
            if outlet
                .writer
                .as_ref()
                .map_or_else(|| outlet.segment.inbox.has_shared_room(), Writer::has_room)
            {
                return None;
            }
        }
        Some(certain)
    }
}

pub fn remote(remotes: &mut [Option<Remote>], endpoint: Endpoint) -> Result<&mut Remote> {
    let remote = remotes.get_mut(endpoint as usize).and_then(Option::as_mut);
    remote.ok_or_else(|| Error::new(Scope::Peer, "the peer has been removed"))
}

impl Btl for Sm {
    fn info(&self) -> ModuleInfo {
        let figures = Figures {
            latency_ns: 200,
            bandwidth_mbps: 80_000,
            exclusivity: 65536,
            eager_limit: 256 << 10,
            max_inline: self.settings.fragment.clamp(256, Ring::MAX_PAYLOAD) as u64,
            max_send: 0,
            rdma_threshold: 256 << 10,
        };
        ModuleInfo {
            figures,
            ..ModuleInfo::default()
        }
    }

    fn address(&self) -> Vec<u8> {
        let address = Address {
            version: LAYOUT_VERSION.into(),
            user: getuid().as_raw(),
            pid: getpid().as_raw(),
            key: self.key,
        };
        address.encode()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        let id = peer.process.id;
        if id == self.process.id {
            return Err(Error::declined("it does not reach the process itself"));
        }
        if peer.process.host != self.process.host {
            return Err(Error::declined("the peer is on another host"));
        }
        let address = Address::decode(peer.addresses[0]);
        let Some(Address { user, pid, key, .. }) =
            address.filter(|address| address.version == LAYOUT_VERSION.into())
        else {
            return Err(Error::declined("the peer runs another version of it"));
        };
        if user != getuid().as_raw() {
            return Err(Error::declined("the peer belongs to another user"));
        }
        let endpoint = *self.endpoints.entry(id).or_insert_with(|| {
            let free = self
                .remotes
                .iter()
                .position(Option::is_none)
                .unwrap_or_else(|| {
                    self.remotes.push(None);
                    self.remotes.len() - 1
                });
            self.remotes[free] = Some(Remote {
                outlet: None,
                id,
                pid,
                key,
                reachable: None,
                is_guest: peer.process.secret != self.process.secret,
                has_ended: false,
                copier: Copier::default(),
            });
            free as Endpoint
        });
        Ok(Link::new(endpoint))
    }

    fn remove_peer(&mut self, endpoint: Endpoint) {
        let Some(mut remote) = self
            .remotes
            .get_mut(endpoint as usize)
            .and_then(Option::take)
        else {
            return;
        };
        self.endpoints.remove(&remote.id);
        self.exchange.forget(remote.id);
        // A ring whose blocks are about cannot be handed on.
        let outlet = remote
            .outlet
            .as_mut()
            .filter(|outlet| outlet.blocks_used == 0);
        if let Some(writer) = outlet.and_then(|outlet| outlet.writer.as_mut()) {
            // Without room the ring stays taken, which only costs other peers some speed.
            writer.push(
                Outgoing {
                    kind: kind::LEAVE,
                    header: Header::default(),
                    len: 0,
                },
                |_| {},
            );
        }
    }

    #[inline(always)]
    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        _: SendFlags,
    ) -> Result<Sent> {
        let frame = Outgoing {
            kind: kind::DATA,
            header,
            len: payload.len(),
        };
        if let Some(Some(Remote {
            outlet: Some(outlet),
            id,
            ..
        })) = self.remotes.get_mut(endpoint as usize)
            && let Some(writer) = &mut outlet.writer
            && (8..=16).contains(&payload.len())
            && writer.push(frame, |to| copy_short(to, payload))
        {
            if outlet.segment.sleeper.0.take(outlet.fences_for_us) {
                self.exchange.doorbell.ring(*id);
            }
            return Ok(Sent::Done);
        }
        if payload.len() >= *shuttle::LENGTHS.start() {
            return self.push_long(endpoint, header, payload);
        }
        self.push(endpoint, frame, |to| to.copy_from_slice(payload))
    }

    #[inline(always)]
    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        let mut events = 0;
        if thorough || self.exchange.has_questions() {
            events += self.exchange.serve() + self.call_the_roll(sink);
        }
        if self.copies.any_pending() {
            events += self.finish_copies(sink);
        }
        // Whatever the inbox gives, the rings get their turn too.
        let mut flow = Flow::Continue;
        if !self.inbox.is_empty() {
            events += self.drain_inbox(sink).0;
        }
        let mut index = 0;
        while flow == Flow::Continue && index < self.inlets.len() {
            let count;
            (count, flow) = self.drain(Some(index), sink);
            events += count;
            index += 1;
        }
        Ok(events)
    }

    fn arm(&mut self) -> Wait {
        let Some(mut certain) = self.await_room() else {
            return Wait::Busy;
        };
        self.segment.sleeper.0.announce();
        if self.membarrier {
            certain &= membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED);
        }
        if self.has_frames() || self.copies.any_finished(self.segment) {
            self.disarm();
            return Wait::Busy;
        }
        let timeout = if certain {
            let asking = self.exchange.has_questions().then_some(ASK_AGAIN);
            asking.or(self.has_guests().then_some(ROLL_CALL))
        } else {
            Some(NAP)
        };
        Wait::Sleep {
            fd: Some(self.exchange.doorbell.fd()),
            timeout,
        }
    }

    fn disarm(&mut self) {
        self.segment.sleeper.0.withdraw();
    }

    fn extensions(&self) -> Extensions<Self> {
        let extensions = Extensions::none().with_packing().with_regions();
        if self.settings.single_copy {
            extensions.with_rdma()
        } else {
            extensions
        }
    }
}

impl Packing for Sm {
    fn send_packed(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        _: SendFlags,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent> {
        let unsent = match shuttle::LENGTHS.contains(&len) {
            true => self.send_shuttled(endpoint, header, len, fill),
            false => Err(fill),
        };
        let Err(fill) = unsent else {
            return Ok(Sent::Done);
        };
        self.push(
            endpoint,
            Outgoing {
                kind: kind::DATA,
                header,
                len,
            },
            fill,
        )
    }
}
