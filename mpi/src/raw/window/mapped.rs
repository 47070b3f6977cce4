//! The memory that the ranks of a window share on one host.
//!
//! Each of them has a *slot*, in the order of their ranks. The memory begins with every slot's
//! [`Locks`] and [`Entry`], so no rank keeps a table of its own. If there are ranks on other hosts,
//! every slot's lock [`Tables`] come next. The segments follow.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::layout::Layout;
use super::memory::{Memory, PAGE};
use super::numa::keep_near;
use super::rdma::gate::{Gate, Table, Tables};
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
    /// The address of the lock tables, and the ranks of the window, if there are any tables.
    tables: Option<(NonZeroUsize, usize)>,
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
    /// Gives the ranks of `host` memory from `map`, or gives none to any. They are some or all of
    /// the `window`'s. Collective.
    pub fn share(
        host: &Comm,
        window: &Comm,
        layout: &Layout,
        is_willing: bool,
        map: fn(&Comm, usize) -> Result<Option<Memory>>,
    ) -> Result<Option<Self>> {
        let (slots, own_slot) = (host.size(), host.rank() as usize);
        // After the tables, one word tells by how much all contiguous segments are shifted.
        let entries = slots * size_of::<Locks>();
        let common_shift = entries + slots * size_of::<Entry>();
        let tables = (common_shift + size_of::<usize>()).next_multiple_of(PAGE);
        let (rank, ranks) = (window.rank() as usize, window.size());
        let tables_len = if slots < ranks {
            slots * Tables::len(ranks)
        } else {
            0
        };
        let head = tables + tables_len.next_multiple_of(PAGE);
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
        let agreed = unanimous(host, memory.is_some() && is_willing)?;
        memory.iter_mut().for_each(Memory::withdraw);
        Ok(memory.filter(|_| agreed).map(|memory| {
            // SAFETY: it lies in the head, and its writer has voted.
            let shift = unsafe { memory.base().add(common_shift).cast::<usize>().read() };
            let base = memory.base() as usize;
            Self {
                locks: base,
                entries: base + entries,
                start: base + head + shift,
                tables: NonZeroUsize::new(base + tables)
                    .filter(|_| tables_len > 0)
                    .zip(Some(ranks)),
                slots,
                own_slot,
                _memory: Arc::new(memory),
            }
        }))
    }

    /// Locks and tables for a `segment` that no other rank maps.
    pub fn alone(window: &Comm, segment: Segment) -> Result<Self> {
        let (rank, ranks) = (window.rank() as usize, window.size());
        let tables =
            (size_of::<Locks>() + size_of::<Entry>()).next_multiple_of(align_of::<Locks>());
        let memory = Memory::private(tables + Tables::len(ranks))?;
        let (base, Segment { len, unit, .. }) = (memory.base() as usize, segment);
        let entries = base + size_of::<Locks>();
        // SAFETY: the new memory has room for it there.
        unsafe {
            (entries as *mut Entry).write(Entry {
                rank,
                offset: 0,
                len,
                unit,
            })
        };
        Ok(Self {
            locks: base,
            entries,
            start: segment.base,
            tables: NonZeroUsize::new(base + tables).zip(Some(ranks)),
            slots: 1,
            own_slot: 0,
            _memory: Arc::new(memory),
        })
    }

    /// Spares the locks their look at tables that no origin will use.
    pub fn ignore_tables(&mut self) {
        self.tables = None;
    }

    #[inline(always)]
    pub fn tables(&self, slot: usize) -> Option<Tables<'_>> {
        let (first, ranks) = self.tables?;
        assert!(slot < self.slots);
        // SAFETY: the memory has the tables of so many slots there, which began as zeros.
        Some(unsafe { Tables::at(first.get() + slot * Tables::len(ranks), ranks) })
    }

    /// What keeps out the origins that take a lock of `slot` by one-sided operations.
    #[inline(always)]
    pub fn gate(&self, slot: usize, table: Table) -> Option<Gate<'_>> {
        Some(self.tables(slot)?.gate(table))
    }

    #[inline(always)]
    pub fn has_tables(&self) -> bool {
        self.tables.is_some()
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
