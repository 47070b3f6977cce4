//! Measures how fast each link delivers chunks, so that striping can follow the observed speed.
//!
//! Every link has a [`Meter`]. A chunk is launched on it when it is sent, and confirmed when its
//! receipt comes. The chunks that are still listed when the link breaks must be sent again.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

/// How much of a link's time is queued on it, besides its round trips.
const QUEUED_SECONDS: f64 = 0.004;
/// How many chunks a link may always have under way.
const LEAST_QUEUED_CHUNKS: f64 = 3.0;
/// Older samples fade by this factor with each new one.
const FADE: f64 = 0.9;
/// A longer silence means that a side left MPI, and says nothing about the link.
const LONGEST_SAMPLE: f64 = 0.25;
/// How late a chunk must be before an idle link carries a copy.
pub(super) const LEAST_DELAY: f64 = 0.002;

/// A chunk that is under way.
#[derive(Clone, Debug)]
pub(crate) struct Flight {
    /// The bulk send that it belongs to.
    pub send: u32,
    /// The receiver's stamp for that send.
    pub stamp: u32,
    pub range: Range<usize>,
    pub sent_at: Duration,
    /// How many damage reports had come from the receiver by then.
    pub reports_seen: u32,
    /// Whether the receiver confirms this very chunk; otherwise a later receipt covers it.
    pub confirmed_alone: bool,
    /// A late receipt for an earlier copy must not be taken for one that wants none.
    pub wants_receipt: bool,
    /// Whether another link has been given a copy.
    pub copied: bool,
}

/// What is under way on one link, and how fast it has been.
pub(crate) struct Meter {
    flights: VecDeque<Flight>,
    outstanding: usize,
    /// Fading sums of confirmed bytes and of the seconds that they took.
    bytes: f64,
    seconds: f64,
    round_trip: Option<f64>,
    last_receipt: Duration,
}

impl Meter {
    /// Starts from the reported bandwidth, weighted like one small chunk.
    pub fn new(bandwidth_mbps: u64) -> Self {
        let bytes = 16384.0;
        Self {
            flights: VecDeque::new(),
            outstanding: 0,
            bytes,
            seconds: bytes * 8e-6 / bandwidth_mbps.max(1) as f64,
            round_trip: None,
            last_receipt: Duration::ZERO,
        }
    }

    pub fn launch(&mut self, flight: Flight) {
        self.outstanding += flight.range.len();
        self.flights.push_back(flight);
    }

    /// Takes the receipt for a chunk. Earlier chunks that should have had their own go to `lost`.
    pub fn confirm(&mut self, stamp: u32, offset: usize, now: Duration, lost: &mut Vec<Flight>) {
        let is_it = |flight: &Flight| {
            flight.wants_receipt && flight.stamp == stamp && flight.range.start == offset
        };
        let Some(place) = self.flights.iter().position(is_it) else {
            return;
        };
        let busy_since = self.flights[0].sent_at.max(self.last_receipt);
        let trip = now
            .saturating_sub(self.flights[place].sent_at)
            .as_secs_f64();
        self.round_trip = Some(self.round_trip.map_or(trip, |shortest| shortest.min(trip)));
        self.last_receipt = now;
        self.bytes *= FADE;
        self.seconds = self.seconds * FADE
            + now
                .saturating_sub(busy_since)
                .as_secs_f64()
                .min(LONGEST_SAMPLE);
        for (index, flight) in self.flights.drain(..=place).enumerate() {
            self.outstanding -= flight.range.len();
            self.bytes += flight.range.len() as f64;
            if index < place && flight.confirmed_alone {
                lost.push(flight);
            }
        }
    }

    /// Forgets the chunks of a finished send for which no receipt will come.
    pub fn forget(&mut self, send: u32) {
        self.flights
            .retain(|flight| flight.send != send || flight.confirmed_alone);
        self.outstanding = self.flights.iter().map(|flight| flight.range.len()).sum();
    }

    /// Gives up on the chunks that were sent before a damage report.
    pub fn abandon(&mut self, report: u32, lost: &mut Vec<Flight>) {
        let count = self
            .flights
            .partition_point(|flight| flight.reports_seen < report);
        for flight in self.flights.drain(..count) {
            self.outstanding -= flight.range.len();
            lost.push(flight);
        }
    }

    pub fn shrink(&mut self) {
        self.flights.shrink_to_fit();
    }

    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    /// The bytes that are under way.
    pub fn outstanding(&self) -> usize {
        self.outstanding
    }

    /// If the link is `late`, hands to `lost` a copy of each chunk that has had none. Returns
    /// whether such chunks remain.
    pub fn copy_if_late(&mut self, late: bool, lost: &mut Vec<Flight>) -> bool {
        let mut remain = false;
        for flight in (self.flights.iter_mut()).filter(|it| it.confirmed_alone && !it.copied) {
            flight.copied = late;
            remain |= !late;
            lost.extend(late.then(|| flight.clone()));
        }
        remain
    }

    /// Bytes per second. A chunk that is overdue lowers the estimate before its receipt does.
    pub fn rate(&self, now: Duration) -> f64 {
        let measured = self.bytes / self.seconds.max(1e-9);
        match self.flights.front() {
            Some(oldest) if self.silence(now) > LEAST_DELAY + self.round_trip.unwrap_or(0.0) => {
                measured.min(oldest.range.len() as f64 / self.silence(now))
            }
            _ => measured,
        }
    }

    fn silence(&self, now: Duration) -> f64 {
        let since = self
            .flights
            .front()
            .map_or(now, |oldest| oldest.sent_at.max(self.last_receipt));
        now.saturating_sub(since).as_secs_f64()
    }

    /// Seconds until `more` bytes, sent now, would have arrived.
    pub fn arrival(&self, more: usize, now: Duration) -> f64 {
        (self.outstanding + more) as f64 / self.rate(now)
    }

    pub fn has_room(&self, chunk: usize, now: Duration) -> bool {
        let queued = self.rate(now) * (QUEUED_SECONDS + 2.0 * self.round_trip.unwrap_or(0.0));
        (self.outstanding as f64) < queued.max(LEAST_QUEUED_CHUNKS * chunk as f64)
    }
}
