//! The module that the host calls. It owns the segment and passes each call on to the part that
//! does the work: [`Peers`] sends, [`Receiver`] receives and [`SingleCopy`] reads a peer's memory.

use crate::address::Address;
use crate::attach::{ASK_AGAIN, Exchange};
use crate::bounce;
use crate::memory::{Key, Mapping};
use crate::numa;
use crate::peers::{LocalPeer, Peers};
use crate::ptracer;
use crate::receiver::Receiver;
use crate::ring::Outgoing;
use crate::segment::{FAST_BOXES, LAYOUT_VERSION, REVISION, Ring, Segment, kind};
use crate::sender::Policy;
use crate::single_copy::{self, SingleCopy};
use nix::unistd::{getpid, getuid};
use rustc_hash::FxHashMap;
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use trunkline_copier::{LEAST_TIMED, copy, copy_short};
use trunkline_plugin_sdk::abi::{PROCESS_OVERSUBSCRIBED, PROCESS_SURVIVES_DEATHS, Region};
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Header, Link, ModuleInfo, Packing, Peer, PeerId,
    Process, Rdma, Regions, Registration, Result, Scope, SendFlags, Sent, Sink, Transfer, Wait,
};

/// How long to sleep when no wake-up can be arranged.
const NAP: Duration = Duration::from_millis(10);
/// How long to sleep before more of the writers that wait for room are woken.
const WAKE_PAUSE: Duration = Duration::from_millis(1);
/// How often the peers of other jobs are checked for life.
const LIVENESS_PERIOD: Duration = Duration::from_millis(250);
/// A fast box that has carried nothing for so long is recalled.
const IDLE_PERIOD: Duration = Duration::from_secs(1);
/// A `membarrier` interrupts every rank of the host, and every rank makes one when it sleeps. So its
/// cost grows with the square of their number, while the fence that it saves a sender stays the same.
const MOST_RANKS_WITH_MEMBARRIER: u32 = 8;

#[derive(Clone, Copy)]
pub struct Settings {
    pub single_copy: bool,
    pub use_proc: bool,
    pub fragment: usize,
}

impl Settings {
    fn max_payload(self) -> usize {
        self.fragment.clamp(256, Ring::MAX_PAYLOAD)
    }
}

