//! All that the ranks of the running job share, and what each of their actions takes.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::ptr;

use corosensei::Yielder;
use trunkline_bootstrap::ProcessMapping;
use trunkline_coll::Access;

use crate::caches::{Caches, Core};
use crate::heap::uncounted;
use crate::job::{Job, Seat};
use crate::machine::{COMBINE_PER_COPY, LINE};
use crate::memory::Regions;
use crate::network::{Adapter, Content, Message};
use crate::schedule::{Chain, Clock, Queue};

enum Event {
    Resume(usize),
    /// A rank that has waited for nothing goes on.
    Continue(usize),
    /// A message reaches its sender's adapter.
    Send(Box<Message>),
    /// It reaches its receiver's adapter.
    Receive(Box<Message>),
    Deliver(Box<Message>),
    /// The first rank hears that the second has died.
    Verdict(usize, usize),
}

#[derive(Default)]
pub(crate) struct Rank {
    pub clock: Clock,
    pub inbox: VecDeque<Box<Message>>,
    /// The rounds of progress since it last did anything.
    pub idle_polls: u32,
    /// Whether its next sleep is to end at once.
    pub is_roused: bool,
    /// The dead ranks of which it is yet to take notice.
    pub verdicts: Vec<usize>,
    /// How many more steps it takes, if it is to die.
    pub steps_left: Option<u32>,
    pub is_dead: bool,
    is_blocked: bool,
    /// When the last copy from its memory by another process ends.
    copied_until: f64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub messages: u64,
    pub bytes: u64,
    pub lines: u64,
    /// How often nothing was left to happen, so that the ranks went on only because time passed.
    pub standstills: u64,
}

/// A barrier outside MPI.
#[derive(Default)]
pub(crate) struct Meeting {
    /// How many ranks wait at it.
    arrivals: usize,
    /// How many have ended.
    count: usize,
    /// What was so when the last rank came to the latest meeting.
    pub last: (Clock, Counts),
    latest: Clock,
}

pub(crate) struct World {
    pub job: Job,
    pub seats: Vec<Seat>,
    pub local_sizes: Vec<usize>,
    pub mapping: Option<ProcessMapping>,
    pub ranks: Vec<Rank>,
    /// The rank that is running.
    pub current: usize,
    pub regions: Regions,
    /// The launcher's store, and how often it has been read.
    pub values: (HashMap<String, String>, usize),
    pub meeting: Meeting,
    living: usize,
    counts: Counts,
    caches: Caches,
    farthest: f64,
    adapters: Vec<Adapter>,
    events: Queue<Event>,
    random: fastrand::Rng,
}

thread_local! {
    /// All ranks of a job run on one thread.
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
}

pub(crate) fn replace_world(world: Option<World>) {
    WORLD.set(world);
}

/// `body` must not call MPI. What it allocates is the simulator's.
pub(crate) fn with_world<R>(body: impl FnOnce(&mut World) -> R) -> R {
    uncounted(|| lend_world(body))
}

/// The same, but what `body` allocates is the rank's.
pub(crate) fn lend_world<R>(body: impl FnOnce(&mut World) -> R) -> R {
    WORLD.with_borrow_mut(|world| body(world.as_mut().expect("a job is running")))
}

/// Makes [`block`] suspend the coroutine that has this `yielder`, which must be the running one.
pub(crate) fn begin_rank(yielder: &Yielder<(), ()>) {
    YIELDER.set(yielder);
}

/// Lets others run until something happens to this rank.
pub(crate) fn block() {
    with_world(|world| world.rank().is_blocked = true);
    suspend();
}

/// Lets all happen that is due before this rank's time, which must not see what the rank does next.
pub(crate) fn catch_up() {
    let is_ahead = with_world(|world| {
        let now = world.rank().clock.now;
        let is_ahead = world.events.has_before(now);
        if is_ahead {
            world.events.push(now, Event::Continue(world.current));
        }
        is_ahead
    });
    if is_ahead {
        suspend();
    }
}

/// Counts a step of this rank, and never returns if it dies instead.
pub(crate) fn step() {
    let is_fatal = with_world(|world| {
        let left = &mut world.rank().steps_left;
        let is_fatal = *left == Some(0);
        *left = left.and_then(|left| left.checked_sub(1));
        is_fatal
    });
    if is_fatal {
        with_world(World::die);
        suspend();
    }
}

fn suspend() {
    let yielder = YIELDER.get();
    // SAFETY: it is the running coroutine's, which lives as long as that.
    unsafe { yielder.as_ref() }
        .expect("only a job's ranks can wait")
        .suspend(());
    YIELDER.set(yielder);
}

