//! Every way in which an address comes to lead to other pages.

mod support;

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, thread};
use support::*;
use trunkline_rcache::Limits;

/// Caches 8 pages in two caches, and expects `change` to cost each one registration.
#[track_caller]
fn is_noticed(change: impl Fn(Memory)) {
    let (_turn, mut ports, memory) = (turn(), [Port::new(), Port::new()], Memory::map(8));
    for _ in 0..3 {
        for port in &mut ports {
            assert!(!port.hits(memory.all()) && port.hits(memory.all()));
        }
        change(memory);
    }
}

fn attach_over(memory: Memory) {
    // SAFETY: the memory is the test's own.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, memory.len, 0o600);
        let at = libc::shmat(id, memory.start as _, libc::SHM_REMAP);
        libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
        assert_eq!(at as usize, memory.start);
    }
}

#[test]
fn the_oracle_sees_a_stale_registration() {
    let (_turn, memory) = (turn(), Memory::map(4));
    let pin = Pin::new(memory.all(), 0).unwrap();
    assert!(pin.is_current(memory.all()));
    memory.advise(2..3, libc::MADV_DONTNEED);
    assert!(pin.is_current(memory.pages(0..2)) && !pin.is_current(memory.all()));
}

#[test]
fn unmapping_and_mapping_over() {
    is_noticed(|memory| {
        memory.unmap();
        Memory::map_with(memory.start, 8, ANONYMOUS | libc::MAP_FIXED_NOREPLACE, -1);
    });
    is_noticed(|memory| memory.replace(3..4));
}

#[test]
fn discarding() {
    is_noticed(|memory| memory.advise(7..8, libc::MADV_DONTNEED));
    is_noticed(|memory| memory.advise(0..1, libc::MADV_FREE));
}

#[test]
fn moving_away_and_onto() {
    is_noticed(|memory| _ = memory.remap(8, libc::MREMAP_DONTUNMAP, 0));
    is_noticed(|memory| _ = Memory::map(8).remap(8, libc::MREMAP_FIXED, memory.start));
}

#[test]
fn shared_memory_that_is_attached_without_an_event() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(16));
    assert!(!port.hits(memory.pages(0..4)));
    attach_over(memory);
    memory.replace(0..16);
    // This watches the first pages again too.
    assert!(!port.hits(memory.pages(8..12)) && !port.hits(memory.pages(0..4)));
    attach_over(memory);
    assert!(!port.hits(memory.pages(0..4)) && !port.hits(memory.pages(0..4)));
}

#[test]
fn trimming_the_heap() {
    let (_turn, mut port) = (turn(), Port::new());
    let len = 9 * page() as isize;
    for _ in 0..3 {
        // SAFETY: only the main thread's `malloc` uses the break, and that thread waits.
        let start = (unsafe { libc::sbrk(len) } as usize).next_multiple_of(page());
        assert!(!port.hits(start..start + 8 * page()) && port.hits(start..start + 8 * page()));
        // SAFETY: as above.
        unsafe { libc::sbrk(-len) };
    }
}

#[test]
fn memory_with_a_file_is_not_cached() {
    let (_turn, mut port, file) = (turn(), Port::new(), tempfile::tempfile().unwrap());
    for sharing in [libc::MAP_SHARED, libc::MAP_PRIVATE] {
        let memory = Memory::map_with(0, 4, sharing, file.as_raw_fd());
        for _ in 0..100 {
            file.set_len(0).unwrap();
            file.set_len(memory.len as u64).unwrap();
            assert!(!port.hits(memory.all()));
        }
    }
    let shared = Memory::map_with(0, 4, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1);
    assert!(!port.hits(shared.all()));
    shared.advise(0..4, libc::MADV_REMOVE);
    assert!(!port.hits(shared.all()));
    shared.replace(0..4);
    assert!((0..100).any(|_| port.hits(shared.all())), "a refusal ends");
}

#[test]
fn protection_keeps_the_pages_and_a_buffer_may_span_mappings() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(8));
    assert!(!port.hits(memory.all()));
    memory.protect(0..8, libc::PROT_READ);
    memory.protect(0..8, READ_WRITE);
    memory.advise(2..5, libc::MADV_DONTDUMP);
    assert!(port.hits(memory.all()));
    let constant = Memory::map(2);
    constant.protect(0..2, libc::PROT_READ);
    let handle = port.acquire(constant.all(), 4).unwrap();
    assert_eq!(port.cache.get(handle).unwrap().access, 4);
}

#[test]
fn stacks() {
    let (_turn, mut port) = (turn(), Port::new());
    for _ in 0..4 {
        let on_stack = || {
            let mut buffer = [0u8; 1 << 18];
            let start = (buffer.as_mut_ptr() as usize).next_multiple_of(page());
            port.hits(start..start + page());
            assert!(port.hits(start..start + page()));
        };
        thread::scope(|scope| scope.spawn(on_stack).join().unwrap());
    }
}

#[test]
fn more_changes_than_the_monitor_can_hold() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(8));
    assert!(!port.hits(memory.pages(0..4)));
    memory.advise(0..1, libc::MADV_DONTNEED);
    (0..1100).for_each(|_| memory.advise(7..8, libc::MADV_DONTNEED));
    assert!(!port.hits(memory.pages(0..4)) && port.hits(memory.pages(0..4)));
}

#[test]
fn purging_unpins_what_is_unmapped_and_unused() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(8));
    let held = port.acquire(memory.pages(0..2), 0).unwrap();
    port.hits(memory.pages(4..8));
    memory.unmap();
    while PINNED.load(SeqCst) != 2 * page() {
        port.cache.purge();
        thread::yield_now();
    }
    port.cache.release(held);
    assert_eq!(PINNED.load(SeqCst), 0);
}

#[test]
fn watching_splits_no_mapping() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(64));
    let mappings = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .lines()
            .count()
    };
    let before = mappings();
    (0..16).for_each(|n| assert!(!port.hits(memory.pages(4 * n..4 * n + 2))));
    assert_eq!(mappings(), before);
    assert!(!port.hits(memory.remap(256, 0, 0).pages(0..128)));
}

/// The threads keep taking the addresses that the others have just given up.
#[test]
fn threads_that_reuse_each_others_addresses() {
    let _turn = turn();
    let limits = Limits {
        bytes: usize::MAX,
        entries: 48,
    };
    let ports = [0, 1].map(|_| std::sync::Mutex::new(Port::with(limits)));
    let play = |seed| {
        let (mut random, mut memory) = (fastrand::Rng::with_seed(seed), Memory::map(8));
        let mut hits = 0;
        for _ in 0..4000 {
            let first = random.usize(0..8);
            let pages = first..random.usize(first + 1..=8);
            match random.u8(0..12) {
                0..3 => {
                    memory.unmap();
                    memory = Memory::map(8);
                }
                3 => memory.advise(pages, libc::MADV_DONTNEED),
                4 => memory.replace(pages),
                5 => {
                    let (start, len) = (memory.pages(pages).start, page());
                    let to = memory.start + (first + 3) % 8 * len;
                    Memory { start, len }.remap(1, libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP, to);
                }
                _ => {
                    let mut port = ports[random.usize(0..2)].lock().unwrap();
                    hits += usize::from(port.hits(memory.pages(pages)));
                }
            }
        }
        hits
    };
    let hits: usize = thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|seed| scope.spawn(move || play(seed)));
        threads.into_iter().map(|it| it.join().unwrap()).sum()
    });
    assert!(hits > 100, "only {hits} hits");
}