pub struct Sm {
    receiver: Receiver,
    peers: Peers,
    single_copy: SingleCopy,
    segment: &'static Segment,
    next_liveness_check: Instant,
    /// Who has last been seen with the FIFO's lock.
    fifo_holder: Option<PeerId>,
    idle_period_ends: Instant,
    /// The memory that the host uses directly, by its address, with its key while peers can attach
    /// it from here. It outlives the module unless it is released, since the host may point into it.
    regions: FxHashMap<usize, (Option<Key>, ManuallyDrop<Mapping>)>,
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
        if let Err(cause) = numa::place(&mapping) {
            log::info!("cannot choose the NUMA node of shared memory ({cause})");
        }
        // SAFETY: the module owns the mapping, and every view of it.
        let segment = unsafe { Segment::view(&mapping) };
        // Ranks that share processors sleep too often to interrupt all the others each time.
        let dedicated = process.flags & PROCESS_OVERSUBSCRIBED == 0;
        let membarrier = dedicated
            && process.local_size <= MOST_RANKS_WITH_MEMBARRIER
            && membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
        // Peers learn of the segment through the launcher, which orders these stores.
        let owner = &segment.owner;
        owner.id.store(process.id, Relaxed);
        owner.address.store(mapping.as_ptr() as u64, Relaxed);
        owner.fences_for_peers.store(membarrier.into(), Relaxed);
        owner.revision.store(REVISION, Relaxed);
        segment.taken.0.reserve(FAST_BOXES);
        let policy = Policy {
            membarrier,
            ranks: process.local_size,
            max_payload: settings.max_payload(),
            survives_deaths: process.flags & PROCESS_SURVIVES_DEATHS != 0,
        };
        if settings.single_copy && process.local_size > 1 {
            ptracer::declare_launcher();
        }
        Ok(Self {
            receiver: Receiver::new(segment),
            peers: Peers::new(process.id, exchange, policy),
            single_copy: SingleCopy::new(segment, dedicated),
            segment,
            next_liveness_check: Instant::now(),
            fifo_holder: None,
            idle_period_ends: Instant::now() + IDLE_PERIOD,
            regions: FxHashMap::default(),
            process: *process,
            settings,
            membarrier,
            key,
            _mapping: mapping,
        })
    }

    /// Sends a payload in a bounce buffer if it suits one and there is one, or gives `fill` back.
    #[inline]
    fn push_bounced<F: FnOnce(&mut [u8])>(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        fill: F,
    ) -> Option<F> {
        if !bounce::LENGTHS.contains(&len) {
            return Some(fill);
        }
        let mut unsent = Some(fill);
        self.peers.write(endpoint, |sender, &peer| {
            let held = self.receiver.held_from(peer);
            let push = |fill| {
                sender
                    .push_bounced(self.segment, held, header, len, fill)
                    .err()
            };
            unsent = unsent.take().and_then(push);
            unsent.is_none()
        });
        unsent
    }

    #[inline(never)]
    fn push_long(&mut self, endpoint: Endpoint, header: Header, payload: &[u8]) -> Result<Sent> {
        let fill = |to: &mut [u8]| copy(to, payload);
        if self
            .push_bounced(endpoint, header, payload.len(), fill)
            .is_none()
        {
            return Ok(Sent::Done);
        }
        let frame = Outgoing::new(kind::DATA, header, payload.len());
        if payload.len() < LEAST_TIMED {
            return self.peers.push(endpoint, frame, fill);
        }
        let mut copier = self.peers.get(endpoint)?.copier;
        let sent = self
            .peers
            .push(endpoint, frame, |to| copier.copy(to, payload))?;
        self.peers.get(endpoint)?.copier = copier;
        Ok(sent)
    }

    /// The processes that we deal with, and that may have ended.
    fn watched(&self) -> impl Iterator<Item = PeerId> {
        (self.peers.watched()).chain(self.receiver.writers_of_other_jobs())
    }

    /// Does what is too costly for every poll. Returns how many things happened.
    #[inline(never)]
    fn poll_thoroughly(&mut self, sink: &mut Sink<'_>) -> u32 {
        let (events, now) = (self.peers.exchange.serve(), Instant::now());
        if mem::take(&mut self.peers.exchange.has_recall) {
            (self.peers).write_to_all(|sender, &peer| self.receiver.answer_recall(sender, peer));
        }
        self.receiver.wake_more_writers(&self.peers);
        let doorbell = &self.peers.exchange.doorbell;
        self.receiver.recall_for_busier_peer(doorbell);
        if now >= self.idle_period_ends {
            self.idle_period_ends = now + IDLE_PERIOD;
            self.receiver.recall_idle(doorbell);
        }
        events + self.check_liveness(now, sink)
    }

    /// Clears up after the watched processes that have ended, if a look is due. Returns how many
    /// there were.
    fn check_liveness(&mut self, now: Instant, sink: &mut Sink<'_>) -> u32 {
        // A writer holds the lock only for a copy, and one that has died with it blocks all others.
        let holder = self.segment.fifo_lock.holder();
        let is_stuck = holder.is_some() && mem::replace(&mut self.fifo_holder, holder) == holder;
        if now < self.next_liveness_check && !is_stuck {
            return 0;
        }
        // A little early, so that a sleep of the full length always ends in a check.
        self.next_liveness_check = now + LIVENESS_PERIOD * 9 / 10;
        let mut ended: Vec<_> = self.watched().collect();
        ended.sort_unstable();
        ended.dedup();
        self.peers.exchange.doorbell.retain_ended(&mut ended);
        for &id in &ended {
            self.receiver.recover_from(id, &mut self.peers);
            if let Some(peer) = self.peers.by_id(id).filter(|peer| !peer.has_ended) {
                peer.has_ended = true;
                self.single_copy.abandon(peer.pid, sink);
                sink.failed(id, &Error::new(Scope::Peer, "its process has ended"));
            }
        }
        ended.len() as u32
    }

    fn hold(&mut self, offer: Option<Key>, mapping: Mapping) -> *mut u8 {
        let (base, mapping) = (mapping.as_mut_ptr(), ManuallyDrop::new(mapping));
        self.regions.insert(base.addr(), (offer, mapping));
        base
    }
}

