//! Which sends may wait in their module for the next, so that a burst shares system calls.
//!
//! A wait ends a burst. A non-blocking send is soon followed by one; after a blocking send the
//! program may compute instead, so those are held only deep in a burst, and only while that pays.

use super::partner::Partner;
use super::{Core, Ob1};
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
const WARINESS: u32 = 200;
/// Larger frames gain nothing from sharing a system call.
pub(super) const LONGEST_HELD: usize = 8 << 10;

/// The process's side.
pub(super) struct Bursts {
    /// Counts flushes; sends between two of them may form a burst.
    number: u64,
    /// When a blocking send was held, until the program's next call.
    held_at: Option<Duration>,
    wary_until: Duration,
}

/// The latest sends to one peer.
#[derive(Clone, Copy, Default)]
pub(super) struct Burst {
    number: u64,
    len: u32,
    last: Duration,
}

impl Bursts {
    pub const fn new() -> Self {
        Self {
            number: 1,
            held_at: None,
            wary_until: Duration::ZERO,
        }
    }

    /// Notes that the program is back.
    fn end_absence(&mut self, now: impl FnOnce() -> Duration) {
        if let Some(held_at) = self.held_at.take() {
            let now = now();
            if now > held_at + GAP {
                self.wary_until = now + (now - held_at).min(LONGEST_HOLD) * WARINESS;
            }
        }
    }
}

impl Ob1 {
    /// Sends what modules hold back, and ends the current burst.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.core.wire.held {
            self.core.flush_modules();
        }
    }
}

impl Core {
    fn flush_modules(&mut self) {
        self.wire.held = false;
        self.bursts.number += 1;
        self.bursts.end_absence(|| self.wire.surroundings.now());
        (self.transports.modules.iter()).for_each(|module| module.flush());
    }

    /// Whether a send follows others to the same peer so closely that more are likely.
    pub(super) fn continues_burst(&mut self, partner: &mut Partner, blocking: bool) -> bool {
        if !(partner.channel.as_ref()).is_some_and(|channel| channel.keeps()) {
            return false;
        }
        let (bursts, burst) = (&mut self.bursts, &mut partner.burst);
        if burst.number != bursts.number {
            // The clock is read from the second send on, so that a lone one does not wait for it.
            self.wire.held = true;
            *burst = Burst {
                number: bursts.number,
                ..Burst::default()
            };
            return false;
        }
        let now = self.wire.surroundings.now();
        bursts.end_absence(|| now);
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
        let holds = burst.len > BLOCKING_UNHELD && now >= bursts.wary_until;
        bursts.held_at = holds.then_some(now);
        holds
    }

    /// Notes that a blocking send is over, so that its system call does not count as a gap.
    #[inline]
    pub(super) fn end_blocking_send(&mut self, partner: &mut Partner) {
        if partner.burst.len > 0 {
            partner.burst.last = self.wire.surroundings.now();
            if let Some(held_at) = &mut self.bursts.held_at {
                *held_at = partner.burst.last;
            }
        }
    }
}
