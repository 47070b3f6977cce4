//! Spreads chunks over links by their observed speed.

use super::{Health, Path};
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
const LEAST_DELAY: f64 = 0.002;

/// A chunk that is under way.
#[derive(Clone, Debug)]
pub(crate) struct Flight {
    /// The send that it belongs to.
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

    /// Bytes per second. A chunk that is overdue lowers the estimate before its receipt does.
    fn rate(&self, now: Duration) -> f64 {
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
    fn arrival(&self, more: usize, now: Duration) -> f64 {
        (self.outstanding + more) as f64 / self.rate(now)
    }

    fn has_room(&self, chunk: usize, now: Duration) -> bool {
        let queued = self.rate(now) * (QUEUED_SECONDS + 2.0 * self.round_trip.unwrap_or(0.0));
        (self.outstanding as f64) < queued.max(LEAST_QUEUED_CHUNKS * chunk as f64)
    }
}

impl Path {
    fn meters(&self) -> impl Iterator<Item = (usize, &Meter)> + Clone {
        let up = self.chosen().filter(|(_, link)| link.health == Health::Up);
        up.map(|(index, link)| (index, &link.meter))
    }

    /// The link for the next `chunk` of `remaining` bytes: the one that would deliver it first,
    /// among those with room, unless waiting for a faster one ends the transfer sooner.
    pub fn link_for_chunk(&self, chunk: usize, remaining: usize, now: Duration) -> Option<usize> {
        let outstanding: usize = self.meters().map(|(_, meter)| meter.outstanding).sum();
        let rate: f64 = self.meters().map(|(_, meter)| meter.rate(now)).sum();
        let soonest = self
            .meters()
            .map(|(_, meter)| meter.arrival(chunk, now))
            .reduce(f64::min)?;
        let deadline = soonest.max((outstanding + remaining) as f64 / rate);
        (self
            .meters()
            .filter(|(_, meter)| meter.has_room(chunk, now)))
        .map(|(index, meter)| (index, meter.arrival(chunk, now)))
        .filter(|&(_, arrival)| arrival <= deadline)
        .min_by(|(_, left), (_, right)| left.total_cmp(right))
        .map(|(index, _)| index)
    }

    /// Hands to `lost` the chunks that an idle link would deliver much sooner than their own.
    /// Returns whether anything is left to watch.
    pub fn rescue_stragglers(&mut self, now: Duration, lost: &mut Vec<Flight>) -> bool {
        let idle = self.meters().filter(|(_, meter)| meter.flights.is_empty());
        let idle_rate = idle.map(|(_, meter)| meter.rate(now)).reduce(f64::max);
        let mut watching = false;
        for meter in self.links.iter_mut().map(|link| &mut link.meter) {
            let elsewhere = idle_rate.map(|rate| meter.outstanding as f64 / rate);
            let late =
                elsewhere.is_some_and(|time| meter.arrival(0, now) > 2.0 * time + LEAST_DELAY);
            let uncopied = |flight: &&mut Flight| flight.confirmed_alone && !flight.copied;
            for flight in meter.flights.iter_mut().filter(uncopied) {
                flight.copied = late;
                watching |= !late;
                lost.extend(late.then(|| flight.clone()));
            }
        }
        watching
    }
}