impl Btl for Sm {
    fn info(&self) -> ModuleInfo {
        let figures = Figures {
            latency_ns: 200,
            bandwidth_mbps: 80_000,
            exclusivity: 65536,
            eager_limit: 256 << 10,
            max_inline: self.settings.max_payload() as u64,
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
        Ok(Link::new(self.peers.add(LocalPeer {
            id,
            pid,
            key,
            other_job: peer.process.secret != self.process.secret,
            ..LocalPeer::default()
        })))
    }

    fn remove_peer(&mut self, endpoint: Endpoint) {
        self.peers.remove(endpoint);
    }

    fn fence(&mut self, endpoint: Endpoint) {
        self.peers.fence(endpoint);
        self.next_liveness_check = Instant::now();
    }

    #[inline(always)]
    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        _: SendFlags,
    ) -> Result<Sent> {
        let frame = Outgoing::new(kind::DATA, header, payload.len());
        if self.peers.write(
            endpoint,
            #[inline(always)]
            |sender, _| {
                (8..=16).contains(&payload.len())
                    && sender.push_to_fast_box(frame, |to| copy_short(to, payload))
            },
        ) {
            return Ok(Sent::Done);
        }
        if payload.len() >= *bounce::LENGTHS.start() {
            return self.push_long(endpoint, header, payload);
        }
        self.peers
            .push(endpoint, frame, |to| to.copy_from_slice(payload))
    }

    #[inline(always)]
    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        let mut events = 0;
        if thorough || self.peers.exchange.has_requests() {
            events += self.poll_thoroughly(sink);
        }
        if self.single_copy.any_pending() {
            events += self.single_copy.finish(sink);
        }
        Ok(events + self.receiver.poll(&mut self.peers, sink))
    }

    fn arm(&mut self) -> Wait {
        let Some(mut certain) = self.peers.await_room() else {
            return Wait::Busy;
        };
        self.segment.sleeper.0.announce();
        if self.membarrier {
            certain &= membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED);
        }
        if self.receiver.has_frames() || self.single_copy.any_finished() {
            self.disarm();
            return Wait::Busy;
        }
        let timeout = if self.receiver.owes_wakes() || self.segment.fifo_lock.holder().is_some() {
            Some(WAKE_PAUSE)
        } else if certain {
            let asking = self.peers.exchange.has_requests().then_some(ASK_AGAIN);
            let watching = self.watched().next().map(|_| LIVENESS_PERIOD);
            let period_left = || {
                self.idle_period_ends
                    .saturating_duration_since(Instant::now())
            };
            (asking.or(watching)).or_else(|| self.receiver.has_recallable_boxes().then(period_left))
        } else {
            Some(NAP)
        };
        Wait::Sleep {
            fd: Some(self.peers.exchange.doorbell.fd()),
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
        match self.push_bounced(endpoint, header, len, fill) {
            Some(fill) => self
                .peers
                .push(endpoint, Outgoing::new(kind::DATA, header, len), fill),
            None => Ok(Sent::Done),
        }
    }
}

impl Rdma for Sm {
    unsafe fn register(&mut self, _: *mut u8, _: usize, _: bool) -> Result<Registration> {
        Ok(Registration::default())
    }

    fn deregister(&mut self, _: u64) {}

    unsafe fn get(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        // SAFETY: the host lends the local range.
        unsafe { self.single_copy.get(&mut self.peers, endpoint, transfer) }
    }

    unsafe fn put(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        // SAFETY: the peer has registered the remote range.
        unsafe { single_copy::put(&mut self.peers, endpoint, transfer) }
    }
}

impl Regions for Sm {
    fn create(&mut self, len: usize) -> Result<Region> {
        let (key, mapping) = self.peers.exchange.offer(len.max(1))?;
        let base = self.hold(Some(key), mapping);
        Ok(Region { base, len, key })
    }

    fn attach(&mut self, endpoint: Endpoint, key: u64, len: usize) -> Result<Option<Region>> {
        let &mut LocalPeer { id, pid, .. } = self.peers.get(endpoint)?;
        let mapping = self.peers.exchange.attach(id, pid, key, len.max(1))?;
        let base = mapping.map(|mapping| self.hold(None, mapping));
        Ok(base.map(|base| Region { base, len, key }))
    }

    fn withdraw(&mut self, region: &Region) {
        let held = self.regions.get_mut(&region.base.addr());
        if let Some(key) = held.and_then(|(offer, _)| offer.take()) {
            self.peers.exchange.withdraw(key);
        }
    }

    fn release(&mut self, region: &Region) {
        self.withdraw(region);
        if let Some((_, mapping)) = self.regions.remove(&region.base.addr()) {
            drop(ManuallyDrop::into_inner(mapping));
        }
    }

    fn wake(&mut self, endpoint: Endpoint) {
        if let Ok(&mut LocalPeer { id, ref sender, .. }) = self.peers.get(endpoint)
            && (sender.as_ref()).is_none_or(|sender| sender.segment().sleeper.0.take(false))
        {
            self.peers.exchange.doorbell.ring(id);
        }
    }
}

#[cfg(all(test, not(loom)))]
#[path = "module_tests.rs"]
mod tests;
