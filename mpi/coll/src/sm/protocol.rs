//! How ranks pass data through a region. Every shared-memory collective is made of these steps.
//!
//! All ranks count the same steps. In one, a rank may `claim` its place, fill it and `post` it, and
//! may wait for the `arrival` of others' posts. It calls `finish` before it posts in the next step,
//! so whoever sees all posts of a step knows that all earlier places are free again.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};
use std::task::{Context, Poll, Waker, ready};

use trunkline_copier::{Copier, LEAST_TIMED, copy_raw, prefetch_to_write};
use trunkline_framework::{Fault, Peer, Placement, PmlComm, about_to_sleep, job, note_activity};
use trunkline_framework::{WaitTimer, fence_host, is_counting};

use super::bounce::BounceBuffers;
use super::region::{BUFFERS, INLINE, Locality, POSTS, Region};
use crate::Result;
use crate::base::CollComm;
use crate::component::{Answer, Refusal, require};
use crate::observer::{Access, observe};
use crate::state::tuning;
use crate::tuning::Tuning;

/// The `sm` module: one rank's view of a region.
pub(crate) struct Sm {
    pub(super) region: Region,
    pml: Arc<PmlComm>,
    /// Present if it serves only this host's ranks of the communicator.
    placement: Option<Arc<Placement>>,
    peers: Vec<Peer>,
    pub(super) tuning: &'static Tuning,
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) is_one_job: bool,
    /// Whether it gains by looking at many posts at once, which a rank that shares its processor does not.
    pub(super) looks_ahead: bool,
    spins: usize,
    pub(super) last_step: Cell<u64>,
    /// A step that all other ranks are known to have finished.
    pub(super) all_finished: Cell<u64>,
    /// The last step that used each of this rank's buffers.
    last_use: [Cell<u64>; BUFFERS],
    copier: Cell<Copier>,
    /// Present if there are two ranks, except in a tree.
    bounce: Cell<Option<BounceBuffers>>,
}

// SAFETY: only the collective whose turn it is uses the module, and turns pass with release and
// acquire (see `turns`).
unsafe impl Sync for Sm {}

/// A step, and where its data lies.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub number: u64,
    /// `None` if the data fits in the posts.
    buffer: Option<usize>,
    /// What the first two ranks write instead of that buffer of their own.
    bounce: [Option<u8>; 2],
    /// Who held the bounce buffers before, if this step has moved any.
    former: Option<BounceBuffers>,
}

/// How many buffers a collective takes turns with.
#[derive(Clone, Copy)]
pub(super) enum Buffering {
    /// All wait for all in each step, so two buffers are enough, and they stay in cache.
    Lockstep = 2,
    /// Writers do not wait for readers until they run out of buffers.
    RunAhead = BUFFERS as isize,
}

/// Publishes all that this rank has written, to whoever waits for `word` to reach `value`.
#[inline(always)]
pub(super) fn raise(word: &AtomicU64, value: u64) {
    observe(|| Access::store(word));
    // Pairs with the load in `look`.
    word.store(value, Release);
}

/// The value of `word`, if it has reached `target`.
#[inline(always)]
fn look(word: &AtomicU64, target: u64) -> Option<u64> {
    // Pairs with the store in `raise`.
    let seen = Some(word.load(Acquire)).filter(|&value| value >= target);
    observe(|| Access::look(word, seen.is_some()));
    seen
}

