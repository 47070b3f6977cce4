//! One rank's counters for `mpirun --report`, in a file that its launcher reads when it has ended.
//!
//! A runtime has a [`Traffic`] only for a report or for a tool, so that otherwise each hook costs
//! one predictable branch.

use crate::bml::{Rail, Route};
use crate::lock::{is_concurrent, lock};
use mca_params::Registry;
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use trunkline_bootstrap::traffic::{self, Record, TrafficCounters, clock};

const MAX_EVENTS: usize = 100;
/// A link that keeps failing in new words must not fill the journal.
const MAX_ROUTES: usize = 1024;

pub(crate) struct Traffic {
    pub counters: TrafficCounters,
    /// The number of each route that has been written to the journal.
    routes: Mutex<HashMap<traffic::Route, u64>>,
    events: AtomicUsize,
}

impl Traffic {
    pub fn new(counters: TrafficCounters, oversubscribed: bool) -> Self {
        if oversubscribed {
            counters.write(&Record::Oversubscribed);
        }
        Self {
            counters,
            routes: Mutex::default(),
            events: AtomicUsize::new(0),
        }
    }

    /// Notes that the rank has finalised.
    pub fn close(&self) {
        self.counters.head().ended.store(clock(), Relaxed);
    }

    /// Counts bytes that were sent to a peer, or `fetched` from it. Returns whether its route is known.
    pub fn count(&self, peer: u32, bytes: usize, fetched: bool) -> bool {
        let (cell, shared) = (self.counters.cell(peer), is_concurrent());
        (if fetched { &cell.fetched } else { &cell.sent }).add(bytes, shared);
        self.counters.size_class(bytes).add(bytes, shared);
        cell.route.load(Relaxed) != 0
    }

    /// Notes how a peer is reached now, unless it is not reached at all.
    pub fn note_route(&self, peer: u32, route: Route) {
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
        let routes = &mut lock(&self.routes);
        let known = routes.len();
        if known < MAX_ROUTES || routes.contains_key(&route) {
            let number = routes.entry(route).or_insert_with_key(|route| {
                self.counters.write(&Record::Route(route.clone()));
                known as u64 + 1
            });
            self.counters.cell(peer).route.store(*number, Relaxed);
        }
    }

    /// Notes a warning to the user.
    pub fn note_event(&self, key: &str, text: &str) {
        if self.events.fetch_add(1, Relaxed) < MAX_EVENTS {
            let (seconds, key, text) = (self.counters.age(), key.to_owned(), text.to_owned());
            self.counters.write(&Record::Event { seconds, key, text });
        }
    }

    /// Notes the parameters that differ from their defaults. Call it once all are declared.
    pub fn note_parameters(&self, registry: &Registry) {
        for parameter in traffic::Parameter::changed(registry) {
            self.counters.write(&Record::Parameter(parameter));
        }
    }

    /// Counts the time `since` a reading of the clock as waiting, unless that is 0, and reads it again.
    #[cold]
    #[inline(never)]
    pub fn add_wait(&self, since: u64) -> u64 {
        let now = clock();
        if since != 0 {
            self.counters.add_wait(now - since, is_concurrent());
        }
        now
    }

    /// Says since when the rank sleeps, or with 0 that it does not, in case it dies meanwhile.
    pub fn set_asleep(&self, since: u64) {
        self.counters.head().asleep_since.store(since, Relaxed);
    }
}
