//! Hits, merging and limits.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use support::*;
use trunkline_rcache::{Cache, Handle, LOCAL_WRITE, Limits};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it hands everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_hit_neither_registers_nor_allocates() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(16));
    assert!(!port.hits(memory.pages(0..16)));
    let before = ALLOCATIONS.get();
    assert!(port.hits(memory.pages(0..16)));
    assert!(port.hits(memory.start + 5..memory.start + 3 * page() + 7));
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn an_entry_serves_subsets_of_its_access_and_gains_more() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(64));
    let mut access_for = |pages, access| {
        let handle = port.acquire(memory.pages(pages), access).unwrap();
        let given = port
            .cache
            .get(Handle::from(u64::from(handle)))
            .unwrap()
            .access;
        port.cache.release(handle);
        assert!(port.cache.get(handle).is_none());
        (given, port.registered)
    };
    assert_eq!(access_for(0..64, 4), (4 | LOCAL_WRITE, 1));
    assert_eq!(access_for(3..4, 2), (6 | LOCAL_WRITE, 2));
    assert_eq!(access_for(0..64, 4), (6 | LOCAL_WRITE, 2));
}

#[test]
fn overlapping_buffers_merge_within_bounds() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(256));
    assert!(!port.hits(memory.pages(8..16)) && !port.hits(memory.pages(4..12)));
    assert!(port.hits(memory.pages(4..16)));
    assert_eq!(PINNED.load(SeqCst), 12 * page());
    assert!(!port.hits(memory.pages(15..20)), "it shares just one page");
    assert_eq!(PINNED.load(SeqCst), 17 * page());
    for first in (32..248).step_by(4) {
        port.hits(memory.pages(first..first + 8));
    }
    assert!(port.longest <= 32 * page());
    assert!(
        (32..248)
            .step_by(4)
            .all(|it| port.hits(memory.pages(it..it + 8)))
    );
}

#[test]
fn the_least_recently_used_go_at_either_limit() {
    let _turn = turn();
    for (bytes, entries) in [(usize::MAX, 3), (6 * page(), 100)] {
        let (mut port, memory) = (Port::with(Limits { bytes, entries }), Memory::map(8));
        let hits = [0, 1, 2, 0, 3, 0, 2, 3, 1].map(|n| port.hits(memory.pages(2 * n..2 * n + 2)));
        assert_eq!(hits.map(u8::from), [0, 0, 0, 1, 0, 1, 1, 1, 0]);
        let held = [0, 2, 4, 6].map(|n| port.acquire(memory.pages(n..n + 2), 0).unwrap());
        assert_eq!(PINNED.load(SeqCst), 8 * page());
        held.into_iter().for_each(|it| port.cache.release(it));
        assert_eq!(PINNED.load(SeqCst), 6 * page());
    }
    assert_eq!(PINNED.load(SeqCst), 0);
}

#[test]
fn lack_of_memory_evicts_from_every_cache() {
    let (_turn, memory) = (turn(), Memory::map(32));
    let (mut first, mut second) = (Port::new(), Port::new());
    LOCK_LIMIT.store(12 * page(), SeqCst);
    let held = first.acquire(memory.pages(0..4), 0).unwrap();
    assert!(!first.hits(memory.pages(4..8)) && !first.hits(memory.pages(8..12)));
    assert!(!second.hits(memory.pages(12..16)));
    assert!(first.hits(memory.pages(8..12)), "only the oldest went");
    let refusal = second.acquire(memory.pages(16..32), 0).unwrap_err();
    assert_eq!(refusal.kind(), io::ErrorKind::OutOfMemory);
    assert!(
        first
            .cache
            .get(held)
            .unwrap()
            .is_current(memory.pages(0..4))
    );
    assert!(!second.hits(memory.pages(16..24)));
    trunkline_rcache::evicting(1, || Pin::new(memory.pages(24..32), 0)).unwrap();
}

#[test]
fn an_uncached_one_keeps_nothing() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(4));
    port.cache = Cache::uncached();
    assert!(!port.cache.is_caching());
    assert!(!port.hits(memory.pages(0..4)) && !port.hits(memory.pages(0..4)));
    assert_eq!(PINNED.load(SeqCst), 0);
}