impl Sm {
    /// Sets up a module on all ranks, or on none. With a `placement` those are the ranks of this host.
    /// With a `locality` the region suits a tree.
    pub(super) async fn create(
        (pml, tag): (&Arc<PmlComm>, i32),
        placement: Option<&Arc<Placement>>,
        locality: Option<Locality>,
    ) -> Answer<Self> {
        let all = CollComm::new(pml, tag);
        let comm = &placement.map_or(all, |placement| all.on_host(placement));
        require(comm.size > 1, "there is only one rank")?;
        let oversubscribed = job().is_some_and(|job| job.oversubscribed);
        let (is_one_job, is_pair) = (!pml.joins_jobs(), comm.size == 2 && locality.is_none());
        Ok(Self {
            region: Region::agree(comm, true, is_one_job && !oversubscribed, locality).await?,
            pml: pml.clone(),
            placement: placement.cloned(),
            peers: (0..comm.size).map(|rank| comm.peer(rank)).collect(),
            tuning: tuning(),
            rank: comm.rank,
            size: comm.size,
            is_one_job,
            looks_ahead: comm.size > 2 && !oversubscribed,
            spins: if oversubscribed { 0 } else { tuning().sm_spins },
            last_step: Cell::new(0),
            all_finished: Cell::new(0),
            last_use: Default::default(),
            copier: Cell::default(),
            bounce: Cell::new(is_pair.then_some(BounceBuffers::ONE_EACH)),
        })
    }

    /// Votes no in the [`create`](Self::create) that the other ranks may be calling.
    pub async fn veto(comm: &CollComm<'_>) -> Result {
        match Region::agree(comm, false, false, None).await {
            Err(Refusal::Failed(fault)) => Err(fault),
            _ => Ok(()),
        }
    }

