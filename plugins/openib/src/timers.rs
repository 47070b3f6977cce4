//! The timers of the sessions that wait for an answer.

use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

/// Packets are repeated at intervals that grow with the wait, between these two.
const FIRST_REPEAT: Duration = Duration::from_millis(20);
const LAST_REPEAT: Duration = Duration::from_secs(1);
/// The mean time between pings, and its limit while they are answered.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PING_INTERVAL: Duration = Duration::from_secs(5);
/// Timers that are due within this time of each other share one pass over all.
const GRAIN: Duration = Duration::from_millis(2);

struct Timer {
    started: Instant,
    repeat_at: Instant,
    ping_at: Instant,
    /// The time between the latest ping and the next, unless it has been answered.
    unanswered: Duration,
    /// The sum of such times. Unlike the clock, it stands while this process is stopped.
    silence: Duration,
    has_had_pong: bool,
}

/// A timer that has gone off.
pub struct Due {
    pub endpoint: usize,
    /// How long there has been no answer from the peer's module.
    pub age: Duration,
    /// For how long pings have gone unanswered.
    pub silence: Duration,
    pub has_had_pong: bool,
    pub wants_ping: bool,
}

#[derive(Default)]
pub struct Timers {
    all: FxHashMap<usize, Timer>,
    /// No timer is due earlier.
    pub next: Option<Instant>,
    random: RandomState,
}

impl Timers {
    /// Starts an endpoint's timer afresh.
    pub fn start(&mut self, endpoint: usize) {
        let started = Instant::now();
        let timer = Timer {
            started,
            repeat_at: started + FIRST_REPEAT,
            ping_at: started + PING_INTERVAL,
            unanswered: Duration::ZERO,
            silence: Duration::ZERO,
            has_had_pong: false,
        };
        self.next = self.next.into_iter().chain([timer.repeat_at]).min();
        self.all.insert(endpoint, timer);
    }

    pub fn stop(&mut self, endpoint: usize) {
        self.all.remove(&endpoint);
        self.next.take_if(|_| self.all.is_empty());
    }

    pub fn take_pong(&mut self, endpoint: usize) {
        if let Some(timer) = self.all.get_mut(&endpoint) {
            let now = Instant::now();
            (timer.unanswered, timer.silence, timer.has_had_pong) =
                (Duration::ZERO, Duration::ZERO, true);
            timer.ping_at = now + (now - timer.started).clamp(PING_INTERVAL, LONGEST_PING_INTERVAL);
        }
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Due> {
        let mut due = Vec::new();
        if self.next.is_none_or(|next| now < next) {
            return due;
        }
        for (&endpoint, timer) in self
            .all
            .iter_mut()
            .filter(|(_, it)| it.next() <= now + GRAIN)
        {
            let (age, wants_ping) = (now - timer.started, timer.ping_at <= now + GRAIN);
            timer.repeat_at = now + age.clamp(FIRST_REPEAT, LAST_REPEAT);
            if wants_ping {
                // Ranks that wait for one peer must not all ping it at the same moment.
                let jitter = (self.random.hash_one((endpoint, now)) % 1000) as u32;
                timer.silence += timer.unanswered;
                timer.unanswered = PING_INTERVAL * (500 + jitter) / 1000;
                timer.ping_at = now + timer.unanswered;
            }
            due.push(Due {
                endpoint,
                age,
                silence: timer.silence,
                has_had_pong: timer.has_had_pong,
                wants_ping,
            });
        }
        self.next = self.all.values().map(Timer::next).min();
        due
    }
}

impl Timer {
    fn next(&self) -> Instant {
        self.repeat_at.min(self.ping_at)
    }
}
