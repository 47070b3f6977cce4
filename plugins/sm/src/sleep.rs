//! The flags in a segment that let a process sleep without missing a wake-up.
//!
//! The sleeper announces itself, fences, and looks for work once more. Whoever makes work publishes
//! it, fences, and looks for a sleeper. At least one of them sees the other.

use crate::sync::{AtomicU32, AtomicU64, fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;
use trunkline_plugin_sdk::PeerId;

/// Whether a segment's owner sleeps until a frame comes.
///
/// Every write is a swap: loom does not order a plain store against a concurrent swap.
#[derive(Default)]
#[repr(C)]
pub struct Sleeper(AtomicU32);

impl Sleeper {
    /// The caller then looks for work once more.
    pub fn announce(&self) {
        self.0.swap(1, Relaxed);
        // Pairs with the fence in `take`.
        fence(SeqCst);
    }

    pub fn withdraw(&self) {
        self.0.swap(0, Relaxed);
    }

    /// Whether the caller, who has published work, must wake the owner.
    ///
    /// The fence would make every send wait for its cache line. It is left out if the owner is
    /// `fencing_for_us`, with a `membarrier` after it announces.
    #[inline(always)]
    pub fn take(&self, fencing_for_us: bool) -> bool {
        if fencing_for_us {
            compiler_fence(SeqCst);
        } else {
            // Pairs with the fence in `announce`.
            fence(SeqCst);
        }
        self.0.load(Relaxed) != 0 && self.0.swap(0, Relaxed) != 0
    }
}

/// The writers that sleep until a segment's rings have room.
#[repr(C)]
pub struct Waiters<const PLACES: usize> {
    any: AtomicU32,
    /// The complement of each waiter's id, so that 0 is a free place.
    places: [AtomicU64; PLACES],
}

impl<const PLACES: usize> Waiters<PLACES> {
    #[cfg(loom)]
    pub fn new() -> Self {
        Self {
            any: AtomicU32::new(0),
            places: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    /// The caller then looks for room once more. Returns false if the list is full.
    pub fn join(&self, id: PeerId) -> bool {
        // Each starts at a place of its own, so that hundreds find one at the first try.
        let (before, after) = self.places.split_at((id % PLACES as u64) as usize);
        let listed = after.iter().chain(before).any(|place| {
            place
                .compare_exchange(0, !id, Relaxed, Relaxed)
                .map_or_else(|found| found == !id, |_| true)
        });
        // Pairs with the swap in `wake_all`, which must see the place.
        self.any.swap(1, Release);
        // Pairs with the fence in `wake_all`.
        fence(SeqCst);
        listed
    }

    /// Called after room was published.
    #[inline]
    pub fn wake_all(&self, wake: impl FnMut(PeerId)) {
        self.wake_some(&mut 0, usize::MAX, wake);
    }

    /// Wakes at most so many, from the place `next` on, and moves that past them. Returns whether
    /// some may be left, for whom the caller must call again.
    #[inline]
    pub fn wake_some(&self, next: &mut usize, most: usize, mut wake: impl FnMut(PeerId)) -> bool {
        // Pairs with the fence in `join`.
        fence(SeqCst);
        if self.any.load(Relaxed) == 0 || self.any.swap(0, Acquire) == 0 {
            return false;
        }
        let waiting = (*next..PLACES).chain(0..*next);
        let waiting = waiting.filter(|&place| self.places[place].load(Relaxed) != 0);
        for (woken, place) in waiting.enumerate() {
            if woken == most {
                *next = place;
                self.any.swap(1, Relaxed);
                return true;
            }
            wake(!self.places[place].swap(0, Relaxed));
        }
        false
    }
}