impl World {
    pub fn new(job: &Job) -> Self {
        let (seats, mut local_sizes) = (job.seats(), vec![0; job.hosts]);
        seats.iter().for_each(|seat| local_sizes[seat.host] += 1);
        let last_core = seats.iter().map(|seat| seat.core).max().unwrap_or(0);
        let mut events = Queue::new();
        (0..job.ranks).for_each(|rank| events.push(0.0, Event::Resume(rank)));
        Self {
            job: job.clone(),
            mapping: ProcessMapping::parse(&job.process_mapping(&seats))
                .filter(|_| job.tells_mapping),
            seats,
            local_sizes,
            ranks: (0..job.ranks).map(|_| Rank::default()).collect(),
            current: 0,
            regions: Regions::new(),
            values: Default::default(),
            meeting: Meeting::default(),
            living: job.ranks,
            counts: Counts::default(),
            caches: Caches::default(),
            farthest: job.machine.handoff_between(0, last_core),
            adapters: vec![Adapter::default(); job.hosts],
            events,
            random: fastrand::Rng::with_seed(job.seed),
        }
    }

    pub fn rank(&mut self) -> &mut Rank {
        &mut self.ranks[self.current]
    }

    pub fn is_local(&self, peer: usize) -> bool {
        self.seats[peer].host == self.seats[self.current].host
    }

    fn wake(&mut self, rank: usize, time: f64) {
        if std::mem::take(&mut self.ranks[rank].is_blocked) {
            let time = time.max(self.ranks[rank].clock.now) + self.job.jitter * self.random.f64();
            self.events.push(time, Event::Resume(rank));
        }
    }

    fn wake_all(&mut self, time: f64) {
        (0..self.ranks.len()).for_each(|rank| self.wake(rank, time));
    }

    /// Lets time pass, since nothing is left to happen.
    pub fn stand_still(&mut self, time: f64) {
        self.counts.standstills += 1;
        let latest = self
            .ranks
            .iter()
            .map(|rank| rank.clock.now)
            .fold(0.0, f64::max);
        self.wake_all(latest + time);
    }

    /// Moves messages on until a rank can run, and makes that the current one.
    pub fn next_rank(&mut self) -> Option<usize> {
        loop {
            let ((time, event), machine) = (self.events.pop()?, &self.job.machine);
            match event {
                Event::Resume(rank) => {
                    self.current = rank;
                    self.ranks[rank].clock.stall_until(time);
                    self.ranks[rank].idle_polls = 0;
                    return Some(rank);
                }
                Event::Continue(rank) => {
                    self.current = rank;
                    return Some(rank);
                }
                Event::Send(message) => {
                    let adapter = &mut self.adapters[self.seats[message.from].host];
                    (self.events).push(
                        adapter.send(machine, time, message.len),
                        Event::Receive(message),
                    );
                }
                Event::Receive(message) => {
                    let adapter = &mut self.adapters[self.seats[message.to].host];
                    (self.events).push(
                        adapter.receive(machine, time, message.len),
                        Event::Deliver(message),
                    );
                }
                Event::Verdict(rank, dead) => {
                    self.ranks[rank].verdicts.push(dead);
                    self.wake(rank, time);
                }
                Event::Deliver(message) => {
                    let rank = message.to;
                    self.ranks[rank].inbox.push_back(message);
                    self.wake(rank, time);
                }
            }
        }
    }

    /// Takes `time` of the current rank. Returns when that ends.
    fn spend(&mut self, time: f64) -> f64 {
        let rank = self.rank();
        rank.idle_polls = 0;
        rank.clock.stall_until(rank.clock.now + time);
        rank.clock.now
    }

    /// What a message takes of each of its two ranks.
    fn overhead(&self, peer: usize, len: usize) -> f64 {
        let machine = &self.job.machine;
        match self.is_local(peer) {
            true => machine.local_overhead + len as f64 * machine.copy_per_byte,
            false => machine.overhead,
        }
    }

    fn message(&mut self, from: usize, to: usize, len: usize, content: Content) -> Box<Message> {
        let Chain(remote, local) = self.rank().clock.chain;
        let chain = if self.is_local(from) && self.is_local(to) {
            self.counts.lines += 2 * (1 + len / LINE) as u64;
            Chain(remote, local + 1)
        } else {
            (self.counts.messages, self.counts.bytes) =
                (self.counts.messages + 1, self.counts.bytes + len as u64);
            Chain(remote + 1, local)
        };
        Box::new(Message {
            from,
            to,
            len,
            chain,
            content,
        })
    }

    pub fn send(&mut self, to: usize, len: usize, content: Content) {
        let time = self.spend(self.overhead(to, len));
        let message = self.message(self.current, to, len, content);
        if !self.is_local(to) {
            return self.events.push(time, Event::Send(message));
        }
        let [one, other] = [self.current, to].map(|rank| self.seats[rank].core);
        let arrival = time + self.job.machine.handoff_between(one, other);
        self.events.push(arrival, Event::Deliver(message));
    }

