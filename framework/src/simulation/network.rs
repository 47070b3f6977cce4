//! Rails in memory, on a virtual clock, that can be cut, slowed and made to damage data.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use trunkline_plugin_sdk::*;

/// How many frames a pipe holds before its sender must wait.
const CAPACITY: usize = 12;

#[derive(Clone, Copy)]
pub struct RailSpec {
    pub figures: Figures,
    pub can_fail: bool,
    pub rdma: bool,
    /// The pieces in which each process wants transfers registered.
    pub piece_len: [usize; 2],
    /// The real time that a byte takes, whatever the figures say.
    pub byte_time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It takes nothing, and never fails.
    Silent,
    /// It takes frames, but its connection for reads is never made.
    ReadsWait,
    /// It takes frames, but has no connection to spare for reads.
    ReadsFail,
}

#[derive(Clone)]
pub struct Pin {
    pub process: PeerId,
    pub rail: usize,
    pub range: Range<usize>,
}

enum Body {
    Copied(Vec<u8>),
    Lent(Loan),
}

struct Frame {
    header: Header,
    body: Body,
    arrives: Duration,
}

impl Frame {
    fn bytes(&self) -> &[u8] {
        match &self.body {
            Body::Copied(bytes) => bytes,
            Body::Lent(loan) => loan.bytes(),
        }
    }
}

/// One connection's frames in one direction.
#[derive(Default)]
struct Stream {
    frames: VecDeque<Frame>,
    /// The first frame is half written to this place.
    placement: Option<Placement>,
}

#[derive(Default)]
struct Pipe {
    live: Stream,
    /// What a cut connection still delivers, late.
    ghosts: Vec<Stream>,
    /// Frames vanish until then, when the sender is told.
    noticed_at: Option<Duration>,
    down_until: Duration,
    connected: bool,
    free_at: Duration,
    ended_loans: Vec<(Loan, bool)>,
    /// Each with the time of its end.
    reads: VecDeque<(Transfer, Duration)>,
}

pub struct Network {
    pub now: Duration,
    pub random: fastrand::Rng,
    /// One frame or direct read in this many is damaged.
    pub damage_one_in: Option<u32>,
    /// The rail whose modules fail as a whole.
    pub lost: Option<usize>,
    /// One registration in this many fails.
    pub refuse_one_in: Option<u32>,
    /// By rail and process, how a module misbehaves.
    pub faults: BTreeMap<(usize, PeerId), Fault>,
    /// The registrations that have not ended, by their key, which is also their handle.
    pub pins: BTreeMap<u64, Pin>,
    /// Every registration that was made.
    pub pin_log: Vec<Pin>,
    /// By process, the most bytes that it had registered at once.
    pub most_pinned: [usize; 2],
    /// By process, how many registrations it made while a read was under way.
    pub overlapped: [usize; 2],
    /// By rail, the bytes that were read whole.
    pub bytes_read: Vec<usize>,
    rails: Vec<RailSpec>,
    /// By rail and sender; there are two processes.
    pipes: BTreeMap<(usize, PeerId), Pipe>,
}

// SAFETY: a simulation stays on its thread.
unsafe impl Send for Network {}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Network>>);

thread_local! {
    static CURRENT: RefCell<Option<Shared>> = const { RefCell::new(None) };
}

impl Shared {
    /// Makes the network that components opened on this thread use.
    pub fn install(seed: u64, rails: &[RailSpec]) -> Self {
        let shared = Self(Arc::new(Mutex::new(Network {
            now: Duration::from_secs(1),
            random: fastrand::Rng::with_seed(seed),
            damage_one_in: None,
            lost: None,
            refuse_one_in: Some(10),
            faults: BTreeMap::new(),
            pins: BTreeMap::new(),
            pin_log: Vec::new(),
            most_pinned: [0; 2],
            overlapped: [0; 2],
            bytes_read: vec![0; rails.len()],
            rails: rails.to_vec(),
            pipes: BTreeMap::new(),
        })));
        CURRENT.set(Some(shared.clone()));
        shared
    }

