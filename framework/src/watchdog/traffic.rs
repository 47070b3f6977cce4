//! Counting for `mpirun --report`. While that is off, each hook costs one predictable branch.

use crate::{Error, Peer, Rail, Route, is_threaded, launcher, with_parameters};
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use trunkline_bootstrap::traffic::{self, Record, TrafficCounters, clock};

const MAX_EVENTS: usize = 100;
/// A link that keeps failing in new words must not fill the journal.
const MAX_ROUTES: usize = 1024;
/// Reading the clock takes as long as a few polls, and would delay the message that ends the wait.
const POLLS_PER_LAP: u32 = 16;

static LEDGER: OnceLock<TrafficCounters> = OnceLock::new();

/// What has been written to the journal.
#[derive(Default)]
struct Journal {
    routes: HashMap<traffic::Route, u64>,
    events: usize,
}

fn journal() -> MutexGuard<'static, Journal> {
    static JOURNAL: LazyLock<Mutex<Journal>> = LazyLock::new(Mutex::default);
    JOURNAL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts to count, if the launcher wants that.
pub(crate) fn open(oversubscribed: bool) -> Result<(), Error> {
    if let Some(ledger) = launcher::with(|launcher| launcher.open_traffic_counters())? {
        if oversubscribed {
            ledger.write(&Record::Oversubscribed);
        }
        LEDGER.get_or_init(|| ledger);
    }
    Ok(())
}

/// Notes that the rank has finalised.
pub(crate) fn close() {
    if let Some(ledger) = LEDGER.get() {
        ledger.head().ended.store(clock(), Relaxed);
    }
}

/// Whether a report is being made.
#[inline(always)]
pub fn is_counting() -> bool {
    LEDGER.get().is_some()
}

impl Peer {
    /// Counts a message to it. Sends do so themselves; this is for stores to shared memory.
    #[inline(always)]
    pub fn count_sent(self, bytes: usize) {
        if let Some(ledger) = LEDGER.get() {
            count(ledger, self, bytes, false);
        }
    }

    /// Counts a direct read of its memory.
    #[inline(always)]
    pub fn count_fetched(self, bytes: usize) {
        if let Some(ledger) = LEDGER.get() {
            count(ledger, self, bytes, true);
        }
    }
}

#[cold]
#[inline(never)]
fn count(ledger: &TrafficCounters, peer: Peer, bytes: usize, fetched: bool) {
    let (cell, shared) = (ledger.cell(peer.0), is_threaded());
    (if fetched { &cell.fetched } else { &cell.sent }).add(bytes, shared);
    ledger.size_class(bytes).add(bytes, shared);
    if cell.route.load(Relaxed) == 0 {
        // A peer that only shares a region has had no need of its links yet. Ranking notes them.
        let _ranked = peer.route();
    }
}

/// Notes how a peer is reached now, unless it is not reached at all.
pub(crate) fn note_route(peer: u32, route: impl FnOnce() -> Route) {
    let Some(ledger) = LEDGER.get() else { return };
    let route = route();
    if route.chosen.is_empty() {
        return;
    }
    let rail = |rail: Rail| traffic::Rail {
        component: rail.component,
        module: rail.module,
        latency_ns: rail.figures.latency_ns,
        bandwidth_mbps: rail.figures.bandwidth_mbps,
        exclusivity: rail.figures.exclusivity,
    };
    let route = traffic::Route {
        chosen: route.chosen.into_iter().map(rail).collect(),
        standby: route.standby.into_iter().map(rail).collect(),
        rejected: route.rejected,
    };
    let routes = &mut journal().routes;
    let known = routes.len();
    if known < MAX_ROUTES || routes.contains_key(&route) {
        let number = routes.entry(route).or_insert_with_key(|route| {
            ledger.write(&Record::Route(route.clone()));
            known as u64 + 1
        });
        ledger.cell(peer).route.store(*number, Relaxed);
    }
}

/// Notes a warning of the protocol's.
pub(crate) fn note_event(key: &str, text: &str) {
    let Some(ledger) = LEDGER.get() else { return };
    let events = &mut journal().events;
    if *events < MAX_EVENTS {
        *events += 1;
        ledger.write(&Record::Event {
            seconds: ledger.age(),
            key: key.to_owned(),
            text: text.to_owned(),
        });
    }
}

/// Notes the parameters that differ from their defaults. Call it once all are declared.
pub(crate) fn note_parameters() {
    let Some(ledger) = LEDGER.get() else { return };
    with_parameters(|registry| {
        for parameter in traffic::Parameter::changed(registry) {
            ledger.write(&Record::Parameter(parameter));
        }
    });
}

/// Adds the idle time of one wait to the report. It reads the clock only while the wait is idle,
/// never after its event.
#[derive(Default)]
pub struct WaitTimer {
    polls: u32,
    /// When the last lap ended; 0 before the first.
    last: u64,
}

impl WaitTimer {
    /// Notes a poll, which was idle unless it was `busy`.
    #[inline(always)]
    pub fn note_poll(&mut self, busy: bool) {
        if busy {
            *self = Self::default();
        } else if is_counting() {
            if self.polls.is_multiple_of(POLLS_PER_LAP) {
                self.last = lap(self.last);
            }
            self.polls = self.polls.wrapping_add(1);
        }
    }

    /// Times a yield or a sleep, which still counts if the process dies in it.
    pub(crate) fn time(&mut self, pause: impl FnOnce()) {
        let Some(ledger) = LEDGER.get() else {
            return pause();
        };
        self.last = lap(self.last);
        ledger.head().asleep_since.store(self.last, Relaxed);
        pause();
        ledger.head().asleep_since.store(0, Relaxed);
        self.last = lap(self.last);
    }
}

#[cold]
#[inline(never)]
fn lap(last: u64) -> u64 {
    let now = clock();
    if let Some(ledger) = LEDGER.get().filter(|_| last != 0) {
        ledger.add_wait(now - last, is_threaded());
    }
    now
}
