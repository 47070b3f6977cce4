//! The process's one engine: the protocol, and the modules that it polls.

use super::pace::Pace;
use super::sleep::Bedside;
use super::vigil::Vigil;
use super::wait::Contention;
use super::{Patience, tasks};
use crate::Guarded;
use crate::loader::Module;
use crate::pml::{Ob1, SINK};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{PROGRESS_THOROUGH, SinkTable};

/// What a round of polls costs, in units of an idle poll, before every module gets a turn.
const FUEL: i32 = 1024;
/// Rounds that moved data take longer than idle ones.
const BUSY_COST: i32 = 8;
/// How often modules make their costly checks and timers run.
const THOROUGH_INTERVAL: Duration = Duration::from_micros(200);
/// A module without an event for this long is no longer polled in every round.
const COOLING: Duration = Duration::from_millis(2);

static ENGINE: Guarded<Engine> = Guarded::new(Engine::idle());
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// How often the runtime has ended. What was made at a lower count can no longer communicate.
#[inline(always)]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub(crate) struct Engine {
    pub pml: Ob1,
    sink: SinkTable,
    /// The modules that had events lately.
    hot: Vec<&'static Module>,
    fuel: i32,
    thorough_at: Duration,
    cooled_at: Duration,
    pub(super) timer_at: Option<Duration>,
    pub(super) patience: Patience,
    pub(super) contention: Contention,
    pub(super) pace: Pace,
    pub(super) bedside: Bedside,
    pub(super) vigil: Vigil,
}

// SAFETY: the pointers in it lead to modules, which may change threads, and to buffers that their
// owners have lent for as long as they are used.
unsafe impl Send for Engine {}

/// Runs `body` on the engine, then wakes the thread that sleeps on its behalf if need be.
#[inline(always)]
pub(crate) fn with_engine<R>(body: impl FnOnce(&mut Engine) -> R) -> R {
    ENGINE.with(
        #[inline(always)]
        |engine| {
            let result = body(engine);
            if engine.bedside.is_sleeping() {
                engine.take_activity();
            }
            result
        },
    )
}

impl Engine {
    const fn idle() -> Self {
        Self {
            pml: Ob1::idle(),
            sink: SINK,
            hot: Vec::new(),
            fuel: 0,
            thorough_at: Duration::ZERO,
            cooled_at: Duration::ZERO,
            timer_at: None,
            patience: Patience::NONE,
            contention: Contention::NONE,
            pace: Pace::NEW,
            bedside: Bedside::new(),
            vigil: Vigil::new(false),
        }
    }

    /// `overseen` says whether the launcher may ask for snapshots.
    pub fn new(pml: Ob1, patience: Patience, overseen: bool) -> Self {
        Self {
            vigil: Vigil::new(overseen),
            sink: pml.sink(),
            pml,
            patience,
            ..Self::idle()
        }
    }

    /// Counts a call that may end without a wait. Returns whether it must [`catch_up`](super::catch_up).
    #[inline(always)]
    pub fn count_call(&mut self) -> bool {
        self.pace.count_call()
    }

    /// One round over the busy modules, and now and then over all. `cost` is how long the caller
    /// has been away, in idle polls. Returns whether anything happened.
    #[inline(always)]
    pub fn poll(&mut self, cost: i32) -> bool {
        let mut busy = false;
        for &module in &self.hot {
            busy |= self.pml.poll_module(module, &mut self.sink, 0);
        }
        self.pml.work();
        self.pace.has_worked |= busy;
        self.fuel -= if busy { BUSY_COST } else { cost };
        if self.fuel < 0 && (!busy || self.fuel < -FUEL) {
            busy |= self.poll_all(false);
        }
        busy
    }

    /// One round over every module. It is thorough if that is `forced` or due.
    #[inline(never)]
    pub fn poll_all(&mut self, forced: bool) -> bool {
        self.fuel = FUEL;
        let now = self.pml.now();
        self.pace.polled_at = now;
        let thorough = forced || now >= self.thorough_at;
        let mut busy = false;
        for index in 0..self.pml.transports().modules.len() {
            let module = self.pml.transports().modules[index];
            let is_hot = self.hot.iter().any(|hot| hot.index == module.index);
            if thorough || !is_hot {
                let flags = if thorough { PROGRESS_THOROUGH } else { 0 };
                busy |= self.pml.poll_module(module, &mut self.sink, flags);
            }
            if module.active.get() && !is_hot {
                self.hot.push(module);
            }
        }
        self.pml.work();
        if thorough {
            self.thorough_at = now + THOROUGH_INTERVAL;
            self.timer_at = self.pml.tick(now);
            if self.pml.is_stalled_by_budget() {
                (self.pml).relieve_stall(self.vigil.activity(), self.vigil.is_overseen());
            }
            self.cool(now);
            if now >= self.vigil.attend_at {
                self.attend(now);
            }
        }
        if self.pml.take_new_failure() {
            tasks::wake_all();
        }
        busy
    }

    /// Stops polling idle modules in every round, unless all are idle.
    fn cool(&mut self, now: Duration) {
        if now >= self.cooled_at + COOLING {
            self.cooled_at = now;
            if self.hot.iter().any(|module| module.active.get()) {
                self.hot.retain(|module| module.active.replace(false));
            }
        }
    }

    /// Makes the next idle round a thorough one over every module.
    pub fn hurry(&mut self) {
        (self.fuel, self.thorough_at) = (-1, Duration::ZERO);
    }

    pub fn close(&mut self) {
        self.hot.clear();
        self.pml.close();
        GENERATION.fetch_add(1, Relaxed);
    }
}
