//! Two processes on a simulated network, and traffic between them that checks itself.

use super::network::{RailSpec, Shared, Simulated};
use crate::bml::{self, Bml, Transports};
use crate::env::{Clock, PluginServices};
use crate::modex::ModexEntry;
use crate::pml::{Choice, Envelope, Owner, Pattern, Pml, RequestId, Status, poll_module, sink_of};
use crate::proc::{Peer, Proc, ProcTable};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use trunkline_datatype::Buffer;
use trunkline_plugin_host::{Component, Origin};
use trunkline_plugin_sdk::export::linked_entry;

const STEP: Duration = Duration::from_micros(100);
/// Fills a buffer once its request has ended, to show late reads and writes.
const SPENT: u8 = 0xee;
pub const WINDOW: u32 = 8 << 10;

#[derive(Clone, Copy)]
pub struct Settings {
    pub checked: bool,
    pub budget: usize,
}

pub const SETTINGS: Settings = Settings {
    checked: false,
    budget: 1 << 20,
};

/// A copy of the network's clock, which is locked during upcalls.
struct NetworkClock(Mutex<Duration>);

impl Clock for NetworkClock {
    fn now(&self) -> Duration {
        *self.0.lock().unwrap()
    }
}

/// A request with its memory.
pub struct Operation {
    rank: usize,
    request: RequestId,
    memory: Vec<u8>,
    /// For a receive, what must come.
    expected: Option<(i32, usize)>,
    pub status: Option<Status>,
}

pub struct Pair {
    pub network: Shared,
    clock: Arc<NetworkClock>,
    /// What either rank has told the user.
    pub notices: Vec<String>,
    pub ranks: [Pml; 2],
    pub operations: Vec<Operation>,
    pub steps: usize,
}

fn content(tag: i32, len: usize) -> Vec<u8> {
    let mut content = vec![0; len];
    fastrand::Rng::with_seed(tag as u64).fill(&mut content);
    content
}

impl Pair {
    pub fn new(seed: u64, rails: &[RailSpec], settings: Settings) -> Self {
        let network = Shared::install(seed, rails);
        let clock = Arc::new(NetworkClock(network.lock().now.into()));
        let modex = ModexEntry {
            host: 0,
            host_name: "simulated".to_owned(),
            pml: String::new(),
            window: WINDOW,
            modules: vec![("sim".to_owned(), Vec::new()); rails.len()],
        };
        let ranks = [0, 1].map(|rank| {
            let own = Proc {
                id: rank.into(),
                secret: [0; 32],
                modex: modex.clone(),
            };
            let (origin, services) = (
                Origin::Linked(linked_entry::<Simulated>),
                Arc::<PluginServices>::default(),
            );
            let component = Component::open("btl", &origin, services.clone(), 0).unwrap();
            // SAFETY: only this rank's PML uses the modules, on one thread.
            let modules = unsafe { component.query(&own.process(), 0) }.unwrap();
            let modules = modules.unwrap().leak().iter().collect();
            let bml = |transports| {
                let (checked, reconnect_timeout) = (settings.checked, Duration::from_secs(2));
                let settings = bml::Settings {
                    survives_deaths: false,
                    checked,
                    window: WINDOW,
                    reconnect_timeout,
                    compares_rdma: true,
                    ranks_per_processor: 1,
                };
                Bml::new(
                    clock.clone(),
                    services.notices.clone(),
                    rank,
                    transports,
                    settings,
                )
            };
            let mut pml = Pml::new(bml(Transports::default()));
            let transports = Transports {
                modules,
                absent: Vec::new(),
            };
            pml.start(
                ProcTable::new(own, 2),
                bml(transports),
                Choice::Ob1(settings.budget),
            );
            pml.base.procs.add_rank(1 - rank, modex.clone()).unwrap();
            pml.base
                .contexts
                .bind(0, &[Peer(0), Peer(1)].into_iter().collect());
            pml
        });
        Self {
            network,
            clock,
            notices: Vec::new(),
            ranks,
            operations: Vec::new(),
            steps: 0,
        }
    }

    /// Starts a send whose content follows from its tag. Returns its place among the operations.
    pub fn send(&mut self, rank: usize, tag: i32, len: usize, synchronous: bool) -> usize {
        let mut memory = content(tag, len);
        let envelope = Envelope {
            peer: 1 - rank as u32,
            context: 0,
            home: 0,
            source: rank as u32,
            tag,
        };
        let buffer = Buffer::contiguous(memory.as_mut_ptr(), len);
        // SAFETY: the operation keeps the memory.
        let request = unsafe {
            let is_sent = !synchronous && self.ranks[rank].send_inline(envelope, &buffer);
            if is_sent {
                0
            } else {
                self.ranks[rank].send(envelope, &buffer, synchronous, false)
            }
        };
        self.operations.push(Operation {
            rank,
            request,
            memory,
            expected: None,
            status: None,
        });
        self.operations.len() - 1
    }

