//! Setting up a communicator's shared memory, and what lies where in it.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use trunkline_datatype::{Buffer, Datatype, Op};
use trunkline_framework::SharedRegion;

use crate::link::Link;
use crate::tuning::tuning;
use crate::{Reduction, Result};

/// How many steps a rank may post ahead of the slowest reader.
pub(super) const POSTS: usize = 32;
/// How many buffers each rank has.
pub(super) const BUFFERS: usize = 8;
/// The bytes that fit in a post; the first 48 share the stamp's cache line.
pub(super) const INLINE: usize = 112;
const PAGE: usize = 4096;

/// What one rank publishes in one step. Processors fetch lines in pairs, hence the alignment.
#[repr(C, align(128))]
pub(super) struct Post {
    /// The step, written last.
    pub stamp: AtomicU64,
    /// The size of the whole message, which readers check.
    pub len: AtomicUsize,
    pub inline: UnsafeCell<[u8; INLINE]>,
}

/// The last step that a rank will not read again.
#[repr(C, align(128))]
struct Finished(AtomicU64);

/// One of this process's limited number of regions.
struct Permit;

static PERMITS_TAKEN: AtomicUsize = AtomicUsize::new(0);

impl Permit {
    fn take() -> Option<Self> {
        // A plain count, which orders nothing. A refused permit is dropped, and so given back.
        let (permit, taken) = (Self, PERMITS_TAKEN.fetch_add(1, Relaxed));
        (taken < tuning().sm_max_regions).then_some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        PERMITS_TAKEN.fetch_sub(1, Relaxed);
    }
}

/// Byte offsets of the arrays that follow the posts.
#[derive(Clone, Copy)]
struct Layout {
    finished: usize,
    sleepers: usize,
    buffers: usize,
    buffer_len: usize,
    shuttles: usize,
    len: usize,
}

impl Layout {
    fn new(ranks: usize) -> Self {
        let buffer_len = tuning().sm_buffer_size.next_multiple_of(align_of::<Post>());
        let finished = POSTS * ranks * size_of::<Post>();
        let sleepers = finished + ranks * size_of::<Finished>();
        let buffers = (sleepers + ranks * size_of::<AtomicU32>()).next_multiple_of(PAGE);
        let shuttles = buffers + ranks * BUFFERS * buffer_len;
        let len = shuttles + 2 * buffer_len;
        Self {
            finished,
            sleepers,
            buffers,
            buffer_len,
            shuttles,
            len,
        }
    }
}

pub(super) struct Region {
    memory: SharedRegion,
    layout: Layout,
    ranks: usize,
    _permit: Permit,
}

impl Region {
    /// Gives all ranks of `link`, at least two, the same region, or gives none of them any.
    pub async fn agree(link: &Link<'_>) -> Result<Option<Self>> {
        let layout = Layout::new(link.size);
        let owns = link.rank == 0;
        let partner = link.team.peers()[link.team_rank(usize::from(owns)) as usize];
        let permit = Permit::take().filter(|_| partner.shares_memory());

        let mut memory = None;
        if owns && permit.is_some() {
            memory = SharedRegion::create(partner, layout.len).ok();
        }
        let mut offer = memory
            .as_ref()
            .map_or([0; 2], |made| [made.key(), layout.len as u64]);
        let message = Buffer::contiguous(offer.as_mut_ptr().cast(), size_of_val(&offer));
        link.bcast(&message, 0).await?;
        let [key, len] = offer;
        if len == 0 {
            return Ok(None);
        }
        if !owns && permit.is_some() && len == layout.len as u64 {
            memory = SharedRegion::attach(partner, key, layout.len).await.ok();
        }

        let unanimous = all_agree(link, memory.is_some()).await?;
        memory.iter().for_each(SharedRegion::withdraw);
        let parts = memory.zip(permit).filter(|_| unanimous);
        Ok(parts.map(|(memory, _permit)| Self {
            memory,
            layout,
            ranks: link.size,
            _permit,
        }))
    }

    #[inline]
    pub fn buffer_len(&self) -> usize {
        self.layout.buffer_len
    }

    #[inline]
    pub fn post(&self, rank: usize, step: u64) -> &Post {
        self.element(0, step as usize % POSTS * self.ranks + rank)
    }

    #[inline]
    pub fn finished(&self, rank: usize) -> &AtomicU64 {
        &self.element::<Finished>(self.layout.finished, rank).0
    }

    /// One more than the rank that `rank` waits for in its sleep; zero while it is awake.
    #[inline]
    pub fn sleeper(&self, rank: usize) -> &AtomicU32 {
        self.element(self.layout.sleepers, rank)
    }

    #[inline]
    pub fn buffer(&self, rank: usize, index: usize) -> *mut u8 {
        let offset = self.layout.buffers + (rank * BUFFERS + index) * self.layout.buffer_len;
        self.memory.base().wrapping_add(offset)
    }

    /// One of the two buffers that belong to no rank. They lie above all others.
    #[inline]
    pub fn shuttle(&self, index: u8) -> *mut u8 {
        let offset = self.layout.shuttles + usize::from(index) * self.layout.buffer_len;
        self.memory.base().wrapping_add(offset)
    }

    #[inline]
    fn element<T>(&self, array: usize, index: usize) -> &T {
        debug_assert!(array + (index + 1) * size_of::<T>() <= self.layout.buffers);
        // SAFETY: the layout has an aligned array of `T` there with an element for every rank, and
        // these types are cells for which any bytes are valid.
        unsafe { &*self.memory.base().add(array).cast::<T>().add(index) }
    }
}

async fn all_agree(link: &Link<'_>, vote: bool) -> Result<bool> {
    let reducer = Op::BAND
        .reducer(&Datatype::BYTE)
        .expect("bytes have a bitwise and");
    let mut vote = u8::from(vote);
    let output = &raw mut vote;
    link.allreduce(&Reduction {
        input: output,
        output,
        count: 1,
        reducer: &reducer,
    })
    .await?;
    Ok(vote != 0)
}
