//! The memory that the ranks of a window share on one host.
//!
//! Each of them has a *slot*, in the order of their ranks. The memory begins with every slot's
//! [`Locks`] and [`Entry`], so no rank keeps a table of its own. The segments follow.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::layout::Layout;
use super::memory::{Memory, PAGE};
use super::numa::keep_near;
use super::reduce::unanimous;
use super::segment::Segment;
use super::shared_lock::SharedLock;
use super::update::UpdateLock;
use super::wire::{LOCK_FREED, RELEASED};
use crate::raw::{Comm, Result};

const SEVERAL: u64 = u32::MAX as u64;

/// A slot's locks. Zero is unlocked.
///
/// A waiter writes `awaits` or `serves_waiters`, then `wanted`, and then reads `epoch`; a holder
/// does the reverse. All of that is `SeqCst`, so one of them sees the other.
#[repr(C, align(128))]
pub(super) struct Locks {
    /// The lock of `MPI_Win_lock`.
    pub epoch: SharedLock,
    /// Whether somebody may have registered as a waiter for this lock.
    pub wanted: AtomicBool,
    /// Whether this rank has registered as a waiter for its own lock, for origins on other hosts.
    /// Whoever clears that owes it a message.
    pub serves_waiters: AtomicBool,
    /// One more than the slot for whose lock this rank has registered as a waiter.
    awaits: AtomicU32,
    /// The shared locks that this rank holds or wants, if its death could leave survivors. The lower
    /// half counts them, and the upper one names their slot or is `SEVERAL`.
    reads: AtomicU64,
    pub updates: UpdateLock,
}

impl Locks {
    /// Fails if another thread of this rank has registered as a waiter.
    pub fn register_waiter(&self, slot: usize) -> bool {
        let mark = slot as u32 + 1;
        self.awaits
            .compare_exchange(0, mark, SeqCst, Relaxed)
            .is_ok()
    }

    /// Only one caller succeeds. Unless that is the waiter itself, it owes the waiter a message.
    pub fn unregister_waiter(&self, slot: usize) -> bool {
        let mark = slot as u32 + 1;
        self.awaits
            .compare_exchange(mark, 0, SeqCst, SeqCst)
            .is_ok()
    }

    pub fn count_read(&self, slot: usize, change: i32) {
        let counted = |reads: u64| {
            let is_alone = reads as u32 == 0 || reads >> 32 == slot as u64;
            let mark = if is_alone { slot as u64 } else { SEVERAL };
            Some(mark << 32 | u64::from((reads as u32).wrapping_add_signed(change)))
        };
        let _always = self.reads.fetch_update(SeqCst, SeqCst, counted);
    }

    pub fn may_be_reading(&self, slot: usize) -> bool {
        let reads = self.reads.load(SeqCst);
        reads as u32 > 0 && [slot as u64, SEVERAL].contains(&(reads >> 32))
    }
}

/// A slot's rank writes it before the vote that ends [`Mapped::share`], and nobody does after that.
#[repr(C)]
struct Entry {
    /// In the window.
    rank: usize,
    offset: usize,
    len: usize,
    unit: usize,
}

/// This rank's mapping.
#[derive(Clone)]
pub(super) struct Mapped {
    /// The addresses of the two tables, and that from which the segments' offsets count.
    locks: usize,
    entries: usize,
    start: usize,
    pub slots: usize,
    pub own_slot: usize,
    _memory: Arc<Memory>,
}

/// The tag of the message which says that the lock of `slot` is free. Each lock has its own, so
/// that threads which wait for different ones get their own messages.
pub(super) fn released_tag(slot: usize) -> i32 {
    RELEASED + slot as i32
}

impl Mapped {
    /// Gives the ranks of `host` memory from `map`, or gives none to any. This one has `rank` in the
    /// window. Collective.
    pub fn share(
        host: &Comm,
        rank: usize,
        layout: &Layout,
        map: fn(&Comm, usize) -> Result<Option<Memory>>,
    ) -> Result<Option<Self>> {
        let (slots, own_slot) = (host.size(), host.rank() as usize);
        // After the tables, one word tells by how much all contiguous segments are shifted.
        let entries = slots * size_of::<Locks>();
        let common_shift = entries + slots * size_of::<Entry>();
        let head = (common_shift + size_of::<usize>()).next_multiple_of(PAGE);
        let mut memory = map(host, head + layout.len)?;
        if let Some(base) = memory.as_ref().map(Memory::base) {
            let own = layout.own;
            let shift = (base as usize + head + layout.offset).wrapping_neg() % own.alignment;
            let entry = Entry {
                rank,
                offset: layout.offset + if layout.is_contiguous { 0 } else { shift },
                len: own.len,
                unit: own.unit,
            };
            let start = base as usize + head + entry.offset;
            // SAFETY: both lie in the head, where nobody reads before the vote. Each has one
            // writer, since only one segment is the first that has bytes.
            unsafe {
                base.add(entries).cast::<Entry>().add(own_slot).write(entry);
                if layout.is_contiguous && layout.offset == 0 && own.len > 0 {
                    base.add(common_shift).cast::<usize>().write(shift);
                }
            }
            // A shift of all segments, which is not known yet, would misplace only their ends.
            keep_near(start..start + own.len);
        }
        let agreed = unanimous(host, memory.is_some())?;
        memory.iter_mut().for_each(Memory::withdraw);
        Ok(memory.filter(|_| agreed).map(|memory| {
            // SAFETY: it lies in the head, and its writer has voted.
            let shift = unsafe { memory.base().add(common_shift).cast::<usize>().read() };
            let base = memory.base() as usize;
            Self {
                locks: base,
                entries: base + entries,
                start: base + head + shift,
                slots,
                own_slot,
                _memory: Arc::new(memory),
            }
        }))
    }

    #[inline(always)]
    fn entries(&self) -> &[Entry] {
        // SAFETY: the memory has so many there, which no longer change.
        unsafe { std::slice::from_raw_parts(self.entries as *const Entry, self.slots) }
    }

    #[inline(always)]
    pub fn locks(&self, slot: usize) -> &Locks {
        // SAFETY: the memory has so many there. They began as zeros, and are all atomic.
        unsafe { &std::slice::from_raw_parts(self.locks as *const Locks, self.slots)[slot] }
    }

    pub fn own_locks(&self) -> &Locks {
        self.locks(self.own_slot)
    }

    #[inline(always)]
    pub fn segment(&self, slot: usize) -> Segment {
        let entry = &self.entries()[slot];
        Segment {
            base: self.start + entry.offset,
            len: entry.len,
            unit: entry.unit,
        }
    }

    /// The window's rank in `slot`.
    pub fn rank(&self, slot: usize) -> usize {
        self.entries()[slot].rank
    }

    pub fn slot_of(&self, rank: usize) -> Option<usize> {
        (self.entries().binary_search_by_key(&rank, |it| it.rank)).ok()
    }

    /// Unregisters all who wait for the lock of `slot`, and has `tell` send each a message with a tag.
    #[inline]
    pub fn wake_waiters(&self, slot: usize, tell: impl Fn(usize, i32)) {
        let locks = self.locks(slot);
        if !locks.wanted.load(SeqCst) {
            return;
        }
        locks.wanted.store(false, SeqCst);
        if locks.serves_waiters.swap(false, SeqCst) {
            tell(self.rank(slot), LOCK_FREED);
        }
        for waiter in (0..self.slots).filter(|&it| self.locks(it).unregister_waiter(slot)) {
            tell(self.rank(waiter), released_tag(slot));
        }
    }
}