    /// The same ranks, for data that goes as messages.
    #[inline(always)]
    pub(super) fn messages(&self, tag: i32) -> CollComm<'_> {
        let all = CollComm::new(&self.pml, tag);
        (self.placement.as_ref()).map_or(all, |placement| all.on_host(placement))
    }

    /// The most that a rank can post in a step.
    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.region.buffer_len()
    }

    /// The other ranks, starting above this one so that readers spread out.
    #[inline]
    pub(super) fn others(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        let (rank, size) = (self.rank, self.size);
        (rank + 1..rank + size).map(move |other| if other < size { other } else { other - size })
    }

    /// Begins a step in which posts have at most `len` bytes.
    #[inline(always)]
    pub(super) fn step(&self, len: usize, buffering: Buffering) -> Step {
        let number = self.last_step.get() + 1;
        self.last_step.set(number);
        let step = Step::inline(number).holding(len, buffering);
        match buffering {
            Buffering::Lockstep => self.handing_over(step, [true; 2]),
            Buffering::RunAhead => step,
        }
    }

    /// Begins a step in which each post is [`sized`](Step::sized) by its writer. Of a pair, the
    /// `writers` post.
    #[inline(always)]
    pub(super) fn step_of_any_size(&self, buffering: Buffering, writers: [bool; 2]) -> Step {
        let step = self.step(0, Buffering::RunAhead);
        self.handing_over(step.holding(usize::MAX, buffering), writers)
    }

    /// The same step, in which each of the `writers` of a pair posts and the other rank reads that.
    #[inline(always)]
    pub(super) fn handing_over(&self, mut step: Step, writers: [bool; 2]) -> Step {
        if !step.is_inline()
            && let Some(mut bounce) = self.bounce.get()
        {
            step.former = Some(bounce);
            step.bounce = bounce.hand_over(writers);
            self.bounce.set(Some(bounce));
        }
        step
    }

    /// The data of `rank`'s post.
    #[inline]
    pub(super) fn place(&self, rank: usize, step: Step) -> *mut u8 {
        match (step.buffer, step.bounce_buffer(rank)) {
            (Some(_), Some(index)) => self.region.bounce_buffer(index),
            (Some(index), None) => self.region.buffer(rank, index),
            (None, _) => self.region.post(rank, step.number).inline.get().cast(),
        }
    }

    /// Waits until nobody reads this rank's place any more, and returns it.
    #[inline(always)]
    pub(super) fn claim(&self, step: Step) -> impl Future<Output = Result<*mut u8>> {
        let buffer_used = step
            .buffer
            .filter(|_| step.bounce_buffer(self.rank).is_none())
            .map_or(0, |index| self.last_use[index].replace(step.number));
        let needed = buffer_used.max(step.number.saturating_sub(POSTS as u64));
        let (place, mut waited) = (self.place(self.rank, step), false);
        poll_fn(
            #[inline(always)]
            move |context| {
                if self.all_finished.get() < needed {
                    ready!(self.poll_finished(needed, &mut waited, context.waker()))?;
                }
                Poll::Ready(Ok(place))
            },
        )
    }

    /// Looks whether all other ranks have finished the step `needed`.
    #[inline(never)]
    fn poll_finished(&self, needed: u64, waited: &mut bool, waker: &Waker) -> Poll<Result> {
        let mut least = u64::MAX;
        for rank in self.others() {
            let finished = self.region.finished(rank);
            // Ranks that are done must not count as activity.
            let seen = match look(finished, needed) {
                Some(seen) => seen,
                None => ready!(self.poll_word(rank, finished, needed, waited, waker))?,
            };
            least = least.min(seen);
        }
        if *waited {
            self.end_wait();
        }
        self.all_finished.set(least);
        Poll::Ready(Ok(()))
    }

    /// Copies `len` bytes into this rank's place.
    ///
    /// # Safety
    /// `from` must be readable, and `place` claimed, for that many bytes.
    #[inline]
    pub(super) unsafe fn write(&self, place: *mut u8, from: *const u8, len: usize) {
        observe(|| Access::Copy(from.addr(), place.addr(), len));
        // A bounce buffer is in this core's cache, where streaming would not leave it.
        if len < LEAST_TIMED || place >= self.region.bounce_buffer(0) {
            // SAFETY: the caller vouches for both ranges, and only one is in the region.
            return unsafe { copy_raw(from, place, len) };
        }
        // SAFETY: likewise; the claim keeps others from the place.
        let to = unsafe { slice::from_raw_parts_mut(place, len) };
        // SAFETY: likewise.
        let from = unsafe { slice::from_raw_parts(from, len) };
        let mut copier = self.copier.get();
        copier.copy(to, from);
        self.copier.set(copier);
    }

    /// Publishes this rank's place, as part of a message of `len` bytes.
    #[inline]
    pub(super) fn post(&self, step: Step, len: usize) {
        let post = self.region.post(self.rank, step.number);
        post.len.store(len, Relaxed);
        raise(&post.stamp, step.number);
        // Readers still share the posts of the last lap, and may be looking at the next already.
        prefetch_to_write(self.region.post(self.rank, step.number + 2));
    }

    /// Counts a message to `reader`, or to every other rank, for the traffic report.
    #[inline(always)]
    pub(super) fn count(&self, reader: Option<usize>, bytes: usize) {
        if is_counting() {
            self.count_for_report(reader, bytes);
        }
    }

    #[cold]
    fn count_for_report(&self, reader: Option<usize>, bytes: usize) {
        match reader {
            Some(rank) if rank != self.rank => self.peers[rank].count_sent(bytes),
            Some(_) => {}
            None => (self.others()).for_each(|rank| self.peers[rank].count_sent(bytes)),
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
    #[inline(always)]
    pub(super) fn arrival(&self, rank: usize, step: Step) -> impl Future<Output = Result<usize>> {
        let post = self.region.post(rank, step.number);
        self.wait_then(rank, &post.stamp, step.number, |_| post.len.load(Relaxed))
    }

    /// Waits for every other rank's post of a message of `len` bytes, and shows each to `read`.
    #[inline]
    pub(super) async fn arrivals(&self, step: Step, len: usize, read: impl Fn(usize)) -> Result {
        let mut outcome = Ok(());
        if self.looks_ahead {
            self.all_posts(self.others(), step).await?;
        }
        for rank in self.others() {
            let post = self.region.post(rank, step.number);
            self.wait_until(rank, &post.stamp, step.number).await?;
            if post.len.load(Relaxed) == len {
                read(rank);
            } else {
                // The ranks may differ on whether this step moves any, and neither reads the other.
                self.bounce.set(step.former.or(self.bounce.get()));
                outcome = Err(Fault::Truncated);
            }
        }
        self.note_all_posted(step);
        outcome
    }

    /// Waits for the posts of all the `writers`.
    pub(super) fn all_posts(
        &self,
        writers: impl Iterator<Item = usize> + Clone,
        step: Step,
    ) -> impl Future<Output = Result> {
        let stamp = move |rank| (rank, &self.region.post(rank, step.number).stamp);
        self.wait_for_all(writers.map(stamp), step.number)
    }

    /// Waits until each of the `words`, which comes with its writer, is at least `target`. It looks at
    /// several in each round, so that their cache lines travel at the same time.
    pub(super) fn wait_for_all<'a>(
        &'a self,
        words: impl Iterator<Item = (usize, &'a AtomicU64)> + Clone,
        target: u64,
    ) -> impl Future<Output = Result> {
        const AT_ONCE: usize = 16;
        let (mut late, mut waited) = (words.peekable(), false);
        poll_fn(
            #[inline(never)]
            move |context| {
                let (mut spins, mut timer) =
                    (if waited { 0 } else { self.spins }, WaitTimer::default());
                loop {
                    while late
                        .next_if(|&(_, word)| look(word, target).is_some())
                        .is_some()
                    {}
                    let Some(&(writer, word)) = late.peek() else {
                        if waited {
                            self.end_wait();
                        }
                        return Poll::Ready(Ok(()));
                    };
                    (late.clone().skip(1).take(AT_ONCE))
                        .for_each(|(_, word)| _ = look(word, target));
                    if spins > 0 {
                        spins -= 1;
                        timer.note_poll(false);
                        std::hint::spin_loop();
                        continue;
                    }
                    if !std::mem::replace(&mut waited, true) {
                        self.wake_sleepers();
                    }
                    ready!(self.look_again(writer, || look(word, target), context.waker()))?;
                }
            },
        )
    }

    /// Whoever has posted in `step` has finished all before it.
    #[inline]
    pub(super) fn note_all_posted(&self, step: Step) {
        self.all_finished.set(step.number - 1);
    }

    /// Says that this rank has read all that it wants of `step`.
    #[inline]
    pub(super) fn finish(&self, step: Step) {
        raise(self.region.finished(self.rank), step.number);
    }

    /// Like [`finish`](Self::finish), for a rank that knows how large every post of the step was. A
    /// writer that is far ahead keeps looking at that word, so most short steps leave it alone.
    #[inline]
    pub(super) fn finish_lazily(&self, step: Step) {
        if !step.is_inline() || step.number.is_multiple_of(POSTS as u64 / 4) {
            self.finish(step);
        }
    }

    /// Wakes the ranks that sleep waiting for this one. It must follow this rank's stores before it
    /// waits or leaves the collective; putting it off that long keeps the fence off the fast path.
    #[inline]
    pub(super) fn wake_sleepers(&self) {
        // Pairs with the fence in `look_again`: a sleeper sees the store, or this sees the sleeper.
        // A real fence would wait until the post's line has come from its reader.
        match self.region.sleepers_fence_all() {
            true => compiler_fence(SeqCst),
            false => fence(SeqCst),
        }
        if (self.region.sleeper_count()).is_some_and(|count| count.load(Relaxed) == 0) {
            return;
        }
        for (rank, peer) in self.peers.iter().enumerate() {
            if self.region.sleeper(rank).load(Relaxed) == self.rank as u32 + 1 {
                peer.wake();
            }
        }
    }

    /// Waits until `word`, which `writer` raises, is at least `target`, and returns it.
    #[inline(always)]
    pub(super) fn wait_until<'a>(
        &'a self,
        writer: usize,
        word: &'a AtomicU64,
        target: u64,
    ) -> impl Future<Output = Result<u64>> {
        self.wait_then(writer, word, target, |value| value)
    }

    /// The same, and returns what `then` makes of it.
    #[inline(always)]
    fn wait_then<'a, T, F: Fn(u64) -> T>(
        &'a self,
        writer: usize,
        word: &'a AtomicU64,
        target: u64,
        then: F,
    ) -> WordWait<'a, F> {
        WordWait {
            then,
            sm: self,
            writer,
            word,
            target,
            waited: false,
        }
    }

    /// `waited` says whether an earlier poll of this wait was in vain.
    #[inline(always)]
    fn poll_word(
        &self,
        writer: usize,
        word: &AtomicU64,
        target: u64,
        waited: &mut bool,
        waker: &Waker,
    ) -> Poll<Result<u64>> {
        let look = move || look(word, target);
        let mut timer = WaitTimer::default();
        for _ in 0..if *waited { 0 } else { self.spins + 1 } {
            if let Some(value) = look() {
                return Poll::Ready(Ok(value));
            }
            timer.note_poll(false);
            std::hint::spin_loop();
        }
        if !std::mem::replace(waited, true) {
            self.wake_sleepers();
        }
        self.look_again(writer, look, waker)
    }

    #[inline(never)]
    fn look_again(
        &self,
        writer: usize,
        look: impl Fn() -> Option<u64>,
        waker: &Waker,
    ) -> Poll<Result<u64>> {
        let mark = self.region.sleeper(self.rank);
        // A mark that stands has been fenced already.
        if about_to_sleep() && mark.load(Relaxed) != writer as u32 + 1 {
            if mark.swap(writer as u32 + 1, Relaxed) == 0 {
                (self.region.sleeper_count()).map(|count| count.fetch_add(1, Relaxed));
            }
            // Pairs with the fence in `wake_sleepers`.
            fence(SeqCst);
            if self.region.sleepers_fence_all() {
                fence_host();
            }
        }
        let Some(outcome) = look().map(Ok).or_else(|| self.pml.fault().map(Err)) else {
            // A store into shared memory wakes no task.
            waker.wake_by_ref();
            return Poll::Pending;
        };
        self.end_wait();
        Poll::Ready(outcome)
    }

    fn end_wait(&self) {
        let mark = self.region.sleeper(self.rank);
        if mark.load(Relaxed) != 0 {
            mark.store(0, Relaxed);
            (self.region.sleeper_count()).map(|count| count.fetch_sub(1, Relaxed));
        }
        note_activity();
    }
}

