//! Adds the idle time of waits to the report of `mpirun --report`.

use crate::runtime::Runtime;

/// Reading the clock takes as long as a few polls, and would delay the message that ends the wait.
const POLLS_PER_LAP: u32 = 16;

/// Times one wait. It reads the clock only while the wait is idle, never after its event.
#[derive(Default)]
pub struct WaitTimer {
    polls: u32,
    /// When the last lap ended; 0 before the first.
    last: u64,
}

impl WaitTimer {
    /// Notes a poll, which was idle unless it was `busy`.
    #[inline(always)]
    pub fn note_poll(&mut self, busy: bool) {
        if busy {
            *self = Self::default();
        } else if let Some(traffic) = Runtime::current().traffic.get() {
            if self.polls.is_multiple_of(POLLS_PER_LAP) {
                self.last = traffic.add_wait(self.last);
            }
            self.polls = self.polls.wrapping_add(1);
        }
    }

    /// Times a yield or a sleep.
    pub(super) fn time(&mut self, runtime: &Runtime, pause: impl FnOnce()) {
        let Some(traffic) = runtime.traffic.get() else {
            return pause();
        };
        self.last = traffic.add_wait(self.last);
        traffic.set_asleep(self.last);
        pause();
        traffic.set_asleep(0);
        self.last = traffic.add_wait(self.last);
    }
}
