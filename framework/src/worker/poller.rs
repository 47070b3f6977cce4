//! Decides which modules a round of progress polls, and arms them all for a sleep.
//!
//! Every round polls the *hot* modules, which had events lately. The others get a turn every few
//! microseconds. Some of those rounds are *thorough*: modules make their costly checks, and the
//! worker runs its timers.

use crate::loader::Module;
use crate::pml::{Pml, poll_module, sink_of};
use std::os::fd::RawFd;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{PROGRESS_THOROUGH, SinkTable};

/// What rounds may cost, in units of an idle poll, before every module gets a turn.
const BUDGET: i32 = 1024;
/// Rounds that moved data take longer than idle ones.
const BUSY_COST: i32 = 8;
const THOROUGH_INTERVAL: Duration = Duration::from_micros(200);
/// A module without an event for this long is no longer hot.
const COOLING: Duration = Duration::from_millis(2);

/// What ends a sleep.
#[derive(Default)]
pub(crate) struct WakeSources {
    pub fds: Vec<RawFd>,
    pub timeout: Option<Duration>,
}

impl WakeSources {
    pub fn limit(&mut self, timeout: Option<Duration>) {
        self.timeout = self.timeout.into_iter().chain(timeout).min();
    }
}

pub(super) struct Poller {
    sink: SinkTable,
    hot: Vec<&'static Module>,
    armed: Vec<&'static Module>,
    budget: i32,
    thorough_at: Duration,
    cooled_at: Duration,
}

impl Poller {
    pub fn new(pml: &Pml) -> Self {
        Self {
            sink: sink_of(pml),
            hot: Vec::new(),
            armed: Vec::new(),
            budget: 0,
            thorough_at: Duration::ZERO,
            cooled_at: Duration::ZERO,
        }
    }

    /// Returns whether anything happened.
    #[inline(always)]
    pub fn poll_hot(&mut self, pml: &mut Pml) -> bool {
        let mut busy = false;
        for &module in &self.hot {
            busy |= poll_module(pml, module, &mut self.sink, 0);
        }
        busy
    }

    /// Pays for a round, which took `cost` unless it was `busy`. Returns whether it is the turn of
    /// the other modules.
    #[inline(always)]
    pub fn pay(&mut self, busy: bool, cost: i32) -> bool {
        self.budget -= if busy { BUSY_COST } else { cost };
        self.budget < 0 && (!busy || self.budget < -BUDGET)
    }

    pub fn is_thorough_due(&self, now: Duration) -> bool {
        now >= self.thorough_at
    }

    /// Polls the modules that are not hot, or all if `thorough`. Returns whether anything happened.
    #[inline]
    pub fn poll_rest(&mut self, pml: &mut Pml, thorough: bool) -> bool {
        self.budget = BUDGET;
        let mut busy = false;
        for index in 0..pml.base.bml.modules().len() {
            let module = pml.base.bml.modules()[index];
            let is_hot = self.hot.iter().any(|hot| hot.index == module.index);
            if thorough || !is_hot {
                let flags = if thorough { PROGRESS_THOROUGH } else { 0 };
                busy |= poll_module(pml, module, &mut self.sink, flags);
            }
            if module.active.get() && !is_hot {
                self.hot.push(module);
            }
        }
        busy
    }

    /// Ends a thorough round. Idle modules stop being hot, unless all are idle.
    pub fn end_thorough(&mut self, now: Duration) {
        self.thorough_at = now + THOROUGH_INTERVAL;
        if now >= self.cooled_at + COOLING {
            self.cooled_at = now;
            if self.hot.iter().any(|module| module.active.get()) {
                self.hot.retain(|module| module.active.replace(false));
            }
        }
    }

    /// Arms every module, unless one has work after all.
    pub fn arm(&mut self, modules: &[&'static Module]) -> Option<WakeSources> {
        let mut sources = WakeSources::default();
        for &module in modules {
            let Ok(Some(wait)) = module.arm() else {
                self.disarm();
                return None;
            };
            self.armed.push(module);
            sources.fds.extend((wait.fd >= 0).then_some(wait.fd));
            sources.limit(
                u64::try_from(wait.timeout_ms)
                    .ok()
                    .map(Duration::from_millis),
            );
        }
        Some(sources)
    }

    pub fn disarm(&mut self) {
        self.armed.drain(..).for_each(Module::disarm);
        self.hurry();
    }

    pub fn hurry(&mut self) {
        (self.budget, self.thorough_at) = (-1, Duration::ZERO);
    }
}