    pub fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap()
    }
}

impl Network {
    /// Cuts a rail for `outage`. Some of what is under way still arrives, and each side notices late.
    pub fn cut(&mut self, rail: usize, outage: Duration) {
        for sender in 0..2 {
            let [delay, noticed] =
                [0; 2].map(|_| Duration::from_micros(self.random.u64(0..30_000)));
            let pipe = self.pipes.entry((rail, sender)).or_default();
            let mut ghost = std::mem::take(&mut pipe.live);
            for frame in &mut ghost.frames {
                let copy = Body::Copied(frame.bytes().to_vec());
                if let Body::Lent(loan) = std::mem::replace(&mut frame.body, copy) {
                    pipe.ended_loans.push((loan, false));
                }
                frame.arrives = self.now + delay;
            }
            let least = usize::from(ghost.placement.is_some());
            ghost
                .frames
                .truncate(self.random.usize(least..=ghost.frames.len()));
            pipe.ghosts.push(ghost);
            pipe.down_until = pipe.down_until.max(self.now + outage);
            if pipe.connected {
                pipe.noticed_at.get_or_insert(self.now + noticed);
            }
        }
    }

    fn damages(&mut self) -> bool {
        self.damage_one_in
            .is_some_and(|odds| self.random.u32(0..odds) == 0)
    }
}

pub struct Simulated(Shared);

impl Component for Simulated {
    const NAME: &'static str = "sim";

    fn open(_: Host) -> Result<Self> {
        Ok(Self(
            CURRENT.with_borrow(|current| current.clone().unwrap()),
        ))
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        let rails = self.0.lock().rails.clone();
        for (index, spec) in rails.into_iter().enumerate() {
            offers.add(Rail {
                network: self.0.clone(),
                index,
                spec,
                own: process.id,
            });
        }
        Ok(())
    }
}

struct Rail {
    network: Shared,
    index: usize,
    spec: RailSpec,
    own: PeerId,
}

impl Rail {
    /// Whether the connection is up and has room.
    fn ready(&self, network: &mut Network) -> Result<bool> {
        if network.faults.get(&(self.index, self.own)) == Some(&Fault::Silent) {
            return Ok(false);
        }
        let pipe = network.pipes.entry((self.index, self.own)).or_default();
        if !pipe.connected && network.random.u8(0..4) == 0 {
            if network.now < pipe.down_until {
                return Err(Error::new(Scope::Rail, "the rail is down"));
            }
            pipe.connected = true;
        }
        Ok(pipe.connected && pipe.live.frames.len() < CAPACITY)
    }

    fn enqueue(&self, network: &mut Network, mut header: Header, mut body: Body) {
        if network.damages() {
            match (&mut body, network.random.bool()) {
                (Body::Copied(bytes), true) => {
                    *network.random.choice(bytes.iter_mut()).unwrap() ^= 4
                }
                _ => header.low ^= 1 << network.random.u8(0..64),
            }
        }
        let pipe = network.pipes.entry((self.index, self.own)).or_default();
        let mut frame = Frame {
            header,
            body,
            arrives: Duration::ZERO,
        };

        pipe.free_at =
            pipe.free_at.max(network.now) + self.spec.byte_time * frame.bytes().len() as u32;
        frame.arrives = pipe.free_at;
        match (pipe.noticed_at, frame.body) {
            (None, body) => pipe.live.frames.push_back(Frame { body, ..frame }),
            (Some(_), Body::Lent(loan)) => pipe.ended_loans.push((loan, false)),
            (Some(_), Body::Copied(_)) => {}
        }
    }
}

