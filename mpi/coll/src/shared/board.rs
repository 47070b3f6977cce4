//! The protocol under every shared-memory collective.
//!
//! All ranks count the same *steps*. In a step a rank may fill its place and *post* it, and may
//! read the posts of others; then it *finishes* the step. It finishes one step before it posts
//! the next, so whoever sees all posts of a step knows that all earlier places are free again.

use std::cell::Cell;
use std::future::poll_fn;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::task::{Poll, Waker};

use trunkline_copier::{Copier, LEAST_TIMED, prefetch_to_write};
use trunkline_framework::watchdog::{WaitTimer, is_counting};
use trunkline_framework::{Fault, Peer, PmlComm, about_to_sleep, job, note_activity};

use super::region::{BUFFERS, INLINE, POSTS, Region};
use super::shuttles::Shuttles;
use crate::Result;
use crate::link::Link;
use crate::tuning::tuning;

/// One rank's view of a region.
pub(crate) struct Board {
    region: Region,
    team: Arc<PmlComm>,
    peers: Vec<Peer>,
    pub(super) rank: usize,
    pub(super) size: usize,
    spins: usize,
    last_step: Cell<u64>,
    /// A step that all other ranks are known to have finished.
    all_finished: Cell<u64>,
    /// The last step that used each of this rank's buffers.
    last_use: [Cell<u64>; BUFFERS],
    copier: Cell<Copier>,
    /// Present if there are two ranks.
    shuttles: Cell<Option<Shuttles>>,
}

// SAFETY: only the collective whose turn it is uses the board, and turns pass with release and
// acquire (see `sequence`).
unsafe impl Sync for Board {}

/// A step, and where its data lies.
#[derive(Clone, Copy)]
pub(super) struct Step {
    number: u64,
    /// `None` if the data fits in the posts.
    buffer: Option<usize>,
    /// What the first two ranks write instead of that buffer of their own.
    shuttles: [Option<u8>; 2],
    /// Who held the shuttles before, if this step has moved any.
    former: Option<Shuttles>,
}

/// How many buffers a collective takes turns with.
#[derive(Clone, Copy)]
pub(super) enum Pace {
    /// All wait for all in each step, so two buffers are enough, and they stay in cache.
    Lockstep = 2,
    /// Writers do not wait for readers until they run out of buffers.
    RunAhead = BUFFERS as isize,
}

impl Board {
    /// Sets up a board on all ranks of `link`, or on none.
    pub async fn agree(team: &Arc<PmlComm>, link: &Link<'_>) -> Result<Option<Self>> {
        if link.size < 2 {
            return Ok(None);
        }
        let crowded = job().is_some_and(|job| job.oversubscribed);
        Ok(Region::agree(link).await?.map(|region| Self {
            region,
            team: team.clone(),
            peers: (0..link.size)
                .map(|rank| team.peers()[link.team_rank(rank) as usize])
                .collect(),
            rank: link.rank,
            size: link.size,
            spins: if crowded { 0 } else { tuning().sm_spins },
            last_step: Cell::new(0),
            all_finished: Cell::new(0),
            last_use: Default::default(),
            copier: Cell::default(),
            shuttles: Cell::new((link.size == 2).then_some(Shuttles::ONE_EACH)),
        }))
    }

