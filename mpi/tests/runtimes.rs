//! A whole job in one process: each rank is a `Runtime` of its own, on a coroutine, with a
//! simulated launcher, clock and network.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::ptr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use corosensei::{Coroutine, CoroutineResult, Yielder};
use mca_params::Registry;
use nix::poll::PollFd;
use trunkline::{Communicator, Operator, scope};
use trunkline_bootstrap::{self as bootstrap, Bootstrap, Identity, Place, Server};
use trunkline_datatype::Buffer;
use trunkline_framework::{Clock, Environment, Host, Mode, PmlComm, Runtime, Subcontext};
use trunkline_plugin_sdk::{self as sdk, Btl, Component, Endpoint, Figures, Header, PeerId};

const RANKS_PER_HOST: u32 = 10;
const MOST_ROUNDS: u32 = 20_000;

/// What the ranks share. They all run on one thread.
#[derive(Default)]
struct World {
    /// Each round, in which every rank runs until it waits, takes a millisecond.
    rounds: u32,
    values: HashMap<String, String>,
    modex_fetches: usize,
    /// How often ranks have entered a fence.
    arrivals: u32,
    inboxes: HashMap<PeerId, VecDeque<(PeerId, Header, Vec<u8>)>>,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
}

/// One rank's surroundings, and its launcher.
#[derive(Clone)]
struct Rank {
    rank: u32,
    size: u32,
    fences: u32,
    runtime: Weak<Runtime>,
}

impl Rank {
    /// Lets every other rank run, as whatever blocks does.
    fn block(&self) {
        let runtime = self.runtime.upgrade().unwrap();
        assert!(!runtime.is_locked(), "a call blocks under the lock");
        let yielder = YIELDER.get();
        // SAFETY: it is the running coroutine's, which lives as long as that.
        unsafe { &*yielder }.suspend(());
        YIELDER.set(yielder);
    }
}

impl Clock for Rank {
    fn now(&self) -> Duration {
        Duration::from_millis(WORLD.with_borrow(|world| world.rounds).into())
    }
}

impl Environment for Rank {
    fn connect(&self) -> bootstrap::Result<Bootstrap> {
        let place = Place {
            rank: self.rank,
            size: self.size,
            local_size: RANKS_PER_HOST.min(self.size),
            identity: Some(Identity {
                job_id: 7,
                secret: [0; 32],
            }),
            ..Place::ALONE
        };
        Bootstrap::new(Some(Box::new(self.clone())), place)
    }

    fn host(&self) -> Host {
        let id = (self.rank / RANKS_PER_HOST).into();
        // Without processor time, waits neither spin nor yield.
        Host {
            id,
            name: format!("host{id}"),
            processors: Some(1),
            quota: Some(0.0),
            ..Host::default()
        }
    }

    fn transports(&self) -> Vec<sdk::abi::Entry> {
        vec![sdk::export::linked_entry::<Network>]
    }

    fn parameters(&self, _: &[(String, String)]) -> Result<Registry, mca_params::Error> {
        Ok(Registry::isolated([("btl", "sim")]))
    }

    fn yield_now(&self) {
        self.block();
    }

    fn sleep<'a>(&'a self, _: &mut Vec<PollFd<'a>>, _: Option<Duration>) {
        self.block();
    }
}

impl Server for Rank {
    fn piece_size(&self) -> usize {
        1 << 10
    }

    fn put(&mut self, key: &str, value: &str) -> bootstrap::Result<()> {
        WORLD.with_borrow_mut(|world| world.values.insert(key.to_owned(), value.to_owned()));
        Ok(())
    }

    fn get(&mut self, _: u32, key: &str) -> bootstrap::Result<String> {
        self.block();
        WORLD.with_borrow_mut(|world| {
            world.modex_fetches += 1;
            Ok(world.values[key].clone())
        })
    }

    fn exchange(&mut self) -> bootstrap::Result<()> {
        self.begin_fence()?;
        while self.fence_pending() {
            self.block();
        }
        Ok(())
    }

    fn begin_fence(&mut self) -> bootstrap::Result<()> {
        self.fences += 1;
        WORLD.with_borrow_mut(|world| world.arrivals += 1);
        Ok(())
    }

    fn fence_pending(&self) -> bool {
        WORLD.with_borrow(|world| world.arrivals < self.fences * self.size)
    }

    fn poll(&mut self) -> bootstrap::Result<()> {
        Ok(())
    }

    fn fd(&self) -> i32 {
        -1
    }

    fn abort(&self, code: i32) {
        panic!("rank {} has aborted with {code}", self.rank)
    }

    fn finalize(&mut self) -> bootstrap::Result<()> {
        Ok(())
    }

    fn process_mapping(&mut self) -> Option<bootstrap::ProcessMapping> {
        None
    }

    fn allows_rejoin(&self) -> bool {
        false
    }

    fn rejoin(&mut self) -> bootstrap::Result<()> {
        unreachable!()
    }
}

/// The transport, as a component and as the module of the process with this id.
struct Network(PeerId);

impl Component for Network {
    const NAME: &'static str = "sim";

    fn open(_: sdk::Host) -> sdk::Result<Self> {
        Ok(Self(0))
    }

    fn query(&mut self, process: &sdk::Process, offers: &mut sdk::Offers<'_>) -> sdk::Result<()> {
        offers.add(Self(process.id));
        Ok(())
    }
}

