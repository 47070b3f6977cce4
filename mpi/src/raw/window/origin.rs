//! The origin's side of a window whose memory is not mapped. It keeps an [`OpQueue`] for each
//! target, bounds the memory that they take, and does all the waiting for flushes and locks.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use trunkline_framework::{
    Guarded, PmlComm, Request, Subcontext, about_to_sleep, spawn_async, tick_in_burst,
    wait_at_most, wait_for,
};

use super::op_queue::OpQueue;
use super::shared_lock::{LONGEST_PATIENCE, LockKind, SHORTEST_PATIENCE, died_holding};
use super::wire::{GRANT, Header, Opcode};
use crate::raw::{Buffer, Result, Status};

/// The memory that a window's queued accesses may take, in equal shares for its ranks.
const BUDGET: usize = 32 << 20;
const SMALLEST_SHARE: usize = 256 << 10;
/// A target that takes nothing for this long, times its shares, gets another. It may be waiting,
/// outside MPI, for this rank to go on.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Origin {
    pml: Arc<PmlComm>,
    share: usize,
    targets: Guarded<Vec<PerTarget>>,
    unsent: Guarded<Unsent>,
}

/// The work of the task that sends batches.
#[derive(Default)]
struct Unsent {
    ranks: Vec<usize>,
    /// `None` while it is about to run.
    waker: Option<Waker>,
}

struct PerTarget {
    queue: OpQueue,
    /// How many shares it may fill.
    shares: u32,
    /// Whether the task will send the queue's batch.
    is_scheduled: bool,
}

impl Origin {
    /// `keys` are each rank's for RDMA.
    pub fn new(pml: Arc<PmlComm>, max_batch: usize, keys: Vec<Vec<u8>>) -> Arc<Self> {
        let target = |(rank, keys)| PerTarget {
            queue: OpQueue::new(pml.clone(), rank, max_batch, keys),
            shares: 1,
            is_scheduled: false,
        };
        let origin = Arc::new(Self {
            unsent: Guarded::default(),
            share: (BUDGET / keys.len()).max(SMALLEST_SHARE),
            targets: Guarded::new((0..).zip(keys).map(target).collect()),
            pml,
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

    pub fn with_queue<R>(&self, rank: usize, body: impl FnOnce(&mut OpQueue) -> R) -> R {
        self.targets.with(|targets| body(&mut targets[rank].queue))
    }

    /// Lets `body` start an access, and waits if too many are then queued.
    pub fn access(&self, rank: usize, body: impl FnOnce(&mut OpQueue)) {
        let (is_full, needs_task) = self.targets.with(|targets| {
            let target = &mut targets[rank];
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
            self.targets.with(|targets| {
                targets[rank].is_scheduled = false;
                targets[rank].queue.send_batch();
            });
        }
    }

    #[cold]
    fn make_room(&self, rank: usize) {
        let (before, shares) =
            (self.targets).with(|targets| (targets[rank].queue.cost(), targets[rank].shares));
        let enough = self.share * shares as usize - self.share / 8;
        let cost = || self.with_queue(rank, OpQueue::retire);
        let drained = wait_at_most(STALL * shares, || (cost() <= enough).then_some(()));
        if drained.is_none() && cost() >= before {
            self.targets
                .with(|targets| targets[rank].shares = shares + 1);
        }
    }

    /// Waits until the accesses to `ranks` so far are complete here, whatever other threads add.
    pub fn drain(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        let drain = |rank| {
            let mut sequence = None;
            wait_for(|| {
                self.with_queue(rank, |queue| {
                    let sequence = *sequence.get_or_insert_with(|| queue.sequence());
                    queue.has_reached(sequence).then(|| queue.outcome(sequence))
                })
            })
        };
        ranks.map(drain).fold(Ok(()), Result::and)
    }

    /// Waits for the accesses to `ranks` that the end of an epoch would overtake.
    pub fn drain_unordered(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        self.drain(ranks.filter(|&rank| !self.with_queue(rank, |queue| queue.is_in_order())))
    }

    /// Sends `ranks` a flush or an unlock, and waits until all that they were asked is done.
    #[inline(never)]
    pub fn confirm(
        &self,
        ranks: impl Iterator<Item = usize> + Clone,
        opcode: Opcode,
    ) -> Result<()> {
        for rank in ranks.clone() {
            self.with_queue(rank, |queue| queue.request(opcode));
        }
        self.drain(ranks)
    }

    /// Waits for `rank`'s lock. That is no part of the queue, so other threads' flushes pass it.
    pub fn lock(&self, rank: usize, kind: LockKind) -> Result<()> {
        let opcode = match kind {
            LockKind::Shared => Opcode::LockShared,
            LockKind::Exclusive => Opcode::LockExclusive,
        };
        self.with_queue(rank, |queue| queue.signal(Header::new(opcode)));
        let mut holder = [0; size_of::<u32>()];
        let room = Buffer::of_mut(&mut holder);
        // SAFETY: the request is waited for, or dropped, before the array.
        let grant = unsafe { self.pml.irecv(Subcontext::User, rank as i32, GRANT, &room) };
        if kind == LockKind::Shared {
            self.remind_until_granted(rank, &grant);
        }
        match Status::check(grant.wait())?.bytes {
            0 => Ok(()),
            _ => Err(died_holding(u32::from_le_bytes(holder) as usize, rank)),
        }
    }

    /// Tells the target now and then how long this reader has waited, since that has no timer.
    fn remind_until_granted(&self, rank: usize, grant: &Request) {
        // Most grants come so soon that a timer would add to their cost.
        const UNTIMED_LOOKS: usize = 1000;
        let mut looks = 0..UNTIMED_LOOKS;
        wait_for(|| {
            (grant.peek().is_some() || about_to_sleep() || looks.next().is_none()).then_some(())
        });
        let mut waited = Duration::ZERO;
        while grant.peek().is_none() && waited < LONGEST_PATIENCE {
            let pause = (waited / 2)
                .max(SHORTEST_PATIENCE)
                .min(LONGEST_PATIENCE - waited);
            if wait_at_most(pause, || grant.peek()).is_none() {
                waited += pause;
                let reminder = Header {
                    count: waited.as_millis() as usize,
                    ..Header::new(Opcode::StillWaiting)
                };
                self.with_queue(rank, |queue| queue.signal(reminder));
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