    /// Starts a receive for `wanted`, which must get the message with this tag and length.
    pub fn receive(
        &mut self,
        rank: usize,
        wanted: i32,
        expected: (i32, usize),
        room: usize,
    ) -> usize {
        let mut memory = vec![0; room];
        let buffer = Buffer::contiguous(memory.as_mut_ptr(), room);
        // SAFETY: the operation keeps the memory.
        let request = unsafe {
            self.ranks[rank].receive(
                Pattern::new(0, 1 - rank as i32, wanted),
                &Default::default(),
                &buffer,
                Owner::Waiting,
            )
        };
        self.operations.push(Operation {
            rank,
            request,
            memory,
            expected: Some(expected),
            status: None,
        });
        self.operations.len() - 1
    }

    pub fn cancel(&mut self, operation: usize) {
        let Operation { rank, request, .. } = self.operations[operation];
        self.ranks[rank].cancel(request);
    }

    /// Lets time pass and both ranks make progress, and checks the operations that end.
    pub fn step(&mut self) {
        self.steps += 1;
        assert!(self.steps < 200_000, "the transfers hang");
        self.network.lock().now += STEP;
        *self.clock.0.lock().unwrap() += STEP;
        for pml in &mut self.ranks {
            let mut sink = sink_of(pml);
            for module in pml.base.bml.modules().to_vec() {
                poll_module(pml, module, &mut sink, 0);
            }
            pml.work();
            pml.tick(self.clock.now());
            let notices = pml.base.bml.notices().take().into_iter();
            self.notices.extend(notices.map(|(_, text)| text));
        }
        for operation in self
            .operations
            .iter_mut()
            .filter(|operation| operation.status.is_none())
        {
            operation.status = match operation.request {
                0 => Some(Status::EMPTY),
                request => {
                    let requests = &mut self.ranks[operation.rank].base.requests;
                    requests
                        .has_ended(request)
                        .then(|| requests.collect(request))
                }
            };
            let Some(status) = operation.status else {
                continue;
            };
            let failed = matches!(status.fault, Some(crate::Fault::Peer(_)));
            if let Some((tag, len)) = operation.expected.filter(|_| !failed) {
                let fitting = len.min(operation.memory.len());
                assert_eq!(
                    (status.tag, status.bytes, status.fault.is_some()),
                    (tag, fitting, fitting < len)
                );
                assert!(
                    operation.memory[..fitting] == content(tag, len)[..fitting],
                    "wrong data in {tag}"
                );
            }
            operation.memory.fill(SPENT);
        }
    }

    pub fn is_done(&self) -> bool {
        self.operations
            .iter()
            .all(|operation| operation.status.is_some())
    }

    pub fn has_failed(&self) -> bool {
        let faults = self
            .operations
            .iter()
            .filter_map(|operation| operation.status?.fault);
        faults
            .into_iter()
            .any(|fault| matches!(fault, crate::Fault::Peer(_)))
    }

    pub fn run(&mut self) {
        while !self.is_done() {
            self.step();
        }
    }

    /// Ends as a job does, and checks that nothing is left over or written late.
    pub fn finish(&mut self) {
        self.run();
        while !(self.ranks[0].base.bml.drain() & self.ranks[1].base.bml.drain()) {
            self.step();
        }
        (0..400).for_each(|_| self.step());
        assert!(
            !self.has_failed(),
            "{} / {}",
            self.ranks[0].failure(1),
            self.ranks[1].failure(0)
        );
        assert!(
            self.operations
                .iter()
                .all(|operation| operation.memory.iter().all(|&byte| byte == SPENT))
        );
        assert!(self.network.lock().pins.is_empty());
        for rank in 0..2 {
            assert_eq!(
                (
                    self.ranks[rank].pending().len(),
                    self.unexpected_bytes(rank)
                ),
                (0, 0)
            );
        }
    }

    pub fn unexpected_bytes(&mut self, rank: usize) -> usize {
        self.ranks[rank]
            .ob1()
            .unwrap()
            .0
            .receiver
            .unexpected_bytes()
    }

    /// Sends `count` messages each way, of every protocol, with receives early and late. Calls
    /// `meddle` before each step.
    pub fn exchange(&mut self, seed: u64, count: usize, mut meddle: impl FnMut(&mut Self)) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut length = || [0, 8, 252, 256, 257, 1024, 1025, 5000, 40_000][random.usize(0..9)];
        let lengths: [Vec<usize>; 2] = [0; 2].map(|_| (0..count).map(|_| length()).collect());
        let (mut sent, mut posted) = ([0; 2], [0; 2]);
        while sent != [count; 2] || posted != [count; 2] || !self.is_done() {
            let rank = random.usize(0..2);
            if random.bool() && sent[rank] < count {
                self.send(
                    rank,
                    sent[rank] as i32,
                    lengths[rank][sent[rank]],
                    random.u8(0..5) == 0,
                );
                sent[rank] += 1;
            } else if posted[rank] < count {
                let (tag, len) = (posted[rank] as i32, lengths[1 - rank][posted[rank]]);
                let room = if random.u8(0..8) == 0 {
                    random.usize(0..=len)
                } else {
                    len + 3
                };
                self.receive(rank, if random.bool() { tag } else { -1 }, (tag, len), room);
                posted[rank] += 1;
            }
            meddle(self);
            self.step();
        }
        self.finish();
    }
}