impl Btl for Network {
    fn info(&self) -> sdk::ModuleInfo {
        let figures = Figures {
            eager_limit: 8 << 10,
            max_inline: 4 << 10,
            ..Figures::default()
        };
        sdk::ModuleInfo {
            figures,
            ..Default::default()
        }
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, peer: &sdk::Peer<'_>) -> sdk::Result<sdk::Link> {
        Ok(sdk::Link::new(peer.process.id))
    }

    fn send_inline(
        &mut self,
        to: Endpoint,
        header: Header,
        payload: &[u8],
        _: sdk::SendFlags,
    ) -> sdk::Result<sdk::Sent> {
        let frame = (self.0, header, payload.to_vec());
        WORLD.with_borrow_mut(|world| world.inboxes.entry(to).or_default().push_back(frame));
        Ok(sdk::Sent::Done)
    }

    fn progress(&mut self, sink: &mut sdk::Sink<'_>, _: bool) -> sdk::Result<u32> {
        let frames = WORLD
            .with_borrow_mut(|world| world.inboxes.remove(&self.0))
            .unwrap_or_default();
        for (from, header, payload) in &frames {
            sink.deliver(*from, *header, payload);
        }
        Ok(frames.len() as u32)
    }
}

/// Empties the world, once other tests are done: runtimes take turns as the process's current one.
fn new_world() -> impl Sized {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    WORLD.take();
    ONE_AT_A_TIME.lock()
}

fn new_runtime(rank: u32, size: u32) -> Arc<Runtime> {
    Arc::new_cyclic(|runtime| {
        Runtime::new(Arc::new(Rank {
            rank,
            size,
            fences: 0,
            runtime: runtime.clone(),
        }))
    })
}

/// Runs `body` on every rank of a job, and returns how many modex entries they have fetched.
fn simulate(size: u32, body: fn(&Communicator) -> trunkline::Result<()>) -> usize {
    let _turn = new_world();
    let start = |rank| {
        let runtime = new_runtime(rank, size);
        let program = Coroutine::new(move |yielder, ()| {
            YIELDER.set(yielder);
            trunkline::run(body).unwrap();
        });
        (runtime, program)
    };
    let mut ranks: Vec<_> = (0..size).map(start).collect();
    let runtimes: Vec<_> = ranks.iter().map(|(it, _)| Arc::downgrade(it)).collect();
    while !ranks.is_empty() {
        WORLD.with_borrow_mut(|world| {
            world.rounds += 1;
            assert!(world.rounds < MOST_ROUNDS, "the job hangs");
        });
        ranks.retain_mut(|(runtime, program)| {
            // SAFETY: no other thread uses Trunkline, and each program stays with its runtime.
            unsafe { runtime.enter(|| program.resume(())) == CoroutineResult::Yield(()) }
        });
    }
    assert!(runtimes.iter().all(|runtime| runtime.upgrade().is_none()));
    assert!(
        !trunkline::raw::is_initialized(),
        "the process's own runtime has changed"
    );
    WORLD.with_borrow(|world| world.modex_fetches)
}

#[test]
fn a_thousand_runtimes_run_a_job_in_one_process() {
    simulate(1000, |world| {
        let (rank, size) = (world.rank(), world.size());
        assert_eq!(size, 1000);
        assert_eq!(world.all_reduce_value(rank, &Operator::SUM)?, 499_500);

        let half = world.split(Some(rank as u32 % 2), -(rank as i32))?.unwrap();
        assert_eq!((half.size(), half.rank()), (500, 499 - rank / 2));
        let mut root = [rank];
        scope(|scope| half.start_broadcast(scope, &mut root, 0).map(drop))?;
        assert_eq!(root, [998 + rank % 2]);
        world.barrier()
    });
}

#[test]
fn a_rank_fetches_the_modex_entries_only_of_its_partners() {
    let fetches = simulate(100, |world| {
        let (rank, size) = (world.rank(), world.size());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        // Large enough for a CTS, which needs the entry of a peer that has only sent so far.
        let (outgoing, mut incoming) = (vec![rank; 5000], vec![0; 5000]);
        scope(|scope| {
            world.start_receive(scope, &mut incoming, previous, 0)?;
            world.start_send(scope, &outgoing, next, 0).map(drop)
        })?;
        assert_eq!(incoming, [previous; 5000]);
        Ok(())
    });
    // Both neighbours, and rank 0, with which all compare their PML.
    assert_eq!(fetches, 2 * 100 + 97);
}

#[test]
fn a_runtime_that_is_dropped_while_it_runs_ends_its_tasks() {
    let (_turn, witness) = (new_world(), Arc::new(()));
    let (runtime, held) = (new_runtime(0, 1), witness.clone());
    // SAFETY: no other thread uses Trunkline, the task stays in its runtime, and it sends no byte.
    unsafe {
        runtime.enter(|| {
            trunkline_framework::init(Default::default()).unwrap();
            let (world, nothing) = (PmlComm::world(), Buffer::empty());
            let unmatched = world.isend(Subcontext::User, 0, 0, &nothing, Mode::Synchronous);
            trunkline_framework::spawn(async move { drop((unmatched.await, held)) });
        });
    }
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(runtime);
    assert_eq!(Arc::strong_count(&witness), 1);
}
