//! The layout of the shared memory that each process creates and its peers write to.
//!
//! All-zero is its initial state. A change that earlier releases can ignore needs a new
//! [`REVISION`], and any other a new [`LAYOUT_VERSION`].

use crate::fast_box::Taken;
use crate::fifo_lock::FifoLock;
use crate::memory::{self, Mapping};
use crate::ring;
use crate::sleep::{Sleeper, Waiters};
use crate::sync::Padded;
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicU64};

const SLOTS: usize = 1024;
const LINES: usize = 4096;

/// How many peers can have a fast box. It keeps memory linear in the number of ranks.
pub const FAST_BOXES: usize = 15;
/// Writers of revision 0 know one more, which they always find taken.
pub const BOX_PLACES: usize = FAST_BOXES + 1;
/// How many writers can sleep until the FIFO has room. Ranks of any stride spread over a prime.
const FIFO_WAITERS: usize = 2039;
/// How many bounce buffers come with each fast box. They are its writer's at first.
pub const BOUNCE_BUFFERS: usize = 32;
pub const BOUNCE_LEN: usize = 16 << 10;
/// How many single-copy transfers a process can have help with at once.
pub const SHARED_COPIES: usize = 16;
/// Changes with the layout, so that different releases decline each other.
pub const LAYOUT_VERSION: u32 = 1;
/// From revision 1 on, the owner recalls fast boxes, reads small ones, and wakes `fifo_waiters`.
pub const REVISION: u32 = 1;

pub type Ring = ring::Ring<SLOTS, LINES>;
pub type Reader = ring::Reader<'static, SLOTS, LINES>;
pub type Writer = ring::Writer<'static, SLOTS, LINES>;

/// The kinds of frame in a ring.
pub mod kind {
    /// The host's.
    pub const DATA: u8 = 0;
    /// In the FIFO: the writer continues in the fast box that the header names.
    pub const JOIN: u8 = 1;
    /// In a fast box: the writer gives it back.
    pub const LEAVE: u8 = 2;
    /// The writer is reading our memory, and we may write the other end of it for them.
    pub const HELP: u8 = 3;
    /// In the FIFO: fills the slot of a writer that died.
    pub const VOID: u8 = 4;
    /// In a fast box: the host's, with its payload in a bounce buffer that is now the reader's.
    pub const BOUNCED: u8 = 5;
}

/// A copy that two processes share.
#[repr(C, align(128))]
pub struct SharedCopy {
    /// The copy's generation in the high half. Below it are the front and the back of the range of
    /// pieces that nobody has claimed, in 16 bits each.
    pub unclaimed: AtomicU64,
    /// How many pieces the helper has finished.
    pub helped: AtomicU32,
    /// Whether one of those failed.
    pub failed: AtomicU32,
}

/// What the owner writes once, before it publishes its address.
#[repr(C, align(128))]
pub struct Owner {
    /// The owner's id, which peers also read from its private view to check that they may.
    pub id: AtomicU64,
    /// Where the owner has mapped the segment.
    pub address: AtomicU64,
    /// Whether the owner makes a `membarrier` before it sleeps.
    pub fences_for_peers: AtomicU32,
    pub revision: AtomicU32,
}

#[repr(C, align(4096))]
pub struct BounceBuffer(UnsafeCell<[u8; BOUNCE_LEN]>);

// SAFETY: only its holder touches a buffer, and frames order the changes of hands.
unsafe impl Sync for BounceBuffer {}

impl BounceBuffer {
    pub fn start(&self) -> *mut u8 {
        self.0.get().cast()
    }
}

#[repr(C)]
pub struct Segment {
    pub owner: Owner,
    pub sleeper: Padded<Sleeper>,
    /// The writers of fast boxes, and all those of revision 0.
    pub waiters: Padded<Waiters<63>>,
    pub taken: Padded<Taken>,
    pub copies: [SharedCopy; SHARED_COPIES],
    pub fifo_lock: FifoLock,
    pub fifo: Ring,
    pub fast_boxes: [Ring; FAST_BOXES],
    /// It lies in the place of the last fast box of revision 0.
    pub fifo_waiters: Waiters<FIFO_WAITERS>,
    _rest_of_that_box: UnsafeCell<[u8; size_of::<Ring>() - size_of::<Waiters<FIFO_WAITERS>>()]>,
    pub bounce_buffers: [[BounceBuffer; BOUNCE_BUFFERS]; BOX_PLACES],
}

// SAFETY: nothing touches the unused bytes, and every other field is shared by itself.
unsafe impl Sync for Segment {}

// Peers check the size, so it is part of the layout.
#[cfg(not(loom))]
const _: () = assert!(size_of::<Segment>() == 13_967_360);

impl Segment {
    /// Views a mapping of `size_of::<Segment>()` bytes.
    ///
    /// # Safety
    /// The view, and whatever is made from it, must not be used after the mapping is dropped.
    pub unsafe fn view(mapping: &Mapping) -> &'static Self {
        debug_assert_eq!(mapping.len(), size_of::<Self>());
        // SAFETY: the mapping is aligned to a page and large enough, any bytes are valid for the
        // fields, which all allow shared mutation, and the caller bounds the lifetime.
        unsafe { &*mapping.as_mut_ptr().cast() }
    }

    /// Empties a fast box, gives its pages back to the system, and lets the next writer take it.
    ///
    /// # Safety
    /// No process may use the box or its bounce buffers any more.
    pub unsafe fn free_fast_box(&self, number: usize) {
        // SAFETY: both lie in shared memory, allow shared mutation, and are valid as all-zero.
        unsafe {
            memory::clear(&self.fast_boxes[number]);
            memory::clear(&self.bounce_buffers[number]);
        }
        self.taken.0.free(number);
    }
}