    /// The most that a rank can post in a step.
    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.region.buffer_len()
    }

    /// The other ranks, starting above this one so that readers spread out.
    #[inline]
    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let (rank, size) = (self.rank, self.size);
        (rank + 1..rank + size).map(move |other| if other < size { other } else { other - size })
    }

    /// Begins a step in which posts have at most `len` bytes.
    #[inline]
    pub(super) fn step(&self, len: usize, pace: Pace) -> Step {
        let number = self.last_step.get() + 1;
        self.last_step.set(number);
        let step = Step {
            number,
            buffer: None,
            shuttles: [None; 2],
            former: None,
        }
        .holding(len, pace);
        match pace {
            Pace::Lockstep => self.handing_over(step, [true; 2]),
            Pace::RunAhead => step,
        }
    }

    /// The same step, in which each of the `writers` of a pair posts and the other rank reads that.
    #[inline]
    pub(super) fn handing_over(&self, mut step: Step, writers: [bool; 2]) -> Step {
        if !step.is_inline()
            && let Some(mut shuttles) = self.shuttles.get()
        {
            step.former = Some(shuttles);
            step.shuttles = shuttles.hand_over(writers);
            self.shuttles.set(Some(shuttles));
        }
        step
    }

    /// The data of `rank`'s post.
    #[inline]
    pub(super) fn place(&self, rank: usize, step: Step) -> *mut u8 {
        match (step.buffer, step.shuttle(rank)) {
            (Some(_), Some(shuttle)) => self.region.shuttle(shuttle),
            (Some(index), None) => self.region.buffer(rank, index),
            (None, _) => self.region.post(rank, step.number).inline.get().cast(),
        }
    }

    /// Waits until nobody reads this rank's place any more, and returns it.
    #[inline]
    pub(super) async fn claim(&self, step: Step) -> Result<*mut u8> {
        let buffer_used = step
            .buffer
            .filter(|_| step.shuttle(self.rank).is_none())
            .map_or(0, |index| self.last_use[index].replace(step.number));
        let needed = buffer_used.max(step.number.saturating_sub(POSTS as u64));
        if self.all_finished.get() < needed {
            let mut least = u64::MAX;
            for rank in self.others() {
                least = least.min(self.reach(rank, self.region.finished(rank), needed).await?);
            }
            self.all_finished.set(least);
        }
        Ok(self.place(self.rank, step))
    }

    /// Copies `len` bytes into this rank's place.
    ///
    /// # Safety
    /// `from` must be readable, and `place` claimed, for that many bytes.
    #[inline]
    pub(super) unsafe fn write(&self, place: *mut u8, from: *const u8, len: usize) {
        // A shuttle is in this core's cache, where streaming would not leave it.
        if len < LEAST_TIMED || place >= self.region.shuttle(0) {
            // SAFETY: the caller vouches for both ranges, and only one is on the board.
            return unsafe { place.copy_from_nonoverlapping(from, len) };
        }
        // SAFETY: likewise; the claim keeps others from the place.
        let (to, from) = unsafe {
            (
                slice::from_raw_parts_mut(place, len),
                slice::from_raw_parts(from, len),
            )
        };
        let mut copier = self.copier.get();
        copier.copy(to, from);
        self.copier.set(copier);
    }

    /// Publishes this rank's place, as part of a message of `len` bytes.
    #[inline]
    pub(super) fn post(&self, step: Step, len: usize) {
        let post = self.region.post(self.rank, step.number);
        post.len.store(len, Relaxed);
        // Pairs with the load in `reach`.
        post.stamp.store(step.number, Release);
        // Readers still share the posts of the last lap. They may be looking at the next one already.
        prefetch_to_write(self.region.post(self.rank, step.number + 2));
    }

    /// Counts a message to `reader`, or to every other rank, for the traffic report.
    #[inline]
    pub(super) fn count(&self, reader: Option<usize>, bytes: usize) {
        if is_counting() {
            let readers = self
                .others()
                .filter(|&rank| reader.is_none_or(|only| only == rank));
            readers.for_each(|rank| self.peers[rank].count_sent(bytes));
        }
    }

    /// A counter in the post, for a step whose data is in a buffer. It is valid once posted.
    #[inline]
    pub(super) fn counter(&self, rank: usize, step: Step) -> &AtomicU64 {
        debug_assert!(step.buffer.is_some());
        // SAFETY: the inline bytes are aligned to 16, and such a step has no other use for them.
        unsafe { AtomicU64::from_ptr(self.region.post(rank, step.number).inline.get().cast()) }
    }

    /// Waits for `rank`'s post, and returns the size of its message.
    #[inline]
    pub(super) async fn arrival(&self, rank: usize, step: Step) -> Result<usize> {
        let post = self.region.post(rank, step.number);
        self.reach(rank, &post.stamp, step.number).await?;
        Ok(post.len.load(Relaxed))
    }

    /// Waits for every other rank's post of a message of `len` bytes, and shows each to `read`.
    #[inline]
    pub(super) async fn arrivals(&self, step: Step, len: usize, read: impl Fn(usize)) -> Result {
        let mut outcome = Ok(());
        for rank in self.others() {
            let post = self.region.post(rank, step.number);
            self.reach(rank, &post.stamp, step.number).await?;
            if post.len.load(Relaxed) == len {
                read(rank);
            } else {
                // The ranks may differ on whether this step moves any, and neither reads the other.
                self.shuttles.set(step.former.or(self.shuttles.get()));
                outcome = Err(Fault::Truncated);
            }
        }
        self.all_finished.set(step.number - 1);
        outcome
    }

    /// Says that this rank has read all that it wants of `step`.
    #[inline]
    pub(super) fn finish(&self, step: Step) {
        // Pairs with the load in `reach`, from `claim`.
        self.region.finished(self.rank).store(step.number, Release);
    }

    /// Wakes the ranks that sleep waiting for this one. It must follow this rank's stores before it
    /// waits or leaves the collective; putting it off that long keeps the fence off the fast path.
    #[inline]
    pub fn wake_sleepers(&self) {
        // Pairs with the fence in `reach`: the sleeper sees the store, or this sees the sleeper.
        fence(SeqCst);
        for (rank, peer) in self.peers.iter().enumerate() {
            if self.region.sleeper(rank).load(Relaxed) == self.rank as u32 + 1 {
                peer.wake();
            }
        }
    }

    /// Waits until `word`, which `writer` raises, is at least `target`, and returns it.
    #[inline]
    pub(super) fn reach<'a>(
        &'a self,
        writer: usize,
        word: &'a AtomicU64,
        target: u64,
    ) -> impl Future<Output = Result<u64>> {
        // Pairs with the writer's release store.
        let look = move || Some(word.load(Acquire)).filter(|&value| value >= target);
        let mut waited = false;
        poll_fn(move |context| {
            if waited {
                return self.look_again(writer, look, context.waker());
            }
            let mut stopwatch = WaitTimer::default();
            for _ in 0..self.spins {
                if let Some(value) = look() {
                    return Poll::Ready(Ok(value));
                }
                stopwatch.note_poll(false);
                std::hint::spin_loop();
            }
            if let Some(value) = look() {
                return Poll::Ready(Ok(value));
            }
            waited = true;
            self.wake_sleepers();
            self.look_again(writer, look, context.waker())
        })
    }

    fn look_again(
        &self,
        writer: usize,
        look: impl Fn() -> Option<u64>,
        waker: &Waker,
    ) -> Poll<Result<u64>> {
        let mark = self.region.sleeper(self.rank);
        if about_to_sleep() {
            mark.store(writer as u32 + 1, Relaxed);
            // Pairs with the fence in `wake_sleepers`.
            fence(SeqCst);
        }
        let Some(outcome) = look().map(Ok).or_else(|| self.team.fault().map(Err)) else {
            // A store into shared memory wakes no task.
            waker.wake_by_ref();
            return Poll::Pending;
        };
        if mark.load(Relaxed) != 0 {
            mark.store(0, Relaxed);
        }
        note_activity();
        Poll::Ready(outcome)
    }
}

impl Step {
    /// The same step with posts of at most `len` bytes.
    #[inline]
    pub fn holding(self, len: usize, pace: Pace) -> Self {
        let buffer = (len > INLINE).then_some(self.number as usize & (pace as usize - 1));
        Self { buffer, ..self }
    }

    #[inline]
    fn shuttle(self, rank: usize) -> Option<u8> {
        *self.shuttles.get(rank)?
    }

    #[inline]
    pub fn is_inline(self) -> bool {
        self.buffer.is_none()
    }
}
