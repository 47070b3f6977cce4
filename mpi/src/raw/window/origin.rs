//! The origin's side of a window, for the targets whose memory is not mapped. It keeps an
//! [`OpQueue`] for each that it has used, bounds the memory that they take, and does all the waiting
//! for flushes and locks.

use std::future::poll_fn;
use std::iter::once;
use std::mem::{replace, take};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use rustc_hash::FxHashMap;
use trunkline_framework::{
    Guarded, PmlComm, Subcontext, about_to_sleep, note_activity, spawn_async, tick_in_burst,
    wait_at_most, wait_for,
};

use super::op_queue::{Knowledge, OpQueue, Sequence};
use super::rdma::policy::Policy;
use super::rdma::remote::RemoteTarget;
use super::segment::{Directory, Segment, Summary};
use super::shared_lock::{LONGEST_PATIENCE, LockKind, SHORTEST_PATIENCE, died_holding};
use super::wire::{GRANT, Header, Opcode};
use crate::raw::error::fail;
use crate::raw::{Buffer, Result, Status};

/// The memory that a window's queued accesses may take, in equal shares for its ranks.
const BUDGET: usize = 32 << 20;
const SMALLEST_SHARE: usize = 256 << 10;
/// A target that takes nothing for this long, times its shares, gets another. It may be waiting,
/// outside MPI, for this rank to go on.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Origin {
    pml: Arc<PmlComm>,
    max_batch: usize,
    pub directory: Directory,
    /// If this rank may use one-sided operations.
    policy: Option<Arc<Policy>>,
    share: usize,
    targets: Guarded<Targets>,
    unsent: Guarded<Unsent>,
}

/// The work of the task that sends batches.
#[derive(Default)]
struct Unsent {
    ranks: Vec<usize>,
    /// `None` while it is about to run.
    waker: Option<Waker>,
}

#[derive(Default)]
struct Targets {
    used: Vec<PerTarget>,
    /// Each rank's place in `used`.
    places: FxHashMap<usize, usize>,
    /// The place that was looked up last, which spares most lookups their hash.
    recent: usize,
    /// The ranks whose queues may be unsettled. Only they concern a call for all ranks.
    active: Vec<usize>,
    /// Room for a copy of `active`.
    spare: Vec<usize>,
    /// Whether the first access to a rank asks for its shared lock.
    is_lazy: bool,
    /// The ranks that were so asked in this epoch.
    locked: Vec<usize>,
}

impl Targets {
    /// Makes `rank` the recent one, if it has been used.
    #[inline(always)]
    fn select(&mut self, rank: usize) -> bool {
        self.used.get(self.recent).is_some_and(|it| it.rank == rank) || self.look_up(rank)
    }

    #[inline(never)]
    fn look_up(&mut self, rank: usize) -> bool {
        (self.places.get(&rank).map(|&place| self.recent = place)).is_some()
    }

    #[inline(always)]
    fn find(&mut self, rank: usize) -> Option<&mut PerTarget> {
        self.select(rank).then(|| &mut self.used[self.recent])
    }
}

struct PerTarget {
    rank: usize,
    queue: OpQueue,
    /// How many shares it may fill.
    shares: u32,
    /// Whether the task will send the queue's batch.
    is_scheduled: bool,
    /// Whether it is listed in `active`, and in `locked`.
    is_active: bool,
    is_locked: bool,
    /// Whether some thread is taking the lazy lock by one-sided operations.
    is_locking: bool,
    /// The way without its help, once its offer is known.
    remote: Option<Arc<RemoteTarget>>,
}

