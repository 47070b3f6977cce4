//! Which sends may wait in their module for the next, so that a burst shares system calls.
//!
//! A wait ends a burst. A non-blocking send is soon followed by one; after a blocking send the
//! program may compute instead, so those are held only deep in a burst, and only while that pays.

use super::reliable::Wire;
use std::time::Duration;

/// Non-blocking sends that are closer than this, with no wait between them, are a burst.
const GAP: Duration = Duration::from_micros(20);
/// The same for blocking sends, counted from the return of the one before.
const BLOCKING_GAP: Duration = Duration::from_micros(2);
/// So many blocking sends of a burst leave at once.
const BLOCKING_UNHELD: u32 = 4;
/// The longest that a module holds a frame which nobody flushes.
const LONGEST_HOLD: Duration = Duration::from_millis(2);
/// After a blocking send was held in vain, none is for this many times as long.
const BACKOFF: u32 = 200;
/// Larger frames gain nothing from sharing a system call.
pub(crate) const LONGEST_HELD: usize = 8 << 10;

/// The process's side.
#[derive(Default)]
pub(super) struct Bursts {
    /// Counts flushes; sends between two of them may form a burst.
    number: u64,
    /// When a blocking send was held, until the program's next call.
    held_at: Option<Duration>,
    backoff_until: Duration,
}

/// The latest sends to one peer.
#[derive(Clone, Copy, Default)]
pub(super) struct Burst {
    number: Option<u64>,
    len: u32,
    last: Duration,
}

impl Bursts {
    /// Ends every burst.
    pub fn note_flush(&mut self, wire: &Wire) {
        self.number += 1;
        self.note_return(|| wire.clock.now());
    }

    /// Notes that the program is back in MPI.
    fn note_return(&mut self, now: impl FnOnce() -> Duration) {
        if let Some(held_at) = self.held_at.take() {
            let now = now();
            if now > held_at + GAP {
                self.backoff_until = now + (now - held_at).min(LONGEST_HOLD) * BACKOFF;
            }
        }
    }

    /// Whether a send follows others to the same peer so closely that more are likely.
    pub fn continues(&mut self, burst: &mut Burst, wire: &mut Wire, blocking: bool) -> bool {
        if burst.number != Some(self.number) {
            // The clock is read from the second send on, so that a lone one does not wait for it.
            wire.needs_flush = true;
            (burst.number, burst.len, burst.last) = (Some(self.number), 0, Duration::ZERO);
            return false;
        }
        let now = wire.clock.now();
        self.note_return(|| now);
        let follows = now < burst.last + if blocking { BLOCKING_GAP } else { GAP };
        burst.len = if follows {
            burst.len.saturating_add(1)
        } else {
            2
        };
        burst.last = now;
        if !blocking {
            return follows;
        }
        let holds = burst.len > BLOCKING_UNHELD && now >= self.backoff_until;
        self.held_at = holds.then_some(now);
        holds
    }

    /// Notes that a blocking send is over, so that its system call does not count as a gap.
    #[inline]
    pub fn end_blocking_send(&mut self, burst: &mut Burst, wire: &Wire) {
        if burst.len > 0 {
            burst.last = wire.clock.now();
            self.held_at = self.held_at.and(Some(burst.last));
        }
    }
}
