//! Maps a communicator's shared memory on all its ranks, and says what lies where in it.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use trunkline_datatype::Buffer;
use trunkline_framework::{SharedRegion, allow_host_fences};

use crate::base::CollComm;
use crate::component::{Answer, Refusal, require};
use crate::state::{STATE, tuning};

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

#[repr(C, align(128))]
struct Finished {
    /// The last step that the rank will not read again.
    step: AtomicU64,
    /// Whether the rank takes part in `fence_host`.
    fences_host: AtomicBool,
}

/// Byte offsets of the arrays that follow the posts.
#[derive(Clone, Copy)]
struct Layout {
    finished: usize,
    sleepers: usize,
    buffers: usize,
    buffer_len: usize,
    len: usize,
}

impl Layout {
    fn new(ranks: usize) -> Self {
        let buffer_len = tuning().sm_buffer_size.next_multiple_of(align_of::<Post>());
        let finished = POSTS * ranks * size_of::<Post>();
        let sleepers = finished + ranks * size_of::<Finished>();
        let buffers = (sleepers + ranks * size_of::<AtomicU32>()).next_multiple_of(PAGE);
        let len = buffers + (ranks * BUFFERS + 2) * buffer_len;
        Self {
            finished,
            sleepers,
            buffers,
            buffer_len,
            len,
        }
    }
}

pub(super) struct Region {
    memory: SharedRegion,
    layout: Layout,
    ranks: usize,
    sleepers_fence_all: bool,
    /// Counts it against `coll_sm_max_regions`.
    _counted: Arc<()>,
}

impl Region {
    /// Gives all ranks of `comm`, at least two, the same region, or gives none of them any.
    /// A rank that `seldom_sleeps` offers to fence the others when it does.
    pub async fn agree(comm: &CollComm<'_>, is_wanted: bool, seldom_sleeps: bool) -> Answer<Self> {
        const REASON: &str = "a rank cannot share memory, or has reached coll_sm_max_regions";
        let layout = Layout::new(comm.size);
        let owns = comm.rank == 0;
        let partner = comm.peer(usize::from(owns));
        let counted = STATE.get().regions.clone();
        let has_room = Arc::strong_count(&counted) - 1 <= tuning().sm_max_regions;
        let is_able = is_wanted && has_room && partner.shares_memory();
        let counted = is_able.then_some(counted);

        let (mut memory, mut offer) = (None, [0; 2]);
        if owns
            && is_able
            && let Ok(made) = SharedRegion::create(partner, layout.len)
        {
            offer = [made.key(), layout.len as u64];
            memory = Some(made);
        }
        let message = Buffer::contiguous(offer.as_mut_ptr().cast(), size_of_val(&offer));
        comm.bcast(&message, 0).await?;
        let [key, len] = offer;
        require(len != 0, REASON)?;
        if !owns && is_able && len == layout.len as u64 {
            memory = SharedRegion::attach(partner, key, layout.len).await.ok();
        }

        let region = memory.zip(counted).map(|(memory, _counted)| Self {
            memory,
            layout,
            ranks: comm.size,
            sleepers_fence_all: false,
            _counted,
        });
        if let Some(region) = region
            .as_ref()
            .filter(|_| seldom_sleeps && allow_host_fences())
        {
            // The vote below orders this.
            region
                .finished_line(comm.rank)
                .fences_host
                .store(true, Relaxed);
        }
        let all_mapped = comm.all_agree(region.is_some()).await?;
        region.iter().for_each(|region| region.memory.withdraw());
        let mut region = region
            .filter(|_| all_mapped)
            .ok_or(Refusal::Declined(REASON))?;
        let fences = |rank| region.finished_line(rank).fences_host.load(Relaxed);
        region.sleepers_fence_all = (0..comm.size).all(fences);
        Ok(region)
    }

    /// Whether a rank makes all others fence before it sleeps, so that they need not do so themselves.
    #[inline]
    pub fn sleepers_fence_all(&self) -> bool {
        self.sleepers_fence_all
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
        &self.finished_line(rank).step
    }

    #[inline]
    fn finished_line(&self, rank: usize) -> &Finished {
        self.element(self.layout.finished, rank)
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
    pub fn bounce_buffer(&self, index: u8) -> *mut u8 {
        self.buffer(self.ranks, index.into())
    }

    #[inline]
    fn element<T>(&self, array: usize, index: usize) -> &T {
        debug_assert!(array + (index + 1) * size_of::<T>() <= self.layout.buffers);
        // SAFETY: the layout has an aligned array of `T` there with an element for every rank, and
        // these types are cells for which zero, and whatever ranks store, is valid.
        unsafe { &*self.memory.base().add(array).cast::<T>().add(index) }
    }
}