impl Origin {
    pub fn new(
        pml: Arc<PmlComm>,
        max_batch: usize,
        directory: Directory,
        policy: Option<Arc<Policy>>,
    ) -> Arc<Self> {
        let origin = Arc::new(Self {
            share: (BUDGET / pml.size() as usize).max(SMALLEST_SHARE),
            pml,
            max_batch,
            directory,
            policy,
            targets: Guarded::default(),
            unsent: Guarded::default(),
        });
        let weak = Arc::downgrade(&origin);
        let task = poll_fn(move |context| match weak.upgrade() {
            Some(origin) => {
                origin.send_batches(context.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        });
        // SAFETY: the task never waits, and runs nothing of the program's.
        unsafe { spawn_async(Box::pin(task)) };
        origin
    }

    /// Makes `rank` active, and returns its place.
    #[inline(always)]
    fn activate(&self, targets: &mut Targets, rank: usize) -> usize {
        if !targets.select(rank) {
            self.add(targets, rank);
        }
        if !replace(&mut targets.used[targets.recent].is_active, true) {
            targets.active.push(rank);
        }
        targets.recent
    }

    #[cold]
    fn add(&self, targets: &mut Targets, rank: usize) {
        let knowledge = match &self.directory {
            Directory::Listed(all) => Knowledge::Known(all[rank].clone()),
            Directory::Summary(summary) => Knowledge::Unasked(summary.longest_keys),
        };
        targets.recent = targets.used.len();
        targets.places.insert(rank, targets.recent);
        let mut queue = OpQueue::new(self.pml.clone(), rank as u32, self.max_batch, knowledge);
        let peer = self.pml.peer(rank as u32);
        queue.wants_offer =
            (self.policy.as_ref()).is_some_and(|it| it.links_to(peer).next().is_some());
        targets.used.push(PerTarget {
            rank,
            queue,
            shares: 1,
            is_scheduled: false,
            is_active: false,
            is_locked: false,
            is_locking: false,
            remote: None,
        });
    }

    #[inline]
    fn with_target<R>(&self, rank: usize, body: impl FnOnce(&mut PerTarget) -> R) -> R {
        self.targets.with(|targets| {
            let place = self.activate(targets, rank);
            body(&mut targets.used[place])
        })
    }

    pub fn with_queue<R>(&self, rank: usize, body: impl FnOnce(&mut OpQueue) -> R) -> R {
        self.with_target(rank, |target| body(&mut target.queue))
    }

    /// `None` if `rank` has never been used.
    fn with_used<R>(&self, rank: usize, body: impl FnOnce(&mut OpQueue) -> R) -> Option<R> {
        (self.targets).with(|targets| Some(body(&mut targets.find(rank)?.queue)))
    }

    /// Runs `body` on the active ranks, and then lets go of those that have settled.
    fn with_active<R>(&self, body: impl FnOnce(&[usize]) -> R) -> R {
        let mut ranks = self.targets.with(|targets| {
            targets.spare.clone_from(&targets.active);
            take(&mut targets.spare)
        });
        let outcome = body(&ranks);
        self.targets.with(|targets| {
            ranks.clone_from(&targets.active);
            ranks.retain(|&rank| {
                targets.find(rank).is_some_and(|target| {
                    target.is_active = !target.queue.is_settled();
                    target.is_active
                })
            });
            targets.spare = replace(&mut targets.active, ranks);
        });
        outcome
    }

    /// The segment against which to check an access to `rank`. Until that rank has described its own,
    /// it is the longest, and the target's check comes later.
    #[inline(always)]
    pub fn segment(&self, rank: usize) -> Result<Segment> {
        match &self.directory {
            Directory::Summary(it) if !(it.has_one_len && it.has_one_unit) => {
                self.uneven_segment(rank, it)
            }
            exact => Ok(exact.estimate(rank)),
        }
    }

    #[inline(never)]
    fn uneven_segment(&self, rank: usize, summary: &Summary) -> Result<Segment> {
        let described = self.with_queue(rank, |queue| {
            let segment = queue.segment();
            queue.has_unchecked |= segment.is_none();
            segment
        });
        if let Some(segment) = described.or(summary.has_one_unit.then_some(summary.common)) {
            return Ok(segment);
        }
        // Without its unit, the access has no address.
        self.await_description(rank);
        match self.with_queue(rank, OpQueue::segment) {
            Some(segment) => Ok(segment),
            None => match self.pml.peer(rank as u32).fault() {
                Some(fault) => Err(fault.into()),
                None => fail!(
                    Intern,
                    "rank {rank} has not described its part of the window"
                ),
            },
        }
    }

    fn await_description(&self, rank: usize) {
        wait_for(|| (!self.with_queue(rank, OpQueue::awaits_description)).then_some(()));
    }

    #[inline(always)]
    pub fn has_rdma(&self) -> bool {
        self.policy.is_some()
    }

    /// The way to a target without its help. What that still needs of it is asked for.
    fn remote_of(&self, target: &mut PerTarget, policy: &Arc<Policy>) -> Option<Arc<RemoteTarget>> {
        if target.remote.is_none() && target.queue.wants_offer {
            let rank = target.rank as u32;
            let Some(description) = target.queue.description() else {
                policy.links_to(self.pml.peer(rank)).next()?.connect();
                return None;
            };
            target.remote = RemoteTarget::new(&self.pml, rank, description, policy).map(Arc::new);
            target.queue.wants_offer = target.remote.is_some();
        }
        target.remote.clone()
    }

    /// Tries to take `rank`'s lock without its help, and returns whether it has.
    #[inline(never)]
    fn lock_remotely(
        &self,
        policy: &Arc<Policy>,
        rank: usize,
        kind: LockKind,
        waits: bool,
    ) -> Result<bool> {
        let look = || self.with_target(rank, |target| self.remote_of(target, policy));
        let mut remote = look();
        // A message would need the target now too, and again for the release.
        if !policy.prefers_messages {
            if remote.is_none() {
                self.await_description(rank);
                remote = look();
            }
            remote.iter().for_each(|it| it.await_link());
        }
        remote.map_or(Ok(false), |it| it.lock(kind, waits))
    }

    /// The way for an access of a passive epoch to `rank` without its help, if that is open and the
    /// queue `allows` it. This takes or asks for a lazy lock.
    pub fn remote(
        &self,
        rank: usize,
        allows: impl FnOnce(&mut OpQueue) -> bool,
    ) -> Result<Option<Arc<RemoteTarget>>> {
        let Some(policy) = &self.policy else {
            return Ok(None);
        };
        let begin = || {
            self.targets.with(|targets| {
                let place = self.activate(targets, rank);
                let target = &mut targets.used[place];
                if target.is_locking {
                    return None;
                }
                target.is_locking = targets.is_lazy && !replace(&mut target.is_locked, true);
                targets.locked.extend(target.is_locking.then_some(rank));
                Some(target.is_locking)
            })
        };
        if begin().unwrap_or_else(|| wait_for(begin)) {
            let is_locked = match policy.allows_wait() {
                true => {
                    self.lock_remotely(policy, rank, LockKind::Shared, !policy.prefers_messages)
                }
                false => Ok(false),
            };
            self.with_target(rank, |target| {
                target.is_locking = false;
                if !matches!(is_locked, Ok(true)) {
                    // The question must not wait behind the request for the lock.
                    self.remote_of(target, policy);
                    target.queue.lock_lazily();
                }
            });
            note_activity();
            is_locked?;
        }
        Ok(self.with_target(rank, |target| {
            let remote = self.remote_of(target, policy)?;
            (target.queue.is_admitted() && allows(&mut target.queue)).then_some(remote)
        }))
    }

    /// Lets `body` start an access, and waits if too many are then queued.
    pub fn access(&self, rank: usize, body: impl FnOnce(&mut OpQueue)) {
        let (is_full, needs_task) = self.targets.with(|targets| {
            let place = self.activate(targets, rank);
            let target = &mut targets.used[place];
            if targets.is_lazy && !replace(&mut target.is_locked, true) {
                targets.locked.push(rank);
                target.queue.lock_lazily();
            }
            if target.queue.retire() == 0 {
                target.shares = 1;
            }
            body(&mut target.queue);
            let needs_task = target.queue.has_batch() && !target.is_scheduled;
            target.is_scheduled |= needs_task;
            (target.queue.cost() > self.limit(target), needs_task)
        });
        if needs_task {
            self.send_batch_soon(rank);
        }
        match is_full {
            true => self.make_room(rank),
            false => tick_in_burst(),
        }
    }

    fn limit(&self, target: &PerTarget) -> usize {
        self.share * target.shares as usize
    }

    /// A batch leaves with the next round of progress, even if no call completes its accesses.
    fn send_batch_soon(&self, rank: usize) {
        let waker = self.unsent.with(|unsent| {
            unsent.ranks.push(rank);
            unsent.waker.take()
        });
        waker.into_iter().for_each(Waker::wake);
    }

    fn send_batches(&self, waker: &Waker) {
        self.unsent
            .with(|unsent| unsent.waker = Some(waker.clone()));
        while let Some(rank) = self.unsent.with(|unsent| unsent.ranks.pop()) {
            self.with_target(rank, |target| {
                target.is_scheduled = false;
                target.queue.send_batch();
            });
        }
    }

    #[cold]
    fn make_room(&self, rank: usize) {
        if self.with_queue(rank, OpQueue::awaits_lock) {
            self.remind_until(rank, || !self.with_queue(rank, OpQueue::awaits_lock));
        }
        let (before, shares) = self.with_target(rank, |it| (it.queue.cost(), it.shares));
        let enough = self.share * shares as usize - self.share / 8;
        let cost = || self.with_queue(rank, OpQueue::retire);
        let drained = wait_at_most(STALL * shares, || (cost() <= enough).then_some(()));
        if drained.is_none() && cost() >= before {
            self.with_target(rank, |target| target.shares = shares + 1);
        }
    }

    /// Waits until the accesses to `ranks` so far are complete here, whatever other threads add.
    pub fn drain(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        self.policy.iter().for_each(|it| it.begin_round());
        ranks
            .map(|rank| self.drain_one(rank))
            .fold(Ok(()), Result::and)
    }

    #[inline]
    fn drain_one(&self, rank: usize) -> Result<()> {
        let (mut sequence, mut has_reminded) = (None, false);
        loop {
            // It breaks with the outcome, or goes on to remind the target of a lazy lock.
            let mut look = |queue: &mut OpQueue| {
                let sequence = *sequence.get_or_insert_with(|| queue.sequence());
                match queue.has_reached(sequence) {
                    true => Some(Break(queue.outcome(sequence))),
                    false => (queue.awaits_lock() && !has_reminded).then_some(Continue(sequence)),
                }
            };
            match wait_for(|| (self.with_used(rank, &mut look)).unwrap_or(Some(Break(Ok(()))))) {
                Break(outcome) => return outcome,
                Continue(sequence) => self.remind_of_lock(rank, sequence),
            }
            has_reminded = true;
        }
    }

    pub fn drain_all(&self) -> Result<()> {
        self.with_active(|ranks| {
            // No target's batch should wait for another target.
            (ranks.iter()).for_each(|&rank| self.with_queue(rank, OpQueue::send_batch));
            self.drain(ranks.iter().copied())
        })
    }

    /// Waits for the accesses to `ranks` that the end of an epoch would overtake.
    fn drain_unordered(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        self.drain(ranks.filter(|&rank| self.with_used(rank, |it| it.is_in_order()) == Some(false)))
    }

    /// Waits until all that `ranks` were asked is done.
    #[inline(never)]
    pub fn flush(&self, ranks: impl Iterator<Item = usize> + Clone) -> Result<()> {
        for rank in ranks.clone() {
            self.with_used(rank, |queue| queue.request(Opcode::Flush));
        }
        self.drain(ranks)
    }

    #[inline(never)]
    pub fn flush_all(&self) -> Result<()> {
        self.with_active(|ranks| self.flush(ranks.iter().copied()))
    }

    /// Waits until no message of this origin's, or for it, is on its way.
    pub fn settle(&self) -> Result<()> {
        self.with_active(|ranks| {
            ranks.iter().for_each(|&rank| self.await_description(rank));
            self.flush(ranks.iter().copied())
        })
    }

    /// Ends an epoch of `MPI_Win_start` with an operation. A [`drain`](Self::drain) must follow.
    pub fn complete(&self, rank: usize) -> Result<()> {
        let drained = self.drain_unordered(once(rank));
        self.with_queue(rank, |queue| {
            queue.signal(Header::new(Opcode::Complete));
            if queue.has_unchecked {
                queue.request(Opcode::Flush);
            }
        });
        drained
    }

    /// Releases the locks of `ranks`, and waits until all that they were asked is done.
    pub fn unlock(&self, ranks: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let drained = self.drain_unordered(ranks.clone());
        let mut held = Vec::new();
        for rank in ranks.clone() {
            self.with_target(rank, |target| match &target.remote {
                Some(remote) if remote.is_locked() => {
                    held.push(remote.clone());
                    target.queue.request(Opcode::Flush);
                }
                _ => target.queue.request(Opcode::Unlock),
            });
        }
        let outcome = drained.and(self.drain(ranks));
        held.iter().map(|it| it.unlock()).fold(outcome, Result::and)
    }

    /// Until [`unlock_all`](Self::unlock_all), the first access to a rank asks for its shared lock.
    pub fn lock_lazily(&self) {
        self.targets.with(|targets| targets.is_lazy = true);
    }

    /// Releases the locks that were taken lazily, and then those of `others`.
    #[inline(never)]
    pub fn unlock_all(&self, others: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let mut locked = self.targets.with(|targets| {
            targets.is_lazy = false;
            take(&mut targets.locked)
        });
        let outcome = self.unlock(locked.iter().copied());
        for rank in locked.drain(..) {
            wait_for(|| (!self.with_queue(rank, OpQueue::awaits_lock)).then_some(()));
            self.with_target(rank, |target| {
                target.is_locked = false;
                target.queue.end_lazy_lock();
            });
        }
        self.targets.with(|targets| targets.locked = locked);
        outcome.and(self.unlock(others))
    }

    /// Waits, for as long as reminders can help, while the accesses to `rank` before `sequence` are
    /// held up by a lazy lock.
    pub fn remind_of_lock(&self, rank: usize, sequence: Sequence) {
        let is_over = |queue: &mut OpQueue| !queue.awaits_lock() || queue.has_reached(sequence);
        self.remind_until(rank, || self.with_queue(rank, is_over));
    }

    /// Waits for `rank`'s lock. That is no part of the queue, so other threads' flushes pass it.
    pub fn lock(&self, rank: usize, kind: LockKind) -> Result<()> {
        if let Some(policy) = &self.policy
            && self.lock_remotely(policy, rank, kind, true)?
        {
            return Ok(());
        }
        let opcode = match kind {
            LockKind::Shared => Opcode::LockShared,
            LockKind::Exclusive => Opcode::LockExclusive,
        };
        self.with_queue(rank, |queue| {
            queue.waited = Duration::ZERO;
            queue.signal(Header::new(opcode));
        });
        let mut holder = [0; size_of::<u32>()];
        let room = Buffer::of_mut(&mut holder);
        // SAFETY: the request is waited for, or dropped, before the array.
        let grant = unsafe { self.pml.irecv(Subcontext::User, rank as i32, GRANT, &room) };
        if kind == LockKind::Shared {
            self.remind_until(rank, || grant.peek().is_some());
        }
        match Status::check(grant.wait())?.bytes {
            0 => Ok(()),
            _ => Err(died_holding(u32::from_le_bytes(holder) as usize, rank)),
        }
    }

    /// Tells the target now and then how long this reader has waited, since that has no timer.
    fn remind_until(&self, rank: usize, is_over: impl Fn() -> bool) {
        // Most grants come so soon that a timer would add to their cost.
        const UNTIMED_LOOKS: usize = 1000;
        let mut looks = 0..UNTIMED_LOOKS;
        wait_for(|| (is_over() || about_to_sleep() || looks.next().is_none()).then_some(()));
        while !is_over()
            && let waited = self.with_queue(rank, |queue| queue.waited)
            && waited < LONGEST_PATIENCE
        {
            let pause = (waited / 2)
                .max(SHORTEST_PATIENCE)
                .min(LONGEST_PATIENCE - waited);
            if wait_at_most(pause, || is_over().then_some(())).is_none() {
                self.with_queue(rank, |queue| queue.remind(waited + pause));
            }
        }
    }
}

impl Drop for Origin {
    /// Lets the task end.
    fn drop(&mut self) {
        (self.unsent.with(|unsent| unsent.waker.take()).into_iter()).for_each(Waker::wake);
    }
}
