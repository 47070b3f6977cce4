//! Finds out whether long messages from a peer on this host come sooner by one copy or in chunks.
//!
//! That depends on the processor, on where the two ranks run, and on whether the program touches its
//! buffers. So each peer and size has a [`Comparison`], in which the way that is not in use gets a short
//! trial now and then. A message costs the time since the one before it ended, which includes what the
//! program pays for finding its data in the wrong cache.

use std::ops::Range;
use std::time::Duration;

/// How many messages a trial takes, and how many of those only warm the caches.
const TRIAL: u32 = 6;
const WARM_UP: u32 = 2;
/// The messages between two trials double from the first figure to the second while nothing changes.
const SHORTEST_INTERVAL: u32 = 8;
const LONGEST_INTERVAL: u32 = 768;
/// A gap that is many times as long as its transfer, for each rank on the processor, was the
/// program's own work.
const LONGEST_GAP: u32 = 4;
/// Chunks need the sender's help, so they must win by this factor.
const CHUNKS_HANDICAP: f64 = 1.05;
/// A cost that has moved by this factor since the last trial calls for the next.
const CHANGE: f64 = 1.4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Way {
    #[default]
    Rdma,
    Chunks,
}

#[derive(Default)]
pub(super) struct Comparison {
    preferred: Way,
    /// The preferred way's recent seconds per byte, and what they were at the end of the last trial.
    cost: f64,
    cost_at_trial: f64,
    /// The preferred way's messages since the last trial, and how many more than the least it may have.
    since_trial: u32,
    extra_interval: u32,
    /// The messages of the trial that have begun and that have ended, and their summed cost.
    begun: u32,
    ended: u32,
    trial_cost: f64,
    last_end: Duration,
}

impl Comparison {
    /// The way for the next message.
    pub fn choose(&mut self) -> Way {
        let is_on_trial =
            self.since_trial >= SHORTEST_INTERVAL + self.extra_interval && self.begun < TRIAL;
        self.begun += u32::from(is_on_trial);
        match (self.preferred, is_on_trial) {
            (Way::Rdma, false) | (Way::Chunks, true) => Way::Rdma,
            _ => Way::Chunks,
        }
    }

    /// Hears of a message that has come by `way` during `time`, while so many `ranks` shared a processor.
    pub fn record(&mut self, way: Way, bytes: usize, time: Range<Duration>, ranks: u32) {
        let Range { start, end } = time;
        let gap = end.saturating_sub(std::mem::replace(&mut self.last_end, end));
        let mut cost = gap.min((end - start) * LONGEST_GAP * ranks).as_secs_f64() / bytes as f64;
        if way == Way::Chunks {
            cost *= CHUNKS_HANDICAP;
        }
        if way == self.preferred {
            self.record_preferred(cost);
        } else if self.ended < self.begun {
            self.record_trial(way, cost);
        }
    }

    fn record_preferred(&mut self, cost: f64) {
        self.since_trial = self.since_trial.saturating_add(1);
        self.cost = match self.since_trial {
            ..=WARM_UP if self.cost > 0.0 => return,
            ..=WARM_UP => cost,
            // One interruption must not look like a change.
            _ => self.cost + (cost.min(2.0 * self.cost) - self.cost) / 4.0,
        };
        // Dividing by the old cost, which starts at zero, would end programs that trap on that.
        if !(self.cost_at_trial / CHANGE..self.cost_at_trial * CHANGE).contains(&self.cost) {
            self.extra_interval = 0;
        }
    }

    fn record_trial(&mut self, way: Way, cost: f64) {
        self.ended += 1;
        if self.ended > WARM_UP {
            self.trial_cost += cost / f64::from(TRIAL - WARM_UP);
        }
        // A trial that cannot win any more ends early, as one does whose sender is away computing.
        let is_hopeless = cost > self.cost * f64::from(TRIAL) && self.ended > 1;
        if self.ended < TRIAL && !is_hopeless {
            return;
        }
        if !is_hopeless && self.trial_cost < self.cost {
            (self.preferred, self.cost) = (way, self.trial_cost);
        }
        self.extra_interval = (2 * self.extra_interval + SHORTEST_INTERVAL).min(LONGEST_INTERVAL);
        self.cost_at_trial = self.cost;
        (self.since_trial, self.begun, self.ended, self.trial_cost) = (0, 0, 0, 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs so many messages, which take the given microseconds by RDMA and in chunks, give or take a
    /// tenth and with an interruption now and then. Returns the share that went in chunks.
    fn run(comparison: &mut Comparison, messages: u32, [rdma, chunks]: [u64; 2], seed: u64) -> f64 {
        let (mut random, mut in_chunks) = (fastrand::Rng::with_seed(seed), 0);
        for _ in 0..messages {
            let (way, start) = (comparison.choose(), comparison.last_end);
            in_chunks += u32::from(way == Way::Chunks);
            let time = if way == Way::Chunks { chunks } else { rdma } * random.u64(900..1100);
            let interruption = if random.u32(..200) == 0 { 1_000_000 } else { 0 };
            let end = start + Duration::from_nanos(time + interruption);
            comparison.record(way, 1 << 20, start..end, 1);
        }
        f64::from(in_chunks) / f64::from(messages)
    }

    #[test]
    fn the_faster_way_carries_nearly_all_and_a_change_is_followed() {
        for seed in 0..50 {
            let comparison = &mut Comparison::default();
            assert!(
                run(comparison, 20_000, [100, 140], seed) < 0.03,
                "seed {seed}"
            );
            assert!(
                run(comparison, 20_000, [200, 100], seed) > 0.9,
                "seed {seed}"
            );
            // The sender now computes while its message waits.
            assert!(run(comparison, 400, [200, 5000], seed) < 0.1, "seed {seed}");
        }
    }
}