impl Stream {
    /// Delivers one frame, or half of one that is received in place. Returns a loan that has ended.
    fn step(&mut self, from: PeerId, sink: &mut Sink<'_>) -> Option<Loan> {
        let frame = self.frames.front()?;
        let (bytes, half) = (frame.bytes(), frame.bytes().len() / 2);
        if let Some(mut placement) = self.placement.take() {
            // SAFETY: a fence drops the placement.
            unsafe { placement.bytes()[half..].copy_from_slice(&bytes[half..]) };
            sink.placed(placement);
        } else if let Some(mut placement) = sink.place(from, frame.header, bytes.len()) {
            // SAFETY: the placement is new.
            unsafe { placement.bytes()[..half].copy_from_slice(&bytes[..half]) };
            self.placement = Some(placement);
            return None;
        } else {
            sink.deliver(from, frame.header, bytes);
        }
        match self.frames.pop_front()?.body {
            Body::Lent(loan) => Some(loan),
            Body::Copied(_) => None,
        }
    }
}

impl Btl for Rail {
    const LENDS: bool = true;
    const HOLDS_BACK: bool = false;

    fn info(&self) -> ModuleInfo {
        ModuleInfo {
            name: self.index.to_string(),
            figures: self.spec.figures,
            can_fail: self.spec.can_fail,
        }
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, _: &Peer<'_>) -> Result<Link> {
        Ok(Link {
            remote: self.index,
            ..Link::default()
        })
    }

    fn send_inline(
        &mut self,
        _: Endpoint,
        header: Header,
        payload: &[u8],
        _: SendFlags,
    ) -> Result<Sent> {
        assert!(payload.len() as u64 <= self.spec.figures.max_inline);
        let mut network = self.network.lock();
        if !self.ready(&mut network)? {
            return Ok(Sent::Again);
        }
        self.enqueue(&mut network, header, Body::Copied(payload.to_vec()));
        Ok(Sent::Done)
    }

    fn send(&mut self, _: Endpoint, header: Header, loan: Loan) -> Lent {
        let mut network = self.network.lock();
        match self.ready(&mut network) {
            Ok(true) => self.enqueue(&mut network, header, Body::Lent(loan)),
            refused => return Lent::Returned(loan, refused.map(|_| Sent::Again)),
        }
        Lent::Kept
    }

    fn progress(&mut self, sink: &mut Sink<'_>, _: bool) -> Result<u32> {
        let network = &mut *self.network.lock();
        if network.lost == Some(self.index) {
            return Err(Error::new(Scope::Rail, "the device is gone"));
        }
        let (now, peer, damaged) = (network.now, 1 - self.own, network.damages());
        let outgoing = network.pipes.entry((self.index, self.own)).or_default();
        outgoing
            .ended_loans
            .drain(..)
            .for_each(|(loan, succeeded)| loan.complete(sink, succeeded));
        let whole = outgoing.noticed_at.is_none() && outgoing.connected;
        let ended = (outgoing.reads).partition_point(|&(_, ends)| ends <= now || !whole);
        for (read, _) in outgoing.reads.drain(..ended) {
            let covers = |key, process, start: usize| {
                network.pins.get(&key).is_some_and(|pin| {
                    (pin.process, pin.rail) == (process, self.index)
                        && pin.range.start <= start
                        && start + read.len <= pin.range.end
                })
            };
            assert!(covers(read.local_handle, self.own, read.local as usize));
            // A peer that has given this process up has ended its registrations.
            if !covers(read.remote_key, peer, read.remote as usize) {
                assert!(!whole, "a read of memory that is not registered");
                sink.complete(read.token, false);
                continue;
            }
            network.bytes_read[self.index] += if whole { read.len } else { 0 };
            // SAFETY: both buffers are in this process, and registered until the read completes.
            unsafe {
                read.local.copy_from(
                    read.remote as *const u8,
                    if whole { read.len } else { read.len / 2 },
                );
                *read.local ^= u8::from(damaged);
            }
            sink.complete(read.token, whole);
        }
        let broke = outgoing.noticed_at.take_if(|at| *at <= now).is_some();
        outgoing.connected &= !broke;

        let incoming = network.pipes.entry((self.index, peer)).or_default();
        if broke {
            // Reporting a failure promises that nothing more is placed, so the peer must resend.
            if incoming.live.placement.is_some() {
                network.cut(self.index, Duration::ZERO);
            }
            let incoming = network.pipes.entry((self.index, peer)).or_default();
            incoming.ghosts.retain(|ghost| ghost.placement.is_none());
            sink.failed(peer, &Error::new(Scope::Rail, "the rail was cut"));
            return Ok(1);
        }
        incoming.ghosts.retain(|ghost| !ghost.frames.is_empty());
        for stream in incoming.ghosts.iter_mut().chain([&mut incoming.live]) {
            for _ in 0..network.random.u8(1..4) {
                if stream
                    .frames
                    .front()
                    .is_some_and(|frame| frame.arrives <= now)
                {
                    incoming
                        .ended_loans
                        .extend(stream.step(peer, sink).map(|loan| (loan, true)));
                }
            }
        }
        Ok(1)
    }

