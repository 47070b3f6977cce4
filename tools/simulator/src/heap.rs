//! Counts the heap of the rank that is running. The allocator serves every program that uses this crate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Bytes as the C library's allocator takes them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Heap {
    pub live: isize,
    pub peak: isize,
}

thread_local!(static CURRENT: Cell<Heap> = const { Cell::new(Heap { live: 0, peak: 0 }) });

/// Makes `heap` the one that is counted, and returns the one that was.
pub(crate) fn switch_to(heap: Heap) -> Heap {
    CURRENT.replace(heap)
}

pub(crate) fn current() -> Heap {
    CURRENT.get()
}

/// Runs `body`, which must not call MPI, without counting its memory as the rank's.
pub fn uncounted<R>(body: impl FnOnce() -> R) -> R {
    let heap = current();
    let result = body();
    switch_to(heap);
    result
}

fn count(size: usize, sign: isize) {
    let Heap { live, peak } = current();
    let live = live + sign * (size + 8).next_multiple_of(16).max(32) as isize;
    let peak = peak.max(live);
    switch_to(Heap { live, peak });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(layout.size(), -1);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}
