//! The layout of the memory that a process offers its peers. All-zero is its initial state.

use crate::guests::Turnstile;
use crate::memory::Mapping;
use crate::ring;
use crate::shuttle::{BLOCKS, Block};
use crate::sleep::{Sleeper, Waiters};
use crate::sync::Padded;
use std::sync::atomic::{AtomicU32, AtomicU64};

const SLOTS: usize = 1024;
const LINES: usize = 4096;

/// How many peers can have a ring of their own. It keeps memory linear in the number of ranks.
pub const RINGS: usize = 16;
/// How many single-copy transfers a process can have help with at once.
pub const JOBS: usize = 16;
/// Changes with the layout, so that different releases decline each other.
pub const LAYOUT_VERSION: u32 = 1;

pub type Ring = ring::Ring<SLOTS, LINES>;
pub type Reader = ring::Reader<'static, SLOTS, LINES>;
pub type Writer = ring::Writer<'static, SLOTS, LINES>;

/// The kinds of frame in a ring.
pub mod kind {
    /// The host's.
    pub const DATA: u8 = 0;
    /// In the inbox: the writer continues in the ring that the header names.
    pub const JOIN: u8 = 1;
    /// In a ring: the writer gives it back.
    pub const LEAVE: u8 = 2;
    /// The writer is reading our memory, and we may write the other end of it for them.
    pub const HELP: u8 = 3;
    /// In the inbox: fills the slot of a writer that died.
    pub const VOID: u8 = 4;
    /// In a ring: the host's, with its payload in a block that is now the reader's.
    pub const SHUTTLE: u8 = 5;
}

/// A copy that two processes share.
#[repr(C, align(128))]
pub struct Job {
    /// The job's generation, and the range of pieces that nobody has claimed.
    pub unclaimed: AtomicU64,
    /// How many pieces the helper has finished.
    pub helped: AtomicU32,
    /// Whether one of those failed.
    pub spoiled: AtomicU32,
}

/// What the owner writes once, before it publishes its address.
#[repr(C, align(128))]
pub struct Facts {
    /// The owner's id, which peers also read from its private view to check that they may.
    pub id: AtomicU64,
    /// Where the owner has mapped the segment.
    pub address: AtomicU64,
    /// Whether the owner makes a `membarrier` before it sleeps.
    pub fences_for_peers: AtomicU32,
}

#[repr(C)]
pub struct Segment {
    pub facts: Facts,
    pub sleeper: Padded<Sleeper>,
    pub waiters: Padded<Waiters<63>>,
    /// A bit for each ring that a peer has taken.
    pub taken: Padded<AtomicU32>,
    pub jobs: [Job; JOBS],
    pub turnstile: Turnstile,
    pub inbox: Ring,
    pub rings: [Ring; RINGS],
    pub blocks: [[Block; BLOCKS]; RINGS],
}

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
}
