//! `MPI_Wtime`, which some programs call around every message.
//!
//! It reads the system's monotonic clock every few tens of microseconds, and in between extends that
//! reading with the processor's counter, which is several times cheaper. So it cannot drift, and a
//! counter that jumps or changes its rate spoils no more than those microseconds.

use std::cell::Cell;

use nix::sys::time::TimeSpec;
use nix::time::ClockId;

/// For how many ticks of the counter a reading is extended.
const LIFETIME: u64 = 1 << 16;
/// A reading that took more ticks than this was interrupted.
const LONGEST_READING: u64 = 1 << 9;
/// The least ticks over which the rate is measured.
const BASELINE: u64 = 1 << 22;
/// A counter that seems slower than this has been reset.
const LONGEST_TICK: f64 = 1e-8;

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    seconds: f64,
}

struct Timer {
    latest: Cell<Reading>,
    /// Where the measurement of the rate began.
    origin: Cell<Reading>,
    /// The seconds of a tick, or zero while they are unknown.
    tick: Cell<f64>,
    /// The last result, below which none may fall.
    shown: Cell<f64>,
}

impl Timer {
    const fn new() -> Self {
        let never = Reading {
            ticks: u64::MAX,
            seconds: 0.0,
        };
        Self {
            latest: Cell::new(never),
            origin: Cell::new(never),
            tick: Cell::new(0.0),
            shown: Cell::new(0.0),
        }
    }

    #[inline(always)]
    fn now(&self, counter: impl Fn() -> u64, clock: impl Fn() -> f64) -> f64 {
        let (ticks, latest, tick) = (counter(), self.latest.get(), self.tick.get());
        let seconds = match ticks.wrapping_sub(latest.ticks) {
            age if age < LIFETIME && tick > 0.0 => latest.seconds + f64::from(age as u32) * tick,
            _ => self.read(ticks, counter, clock),
        };
        self.shown.set(seconds.max(self.shown.get()));
        self.shown.get()
    }

    #[inline(never)]
    fn read(&self, before: u64, counter: impl Fn() -> u64, clock: impl Fn() -> f64) -> f64 {
        let seconds = clock();
        let taken = counter().wrapping_sub(before);
        if taken > LONGEST_READING {
            return seconds;
        }
        let (ticks, origin) = (before + taken / 2, self.origin.get());
        self.latest.set(Reading { ticks, seconds });
        let tick = match ticks.checked_sub(origin.ticks) {
            Some(..BASELINE) => return seconds,
            Some(baseline) => (seconds - origin.seconds) / baseline as f64,
            None => 0.0,
        };
        self.tick.set(if tick < LONGEST_TICK { tick } else { 0.0 });
        self.origin.set(self.latest.get());
        seconds
    }
}

/// Seconds on a clock that never steps, and that the ranks of one host share.
#[inline]
pub fn wtime() -> f64 {
    thread_local!(static TIMER: Timer = const { Timer::new() });
    let clock = || seconds(ClockId::CLOCK_MONOTONIC.now());
    TIMER.with(|timer| timer.now(counter, clock))
}

/// The resolution of [`wtime`], in seconds.
pub fn wtick() -> f64 {
    seconds(ClockId::CLOCK_MONOTONIC.res())
}

/// Other processors' counters are too coarse. One that stands still leaves every call to the clock.
#[inline(always)]
fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction, and the system's clock uses it too.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[inline]
fn seconds(time: nix::Result<TimeSpec>) -> f64 {
    time.map_or(f64::NAN, |time| {
        time.tv_sec() as f64 + time.tv_nsec() as f64 * 1e-9
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest error in nanoseconds of calls for 20 ms, and the share of them that read the clock.
    fn follow(counter_at: impl Fn(u64) -> u64) -> (f64, f64) {
        let (timer, time, readings) = (Timer::new(), Cell::new(1_000_000_000), Cell::new(0));
        let (mut worst, mut last) = (0f64, 0.0);
        let clock = || {
            readings.set(readings.get() + 1);
            time.get() as f64 * 1e-9
        };
        for _ in 0..100_000 {
            time.set(time.get() + 200);
            let shown = timer.now(|| counter_at(time.get() - 1_000_000_000), clock);
            assert!(shown >= last);
            (worst, last) = (worst.max((shown * 1e9 - time.get() as f64).abs()), shown);
        }
        (worst, f64::from(readings.get()) / 100_000.0)
    }

    #[test]
    fn a_steady_counter_serves_most_calls_and_a_stopped_one_none() {
        let (error, share) = follow(|nanoseconds| 3 * nanoseconds);
        assert!(error < 1.0 && share < 0.1, "{error} ns, {share}");
        let (error, share) = follow(|_| 0);
        assert!(error < 1.0 && share == 1.0, "{error} ns, {share}");
    }

    #[test]
    fn a_counter_that_is_reset_or_jumps_ahead_spoils_only_microseconds() {
        let reset = |at| 3 * (at % 7_000_000);
        let ahead = |at| 3 * at + at / 7_000_000 * 1_000_000_000;
        for (error, _) in [follow(reset), follow(ahead)] {
            assert!(error < 25_000.0, "{error} ns");
        }
    }
}
