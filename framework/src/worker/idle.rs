//! What an idle wait does with its processor: how long it spins and yields, and where it runs.

use std::time::Duration;

/// A rank that shares processors moves to its own after this many yields.
const YIELDS_PER_MOVE: u32 = 256;
const SLOW_YIELD: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Sleeping is ten times slower than a quick yield, so a stray slow one must not cause it.
const SLOW_YIELDS_BEFORE_PAUSE: u32 = 6;
/// This many quick yields in a row make up for the slow ones.
const QUICK_YIELDS_TO_RECOVER: u32 = 8;

/// A loop of tests yields in so many idle calls in a row, and then ever more seldom.
const EAGER_YIELDS: u32 = 16;

/// How a call that need not wait gives way to other processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    None,
    Yield,
    /// The program spins, and [`Yields`] must hear how long the yield took.
    TimedYield,
    /// The program spins, and a yield would lose a whole time slice.
    Sleep,
}

/// How long an idle wait keeps the processor. The default is to sleep at once.
#[derive(Clone, Copy, Default)]
pub(crate) struct IdlePolicy {
    /// Idle rounds before it starts to yield.
    pub spins: u32,
    /// How long it yields before it sleeps.
    pub yielding: Duration,
    /// This rank's place among those of its host, and their number, if they outnumber its processors.
    pub place: Option<(usize, usize)>,
}

/// Notices when yielding gives whole time slices away.
///
/// A yield to a process that computes returns only when its slice ends, whereas a sleeper that is
/// woken runs at once. So after slow yields, waits sleep instead for a while.
#[derive(Default)]
pub(crate) struct Yields {
    count: u32,
    /// Slow yields with few quick ones between them.
    slow: u32,
    quick: u32,
    paused_until: Duration,
    /// The tests in a row that have found nothing.
    idle_tests: u32,
}

impl Yields {
    pub fn are_allowed(&self, now: Duration) -> bool {
        now >= self.paused_until
    }

    /// Counts a test among ranks that share processors. Returns whether it should yield if it has
    /// found nothing: a rank that has yielded often in vain may not be waiting at all.
    pub fn is_due_in_loop(&mut self, busy: bool) -> bool {
        self.idle_tests = if busy {
            0
        } else {
            self.idle_tests.saturating_add(1)
        };
        self.idle_tests <= EAGER_YIELDS || self.idle_tests.is_power_of_two()
    }

    /// Counts a wait's yield. Returns whether the rank should first move to the processor of its place.
    ///
    /// Ranks that keep yielding look cache-hot to the kernel, which then leaves five on one core and
    /// three on the other. Binding them would also hold those that compute, so they only move.
    pub fn is_move_due(&mut self) -> bool {
        self.count = self.count.wrapping_add(1);
        self.count.is_multiple_of(YIELDS_PER_MOVE)
    }

    pub fn note(&mut self, before: Duration, after: Duration) {
        let taken = after - before;
        if taken < SLOW_YIELD {
            self.quick = self.quick.saturating_add(1);
            return;
        }
        let in_a_row = std::mem::take(&mut self.quick) < QUICK_YIELDS_TO_RECOVER;
        self.slow = if in_a_row {
            self.slow.saturating_add(1)
        } else {
            1
        };
        if let Some(excess) = self.slow.checked_sub(SLOW_YIELDS_BEFORE_PAUSE) {
            // The pause starts short, and grows while the contention lasts.
            self.paused_until = after + (taken * (excess + 1)).min(LONGEST_PAUSE);
        }
    }
}
