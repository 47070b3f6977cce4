//! Lets the calls of one communicator use its shared memory one after the other.
//!
//! Messages are kept apart by their tags, but shared memory has none. A call therefore waits for
//! its [`Turn`], and drops that to let the call with the next number in.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Poll, Waker};

use trunkline_framework::{Guarded, note_activity};

/// A call number that is never reached.
pub(crate) const NEVER: u64 = u64::MAX;

pub(crate) struct Turns {
    /// The call whose turn it is. Calls before the first such take no turn.
    current: AtomicU64,
    waiting: Guarded<BTreeMap<u64, Waker>>,
    /// How many numbers [`next_number`](Self::next_number) has given out.
    numbered: AtomicU64,
}

pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    next: u64,
}

impl Turns {
    pub fn starting_at(first: u64) -> Self {
        let (current, waiting) = (first.into(), Guarded::default());
        Self {
            current,
            waiting,
            numbered: first.into(),
        }
    }

    /// A number for a call that has none. Callers take turns elsewhere, which orders them.
    pub fn next_number(&self) -> u64 {
        self.numbered.fetch_add(1, Relaxed)
    }

    /// The turn of the call `number`, or `None` if it takes none.
    #[inline]
    pub fn try_take(&self, number: u64) -> Poll<Option<Turn<'_>>> {
        // Pairs with the store in `Turn::drop`.
        let current = self.current.load(Acquire);
        if number > current {
            return Poll::Pending;
        }
        let (turns, next) = (self, number + 1);
        Poll::Ready((number == current).then(|| Turn { turns, next }))
    }

    /// Waits until [`try_take`](Self::try_take) is ready.
    pub fn take(&self, number: u64) -> impl Future<Output = Option<Turn<'_>>> {
        poll_fn(move |context| {
            self.waiting.with(|waiting| {
                let turn = self.try_take(number);
                if turn.is_pending() {
                    waiting.insert(number, context.waker().clone());
                }
                turn
            })
        })
    }

    #[inline(never)]
    fn wake_up_to(&self, number: u64) {
        self.waiting.with(|waiting| {
            while let Some(first) = waiting.first_entry().filter(|it| *it.key() <= number) {
                first.remove().wake();
            }
        });
        // A blocking call has no waker that does anything.
        note_activity();
    }
}

impl Turn<'_> {
    /// Lets all later calls run without a turn, once this one is dropped.
    pub fn make_last(&mut self) {
        self.next = NEVER;
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the load in `try_take`.
        self.turns.current.store(self.next, Release);
        if self.turns.waiting.with(|waiting| !waiting.is_empty()) {
            self.turns.wake_up_to(self.next);
        }
    }
}