    fn fence(&mut self, _: Endpoint) {
        let mut network = self.network.lock();
        network.cut(self.index, Duration::ZERO);
        network
            .pipes
            .entry((self.index, 1 - self.own))
            .or_default()
            .ghosts
            .clear();
        let outgoing = network.pipes.entry((self.index, self.own)).or_default();
        (outgoing.noticed_at, outgoing.connected) = (None, false);
    }

    fn extensions(&self) -> Extensions<Self> {
        if self.spec.rdma {
            Extensions::none().with_rdma()
        } else {
            Extensions::none()
        }
    }
}

impl Rdma for Rail {
    unsafe fn register(&mut self, base: *mut u8, len: usize, _: bool) -> Result<Registration> {
        let network = &mut *self.network.lock();
        if (network.refuse_one_in).is_some_and(|odds| network.random.u32(0..odds) == 0) {
            return Err(Error::declined("too much memory is locked"));
        }
        let pin = Pin {
            process: self.own,
            rail: self.index,
            range: base as usize..base as usize + len,
        };
        network.pin_log.push(pin.clone());
        let (key, own) = (network.pin_log.len() as u64, self.own as usize);
        network.pins.insert(key, pin);
        let pinned = network.pins.values().filter(|pin| pin.process == self.own);
        let pinned = pinned.map(|pin| pin.range.len()).sum();
        network.most_pinned[own] = network.most_pinned[own].max(pinned);
        let is_reading = network.pipes.values().any(|pipe| !pipe.reads.is_empty());
        network.overlapped[own] += usize::from(is_reading);
        Ok(Registration { handle: key, key })
    }

    fn deregister(&mut self, handle: u64) {
        assert!(self.network.lock().pins.remove(&handle).is_some());
    }

    fn piece_len(&self, _: usize) -> usize {
        self.spec.piece_len[self.own as usize]
    }

    unsafe fn get(&mut self, _: Endpoint, transfer: &Transfer) -> Result<Sent> {
        let mut network = self.network.lock();
        if !self.ready(&mut network)? {
            return Ok(Sent::Again);
        }
        match network.faults.get(&(self.index, self.own)) {
            Some(Fault::ReadsWait) => return Ok(Sent::Again),
            Some(Fault::ReadsFail) => return Err(Error::declined("no queue pair is left")),
            _ => {}
        }
        let (now, pipe) = (network.now, network.pipes.entry((self.index, self.own)));
        let reads = &mut pipe.or_default().reads;
        let starts = reads.back().map_or(now, |&(_, ends)| ends.max(now));
        reads.push_back((
            *transfer,
            starts + self.spec.byte_time * transfer.len as u32,
        ));
        Ok(Sent::Pending)
    }

    unsafe fn put(&mut self, _: Endpoint, _: &Transfer) -> Result<Sent> {
        Err(Error::declined("the protocol only reads"))
    }
}
