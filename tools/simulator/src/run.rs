//! Runs a job: it resumes each rank when something has happened to it, in the order of their clocks.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use corosensei::{Coroutine, CoroutineResult};
use trunkline::Communicator;

use crate::environment::runtime_of;
use crate::heap::{self, Heap};
use crate::job::Job;
use crate::memory::Stacks;
use crate::world::{World, begin_rank, observe, replace_world, step, with_world};

/// The time that passes when nothing is left to happen, and how often it may before the job hangs.
const STANDSTILL: f64 = 1e6;
const MOST_STANDSTILLS: u32 = 200;

/// Runs `body` while no other thread runs a job: runtimes take turns as the process's current one.
pub fn exclusively<R>(body: impl FnOnce() -> R) -> R {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    body()
}

impl Job {
    /// Runs `body` on every rank, and returns what each returns that lives to its end.
    ///
    /// # Panics
    /// If a rank does, or if the job hangs.
    pub fn run<R: 'static>(&self, body: impl Fn(&Communicator) -> R + 'static) -> Vec<R> {
        let results = Rc::new(RefCell::new(Vec::from_iter((0..self.ranks).map(|_| None))));
        let (kept, deaths) = (results.clone(), self.deaths.clone());
        let program = move |world: &Communicator| {
            let death = deaths.iter().find(|it| it.rank == world.rank());
            with_world(|it| it.rank().steps_left = death.map(|death| death.steps));
            step();
            let result = body(world);
            step();
            kept.borrow_mut()[world.rank()] = Some(result);
            Ok(())
        };
        exclusively(|| self.run_all(Rc::new(program)));
        results.take().into_iter().flatten().collect()
    }

    fn run_all(&self, program: Rc<Program>) {
        trunkline_coll::OBSERVER.get_or_init(|| observe);
        replace_world(Some(World::new(self)));
        let stacks = Rc::new(Stacks::new(self.ranks));
        let start = |rank| {
            let program = program.clone();
            let coroutine = Coroutine::with_stack(stacks.of(rank), move |yielder, ()| {
                begin_rank(yielder);
                trunkline::run(&*program).expect("a rank has failed");
            });
            heap::switch_to(Heap::default());
            Some((runtime_of(rank), heap::current(), coroutine))
        };
        // After a panic, the other ranks cannot be unwound outside their runtimes.
        let mut ranks = ManuallyDrop::new(Vec::from_iter((0..self.ranks).map(start)));
        let (mut running, mut standstills) = (self.ranks, 0);
        while running > 0 {
            let Some(rank) = with_world(World::next_rank) else {
                standstills += 1;
                assert!(standstills < MOST_STANDSTILLS, "the job hangs: {self:?}");
                with_world(|world| world.stand_still(STANDSTILL));
                continue;
            };
            let (runtime, heap, coroutine) = ranks[rank].as_mut().expect("it has not ended");
            heap::switch_to(*heap);
            // SAFETY: no other thread uses Trunkline, and each program stays with its runtime.
            let outcome = unsafe { runtime.enter(|| coroutine.resume(())) };
            *heap = heap::current();
            if outcome == CoroutineResult::Return(()) {
                assert_eq!(Arc::strong_count(runtime), 1, "a runtime outlives its rank");
                (ranks[rank], running) = (None, running - 1);
            } else if let Some((runtime, _, mut coroutine)) =
                ranks[rank].take_if(|_| with_world(|world| world.rank().is_dead))
            {
                // SAFETY: nothing uses the rank's stack again, and its heap stays, as `runtime` does.
                unsafe { coroutine.force_reset() };
                std::mem::forget(runtime);
                running -= 1;
            }
        }
        drop(ManuallyDrop::into_inner(ranks));
        replace_world(None);
    }
}

type Program = dyn Fn(&Communicator) -> trunkline::Result<()>;