/// The compiler would not inline the poll of a `poll_fn` into the larger collectives.
struct WordWait<'a, F> {
    then: F,
    sm: &'a Sm,
    writer: usize,
    word: &'a AtomicU64,
    target: u64,
    waited: bool,
}

impl<T, F: Fn(u64) -> T + Unpin> Future for WordWait<'_, F> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let wait = self.get_mut();
        let (waited, waker) = (&mut wait.waited, context.waker());
        let value = (wait.sm).poll_word(wait.writer, wait.word, wait.target, waited, waker);
        value.map_ok(&wait.then)
    }
}

impl Step {
    #[inline(always)]
    pub fn inline(number: u64) -> Self {
        Self {
            number,
            buffer: None,
            bounce: [None; 2],
            former: None,
        }
    }

    /// The same step with posts of at most `len` bytes.
    #[inline]
    pub fn holding(self, len: usize, buffering: Buffering) -> Self {
        let buffer = (len > INLINE).then_some(self.number as usize & (buffering as usize - 1));
        Self { buffer, ..self }
    }

    /// A step of any size, for a post of `len` bytes.
    #[inline]
    pub fn sized(self, len: usize) -> Self {
        let buffer = self.buffer.filter(|_| len > INLINE);
        Self { buffer, ..self }
    }

    #[inline]
    fn bounce_buffer(self, rank: usize) -> Option<u8> {
        *self.bounce.get(rank)?
    }

    #[inline]
    pub fn is_inline(self) -> bool {
        self.buffer.is_none()
    }
}
