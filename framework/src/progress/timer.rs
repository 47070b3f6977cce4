//! Adds the idle time of waits to the report of `mpirun --report`.

use crate::profile::Thread;
use crate::runtime::Runtime;
use crate::traffic::Traffic;

/// Reading the clock takes as long as a few polls, and would delay the message that ends the wait.
const POLLS_PER_LAP: u32 = 16;

/// Times one wait. It reads the clock only while the wait is idle, never after its event.
#[derive(Default)]
pub struct WaitTimer {
    polls: u32,
    /// Whether the partner has come and data is on its way, once that has been asked. Only an
    /// event changes it, and that ends the timer.
    is_moving: Option<bool>,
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
                self.lap(traffic);
            }
            self.polls = self.polls.wrapping_add(1);
        }
    }

    /// Times a yield or a sleep.
    pub(super) fn time(&mut self, runtime: &Runtime, pause: impl FnOnce()) {
        let Some(traffic) = runtime.traffic.get() else {
            return pause();
        };
        self.is_moving = Some(runtime.is_moving_data());
        self.lap(traffic);
        traffic.set_asleep(self.last);
        pause();
        traffic.set_asleep(0);
        self.lap(traffic);
    }

    #[cold]
    #[inline(never)]
    fn lap(&mut self, traffic: &Traffic) {
        let since = self.last;
        self.last = traffic.add_wait(since);
        match Thread::in_call() {
            Some(thread) if since == 0 => thread.begin_idle(self.last, traffic.round_trip()),
            Some(thread) => {
                // A short wait is not worth asking about.
                if self.is_moving.is_none() && self.polls > 4 * POLLS_PER_LAP {
                    self.is_moving = Some(Runtime::current().is_moving_data());
                }
                thread.add_idle(since, self.last, self.is_moving == Some(true));
            }
            None => {}
        }
    }
}