    /// Starts an RDMA transfer with `peer`. Within a host the current rank does the copy itself, and
    /// those with one peer take turns.
    pub fn transfer(&mut self, peer: usize, len: usize, content: Content) {
        let machine = self.job.machine;
        let message = self.message(peer, self.current, len, content);
        if self.is_local(peer) {
            let start = self
                .spend(machine.system_call)
                .max(self.ranks[peer].copied_until);
            let time = start + len as f64 * machine.copy_per_byte;
            self.ranks[peer].copied_until = time;
            self.rank().clock.stall_until(time);
            return self.events.push(time, Event::Deliver(message));
        }
        let time = self.spend(machine.overhead);
        self.events
            .push(time + machine.latency, Event::Send(message));
    }

    /// The current rank takes in its next message.
    pub fn receive(&mut self) -> Option<Box<Message>> {
        let message = self.rank().inbox.pop_front()?;
        let len = if let Content::Frame(..) = message.content {
            message.len
        } else {
            0
        };
        self.spend(self.overhead(message.from, len));
        let clock = &mut self.rank().clock;
        clock.chain = clock.chain.max(message.chain);
        Some(message)
    }

    /// The current rank comes to a barrier outside MPI. Returns how many meetings must have ended before
    /// it may go on. From here on it does not die.
    pub fn meet(&mut self) -> usize {
        let (clock, meeting) = (self.rank().clock, &mut self.meeting);
        meeting.latest.stall_until(clock.now);
        meeting.latest.chain = meeting.latest.chain.max(clock.chain);
        meeting.arrivals += 1;
        self.ranks[self.current].steps_left = None;
        let awaited = meeting.count + 1;
        self.end_meeting_if_full();
        awaited
    }

    fn end_meeting_if_full(&mut self) {
        let meeting = &mut self.meeting;
        if meeting.arrivals == self.living {
            let lines = self.counts.lines + self.caches.transfers;
            meeting.last = (
                meeting.latest,
                Counts {
                    lines,
                    ..self.counts
                },
            );
            (meeting.arrivals, meeting.count) = (0, meeting.count + 1);
            let time = meeting.latest.now;
            self.wake_all(time);
        }
    }

    pub fn meetings(&self) -> usize {
        self.meeting.count
    }

    /// The current rank dies. What it has sent is still on its way, and may come after the news.
    fn die(&mut self) {
        let (dead, now) = (self.current, self.rank().clock.now);
        (self.rank().is_dead, self.living) = (true, self.living - 1);
        for rank in 0..self.ranks.len() {
            let time = now + self.job.verdict_delay * self.random.f64();
            self.events.push(time, Event::Verdict(rank, dead));
        }
        self.end_meeting_if_full();
    }

    fn access(&mut self, access: Access) {
        let (rank, machine) = (&mut self.ranks[self.current], &self.job.machine);
        let mut core = Core {
            machine,
            number: self.seats[self.current].core,
            rank: self.current,
            clock: &mut rank.clock,
            farthest: self.farthest,
        };
        let (sources, target, len, passes) = match access {
            Access::Look(word, false) => return self.caches.watch(&core, word),
            Access::Look(word, true) => {
                let before = self.caches.transfers;
                self.caches.read(&mut core, word, size_of::<u64>());
                // A further look at a line that the core holds is no event.
                if self.caches.transfers > before {
                    rank.idle_polls = 0;
                }
                return;
            }
            Access::Store(word) => ([0; 2], word, size_of::<u64>(), 0.0),
            Access::Copy(from, to, len) => ([from, 0], to, len, 1.0),
            Access::Combine(operands, out, len) => (operands, out, len, COMBINE_PER_COPY),
        };
        rank.idle_polls = 0;
        if len == 0 {
            return;
        }
        for source in sources.into_iter().filter(|&it| self.regions.contains(it)) {
            self.caches.read(&mut core, source, len);
        }
        // The time of a handoff includes its store and its look.
        if passes > 0.0 {
            core.clock.now += (len as f64 * passes * machine.copy_per_byte).max(machine.operation);
        }
        if self.regions.contains(target) {
            let (watchers, time) = (self.caches.write(&mut core, target, len), core.clock.now);
            if !self.job.sleeps {
                watchers.into_iter().for_each(|rank| self.wake(rank, time));
            }
        }
    }
}

/// What the collectives tell of their memory.
pub(crate) fn observe(access: Access) {
    if let Access::Store(_) = access {
        step();
        catch_up();
    }
    with_world(|world| world.access(access));
}
