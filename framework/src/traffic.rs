//! One rank's counters for `mpirun --report`, in a file that its launcher reads when it has ended.
//!
//! A runtime has a [`Traffic`] only for a report or for a tool, so that otherwise each hook costs
//! one predictable branch.

use crate::bml::{Rail, Route};
use crate::error::Error;
use crate::lock::{is_concurrent, lock};
use mca_params::Registry;
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use trunkline_bootstrap::Bootstrap;
use trunkline_bootstrap::report_folder::ReportFolder;
use trunkline_bootstrap::traffic::{self, Record, TrafficCounters, clock};

const MAX_EVENTS: usize = 100;
/// A link that keeps failing in new words must not fill the journal.
const MAX_ROUTES: usize = 1024;
/// A transfer is taken to reach this part of the bandwidth that its rails claim.
const EFFICIENCY: f64 = 0.5;

pub(crate) struct Traffic {
    pub counters: TrafficCounters,
    /// Where the counters are under another launcher, until the report has been made.
    folder: Mutex<Option<ReportFolder>>,
    /// The bandwidth of each route in Mbit/s, and the highest latency of any in nanoseconds.
    bandwidths: Mutex<Vec<u64>>,
    latency: AtomicU64,
    /// The number of each route that has been written to the journal.
    routes: Mutex<HashMap<traffic::Route, u64>>,
    events: AtomicUsize,
}

impl Traffic {
    /// `None` unless our launcher wants a report, or another launcher's job is to write `reports`.
    pub fn open(
        launcher: &Bootstrap,
        reports: &[String],
        oversubscribed: bool,
    ) -> Result<Option<Self>, Error> {
        if launcher.is_under_mpirun() || reports.is_empty() {
            let counters = launcher.open_traffic_counters()?;
            return Ok(counters.map(|counters| Self::new(counters, oversubscribed)));
        }
        let (folder, counters) = ReportFolder::create(reports, launcher).map_err(|cause| {
            Error::new(format!(
                "mpi_report is {:?}, but the rank cannot keep its counters there: {cause}; name a \
                 file in a folder that all hosts can write to",
                reports.join(",")
            ))
        })?;
        Ok(Some(Self {
            folder: Mutex::new(Some(folder)),
            ..Self::new(counters, oversubscribed)
        }))
    }

    pub fn new(counters: TrafficCounters, oversubscribed: bool) -> Self {
        if oversubscribed {
            counters.write(&Record::Oversubscribed);
        }
        Self {
            counters,
            folder: Mutex::default(),
            bandwidths: Mutex::default(),
            latency: AtomicU64::new(0),
            routes: Mutex::default(),
            events: AtomicUsize::new(0),
        }
    }

    /// Notes that the rank has finalised.
    pub fn close(&self) {
        self.counters.head().ended.store(clock(), Relaxed);
    }

    /// Under another launcher, has the report written. Returns what to tell the user if that fails.
    pub fn finish(&self) -> Option<String> {
        lock(&self.folder).take()?.finish(&self.counters).err()
    }

    /// Like [`finish`](Self::finish), before an abort.
    pub fn abort(&self, code: i32, cause: &str) -> Option<String> {
        let mut folder = lock(&self.folder);
        folder.take()?.abort(&self.counters, code, cause).err()
    }

    /// The nanoseconds that a message takes to the farthest peer and back.
    #[inline]
    pub fn round_trip(&self) -> u64 {
        self.latency.load(Relaxed).saturating_mul(2)
    }

    /// The nanoseconds that so many bytes take to reach a peer.
    pub fn transfer_time(&self, peer: u32, bytes: usize) -> u64 {
        let route = self.counters.cell(peer).route.load(Relaxed) as usize;
        let mbps = lock(&self.bandwidths).get(route.wrapping_sub(1)).copied();
        mbps.map_or(0, |mbps| {
            (bytes as f64 * 8e3 / (mbps.max(1) as f64 * EFFICIENCY)) as u64
        })
    }

    /// Counts bytes that were sent to a peer, or `fetched` from it.
    #[inline]
    pub fn count(&self, peer: u32, bytes: usize, fetched: bool) {
        let (cell, shared) = (self.counters.cell(peer), is_concurrent());
        (if fetched { &cell.fetched } else { &cell.sent }).add(bytes, shared);
        self.counters.size_class(bytes).add(bytes, shared);
    }

    #[inline]
    pub fn knows_route(&self, peer: u32) -> bool {
        self.counters.cell(peer).route.load(Relaxed) != 0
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
                let rails = route.chosen.iter().map(|rail| rail.bandwidth_mbps);
                lock(&self.bandwidths).push(rails.fold(0, u64::saturating_add));
                self.latency.fetch_max(route.chosen[0].latency_ns, Relaxed);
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
    #[inline]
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
