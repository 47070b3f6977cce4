//! Maps a communicator's shared memory on all its ranks, and says what lies where in it.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use trunkline_datatype::Buffer;
use trunkline_framework::{SharedRegion, allow_host_fences};

use crate::base::CollComm;
use crate::component::{Answer, Refusal, require};
use crate::observer::{Access, observe};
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
    locality: [AtomicU64; 3],
}

/// Numbers that are equal for the ranks of one socket, of one NUMA node, and of one last-level cache.
pub(super) type Locality = [u64; 3];

#[repr(C, align(128))]
pub(super) struct Signal(pub AtomicU64);

/// The words by which the ranks of a tree wait for each other. Like a rank's posts they have a page to
/// themselves, which can lie on their reader's NUMA node.
#[repr(C, align(4096))]
pub(super) struct Signals {
    /// How many barriers the rank and all below it have entered.
    pub arrived: Signal,
    /// How many of them the ranks below it may leave.
    pub released: Signal,
    /// On the first rank's page, how many ranks are marked as sleepers.
    sleepers: Signal,
}

/// Byte offsets of the arrays that follow the posts.
#[derive(Clone, Copy)]
struct Layout {
    finished: usize,
    sleepers: usize,
    signals: usize,
    buffers: usize,
    buffer_len: usize,
    len: usize,
}

impl Layout {
    fn new(ranks: usize, is_tree: bool) -> Self {
        let buffer_len = tuning().sm_buffer_size.next_multiple_of(align_of::<Post>());
        let finished = POSTS * ranks * size_of::<Post>();
        let sleepers = finished + ranks * size_of::<Finished>();
        let signals = (sleepers + ranks * size_of::<AtomicU32>()).next_multiple_of(PAGE);
        let buffers = signals + usize::from(is_tree) * ranks * size_of::<Signals>();
        let len = buffers + (ranks * BUFFERS + 2) * buffer_len;
        Self {
            finished,
            sleepers,
            signals,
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
    /// How many posts lie between those of two steps, and between those of two ranks.
    strides: [usize; 2],
    sleepers_fence_all: bool,
    /// Counts it against `coll_sm_max_regions`.
    _counted: Arc<()>,
}

impl Region {
    /// Gives all ranks of `comm`, at least two, the same region, or gives none of them any.
    /// A rank that `seldom_sleeps` offers to fence the others when it does. The ranks of a tree, and
    /// only they, give their `locality`.
    pub async fn agree(
        comm: &CollComm<'_>,
        is_wanted: bool,
        seldom_sleeps: bool,
        locality: Option<Locality>,
    ) -> Answer<Self> {
        const REASON: &str = "a rank cannot share memory, or has reached coll_sm_max_regions";
        let layout = Layout::new(comm.size, locality.is_some());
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
            strides: locality.map_or([comm.size, 1], |_| [1, POSTS]),
            sleepers_fence_all: false,
            _counted,
        });
        if let Some(line) = region.as_ref().map(|it| it.finished_line(comm.rank)) {
            // The vote below orders these.
            (line.fences_host).store(seldom_sleeps && allow_host_fences(), Relaxed);
            for (word, number) in line.locality.iter().zip(locality.unwrap_or_default()) {
                word.store(number, Relaxed);
            }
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
        self.element(
            0,
            step as usize % POSTS * self.strides[0] + rank * self.strides[1],
        )
    }

    pub fn locality(&self, rank: usize) -> Locality {
        (self.finished_line(rank).locality.each_ref()).map(|word| word.load(Relaxed))
    }

    #[inline]
    pub fn is_tree(&self) -> bool {
        self.layout.signals != self.layout.buffers
    }

    pub fn signals(&self, rank: usize) -> &Signals {
        assert!(self.is_tree());
        self.element(self.layout.signals, rank)
    }

    /// In a tree, how many ranks have a mark in [`sleeper`](Self::sleeper). It spares the others a
    /// look at each.
    #[inline]
    pub fn sleeper_count(&self) -> Option<&AtomicU64> {
        self.is_tree().then(|| &self.signals(0).sleepers.0)
    }

    /// Has the kernel put the posts and the signals of `rank` on this thread's NUMA node, unless
    /// another has touched them before.
    pub fn touch(&self, rank: usize) {
        for word in [&self.post(rank, 0).stamp, &self.signals(rank).arrived.0] {
            observe(|| Access::look(word, true));
            std::hint::black_box(word.load(Relaxed));
        }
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
