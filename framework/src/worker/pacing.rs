//! Decides when calls that do not wait make progress all the same, and when a polling loop yields.
//!
//! Every such call counts itself. Now and then that asks for the clock, and the clock for a round.

use std::time::Duration;

/// How long calls that end at once may follow each other without a round of progress.
const INTERVAL: Duration = Duration::from_micros(50);
/// In a tight loop only every so many calls read the clock.
const LONGEST_STRIDE: u32 = 64;
/// So many calls in a row that find nothing may be a loop that waits for another process.
const IDLE_CALLS: u32 = 1024;
/// It is one if they took less than this, and so had no computation between them.
const TIGHT_LOOP: Duration = Duration::from_micros(2 * IDLE_CALLS as u64);

#[derive(Default)]
pub(crate) struct Pacing {
    /// The calls left until the clock is read.
    countdown: u32,
    stride: u32,
    read_at: Duration,
    /// When every module was last polled.
    pub polled_at: Duration,
    /// Something has happened, or the program has really waited, since the last round of a call.
    pub has_worked: bool,
    idle_calls: u32,
    idle_since: Duration,
}

impl Pacing {
    /// Counts a call. Returns whether it must ask [`Self::overdue_calls`].
    #[inline(always)]
    pub fn count_call(&mut self) -> bool {
        self.countdown = self.countdown.wrapping_sub(1);
        self.countdown as i32 <= 0
    }

    /// If a round is due, about how many calls have gone without one.
    pub fn overdue_calls(&mut self, now: Duration) -> Option<u32> {
        let (calls, taken) = (self.stride.max(1), now.saturating_sub(self.read_at));
        if taken < INTERVAL / 2 {
            self.stride = (2 * calls).min(LONGEST_STRIDE);
        } else if taken > 2 * INTERVAL {
            self.stride = 1;
        }
        (self.countdown, self.read_at) = (self.stride, now);
        let unpolled = now.saturating_sub(self.polled_at);
        let strides = || unpolled.as_nanos() / taken.as_nanos().max(1);
        (unpolled >= INTERVAL).then(|| calls * strides().clamp(1, IDLE_CALLS.into()) as u32)
    }

    /// Notes a round that stands for so many `calls`. Returns whether the program is spinning.
    #[inline(always)]
    pub fn is_spinning(&mut self, calls: u32, busy: bool) -> bool {
        self.idle_calls += calls;
        if !busy && self.idle_calls < IDLE_CALLS {
            return false;
        }
        let idle_for = self.polled_at.saturating_sub(self.idle_since);
        (self.idle_calls, self.idle_since) = (0, self.polled_at);
        !busy && idle_for < TIGHT_LOOP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes calls `gap` apart. Returns the clock readings, the rounds and the yields.
    fn call(pace: &mut Pacing, now: &mut Duration, gap: Duration, calls: u32) -> (u32, u32, u32) {
        let (mut readings, mut rounds, mut yields) = (0, 0, 0);
        for _ in 0..calls {
            *now += gap;
            if pace.count_call() {
                readings += 1;
                if let Some(calls) = pace.overdue_calls(*now) {
                    pace.polled_at = *now;
                    rounds += 1;
                    yields += u32::from(pace.is_spinning(calls, false));
                }
            }
        }
        (readings, rounds, yields)
    }

    #[test]
    fn a_tight_loop_seldom_reads_the_clock_yet_polls_and_yields() {
        let (mut pace, mut now) = (Pacing::default(), Duration::ZERO);
        let (readings, rounds, yields) =
            call(&mut pace, &mut now, Duration::from_nanos(20), 100_000);
        assert!(readings < 1600, "{readings}");
        assert!((35..=40).contains(&rounds), "{rounds}");
        assert_eq!(yields, rounds);
    }

    #[test]
    fn a_slow_loop_polls_in_every_call_and_never_yields() {
        let (mut pace, mut now) = (Pacing::default(), Duration::ZERO);
        call(&mut pace, &mut now, Duration::from_nanos(20), 1000);
        call(
            &mut pace,
            &mut now,
            Duration::from_millis(1),
            LONGEST_STRIDE,
        );
        let counts = call(&mut pace, &mut now, Duration::from_millis(1), 1000);
        assert_eq!(counts, (1000, 1000, 0));
    }
}
