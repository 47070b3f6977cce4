//! The thread that reads the kernel's events, and the ring in which it leaves them.
//!
//! A thread that unmaps watched memory stays in the kernel until its event is read, and may hold any
//! lock meanwhile, `malloc`'s too. So the monitor never locks, allocates or waits for room.

use crate::kernel;
use crate::maps::{mappings, page_size};
use crate::unavailable::Unavailable;
use crate::userfaultfd::{Event, Probe, Userfaultfd};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Arc, Barrier, Once};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem, process};

/// After more changes than this between two looks, all entries are dropped.
const RING: usize = 1024;
/// Marks a discard, in the unused low bit of a range's start.
const DISCARDED: usize = 1;

static CHANGES: [[AtomicUsize; 2]; RING] = [const { [const { AtomicUsize::new(0) }; 2] }; RING];
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
static TAKEN: AtomicUsize = AtomicUsize::new(0);
/// Set from before an event is read until it is in the ring.
static IS_READING: AtomicBool = AtomicBool::new(false);

/// The descriptors that a forked child closes.
static DESCRIPTORS: [AtomicI32; 2] = [const { AtomicI32::new(-1) }; 2];
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub enum Change {
    /// The mapping is gone, or is another.
    Unmapped(Range<usize>),
    /// The mapping stays, with other pages.
    Discarded(Range<usize>),
    /// The ring has overflowed.
    Unknown,
}

#[inline]
pub fn has_changes() -> bool {
    WRITTEN.load(Relaxed) != TAKEN.load(Relaxed)
}

/// Whether this process is a child that has inherited a monitor's state, but not its thread.
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

struct Shared {
    userfaultfd: Userfaultfd,
    stop: EventFd,
    has_started: Barrier,
}

/// At most one exists at a time.
pub struct Monitor {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Monitor {
    pub fn start() -> Result<Self, Unavailable> {
        static AT_FORK: Once = Once::new();
        // SAFETY: the handler is async-signal-safe, and `dlclose` removes it with its library.
        AT_FORK
            .call_once(|| unsafe { _ = libc::pthread_atfork(None, None, Some(leave_to_parent)) });
        let shared = Arc::new(Shared {
            userfaultfd: kernel::open_userfaultfd()?,
            stop: EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map_err(io::Error::from)?,
            has_started: Barrier::new(2),
        });
        // The program's signal handlers must not run on the thread, which inherits this mask.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let (mask, theirs) = (mask.map_err(io::Error::from)?, shared.clone());
        let thread = (thread::Builder::new().name("tl-rcache".into())).spawn(move || run(&theirs));
        let _ = mask.thread_set_mask();
        let thread = Some(thread?);
        // A thread allocates as it starts, so nothing may be watched before.
        shared.has_started.wait();
        DESCRIPTORS[0].store(shared.userfaultfd.as_fd().as_raw_fd(), SeqCst);
        DESCRIPTORS[1].store(shared.stop.as_raw_fd(), SeqCst);
        Ok(Self {
            shared,
            thread,
            process: process::id(),
        })
    }

    pub fn userfaultfd(&self) -> &Userfaultfd {
        &self.shared.userfaultfd
    }

    /// Whether every event that had been read before this call is in the ring.
    pub fn has_published(&self) -> bool {
        !IS_READING.load(SeqCst)
    }

    pub fn next_change(&mut self) -> Option<Change> {
        let taken = TAKEN.load(Relaxed);
        if taken == WRITTEN.load(SeqCst) {
            return None;
        }
        let [start, end] = CHANGES[taken % RING].each_ref().map(|it| it.load(SeqCst));
        let written = WRITTEN.load(SeqCst);
        if written.wrapping_sub(taken) >= RING {
            TAKEN.store(written, Relaxed);
            return Some(Change::Unknown);
        }
        TAKEN.store(taken.wrapping_add(1), Relaxed);
        Some(match start & DISCARDED {
            0 => Change::Unmapped(start..end),
            _ => Change::Discarded(start - DISCARDED..end),
        })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if process::id() != self.process {
            return mem::forget(self.thread.take());
        }
        // Closing is not enough: a child made without `fork`'s handlers keeps the descriptor open,
        // and whoever unmapped watched memory would wait for that child's end.
        let userfaultfd = self.userfaultfd();
        for mapping in mappings().into_iter().flatten() {
            let first_page = mapping.range.start..mapping.range.start + page_size();
            if mapping.is_anonymous && userfaultfd.probe(&first_page) != Probe::Unwatched {
                userfaultfd.unregister(&mapping.range);
            }
        }
        // An unmapping that began before may have yet to send its event.
        let nowhere = 0..page_size();
        for _ in (0..1000).take_while(|_| userfaultfd.probe(&nowhere) == Probe::Changing) {
            thread::sleep(Duration::from_millis(1));
        }
        if self.shared.stop.write(1).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
        DESCRIPTORS.iter().for_each(|it| it.store(-1, SeqCst));
        TAKEN.store(WRITTEN.load(SeqCst), Relaxed);
    }
}

fn run(shared: &Shared) {
    shared.has_started.wait();
    let mut waited_for = [shared.userfaultfd.as_fd(), shared.stop.as_fd()]
        .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    loop {
        if poll(&mut waited_for, PollTimeout::NONE).is_err() {
            continue;
        }
        // Without an event, it has been told to stop, or the program has closed its descriptors.
        if waited_for[0].revents() != Some(PollFlags::POLLIN) {
            return;
        }
        IS_READING.store(true, SeqCst);
        match shared.userfaultfd.read() {
            Some(Event::Unmapped(range)) => publish(range.start, range.end),
            Some(Event::Discarded(range)) => publish(range.start | DISCARDED, range.end),
            Some(Event::Moved { from, to }) => {
                publish(from.start, from.end);
                publish(to.start, to.end);
            }
            None => {}
        }
        IS_READING.store(false, SeqCst);
    }
}

fn publish(start: usize, end: usize) {
    let written = WRITTEN.load(Relaxed);
    CHANGES[written % RING][0].store(start, SeqCst);
    CHANGES[written % RING][1].store(end, SeqCst);
    WRITTEN.store(written.wrapping_add(1), SeqCst);
}

/// The kernel watches none of a child's memory, and the descriptor would act on the parent's.
extern "C" fn leave_to_parent() {
    for descriptor in DESCRIPTORS.iter().map(|it| it.swap(-1, Relaxed)) {
        if descriptor >= 0 {
            IS_FORKED.store(true, Relaxed);
            // SAFETY: its owner is never used or dropped once `IS_FORKED` is set.
            unsafe { libc::close(descriptor) };
        }
    }
}
