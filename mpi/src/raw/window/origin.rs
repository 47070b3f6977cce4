//! The origin's side of a window that is reached by messages or RDMA: a channel to each target,
//! and every wait for one.

use std::sync::Arc;
use std::time::Duration;

use trunkline_framework::{
    Guarded, PmlComm, Request, Subcontext, about_to_sleep, spawn_woken, tick_in_burst,
    wait_at_most, wait_for,
};

use super::channel::Channel;
use super::shared_lock::{LONGEST_PATIENCE, SHORTEST_PATIENCE};
use super::wire::{Action, GRANT, Header, incoming};
use super::{LockKind, died_holding};
use crate::raw::{Result, Status};

/// The memory that a window's queued accesses may take, in equal shares for its ranks.
const BUDGET: usize = 32 << 20;
const SMALLEST_SHARE: usize = 256 << 10;
/// A target that takes nothing for this long, times its shares, gets another. It may be waiting,
/// outside MPI, for this rank to go on.
const STALL: Duration = Duration::from_secs(1);

pub(super) struct Origin {
    team: Arc<PmlComm>,
    share: usize,
    queues: Guarded<Vec<Queue>>,
}

struct Queue {
    channel: Channel,
    /// How many shares it may fill.
    shares: u32,
    /// Whether a task will send the channel's batch.
    is_scheduled: bool,
}

impl Origin {
    /// `keys` are each rank's for RDMA.
    pub fn new(team: Arc<PmlComm>, keys: Vec<Vec<u8>>) -> Arc<Self> {
        let queue = |(rank, keys)| Queue {
            channel: Channel::new(team.clone(), rank, keys),
            shares: 1,
            is_scheduled: false,
        };
        Arc::new(Self {
            share: (BUDGET / keys.len()).max(SMALLEST_SHARE),
            queues: Guarded::new((0..).zip(keys).map(queue).collect()),
            team,
        })
    }

    pub fn with_channel<R>(&self, rank: usize, body: impl FnOnce(&mut Channel) -> R) -> R {
        self.queues.with(|queues| body(&mut queues[rank].channel))
    }

    /// Lets `body` start an access, and waits if too many are then queued.
    pub fn access(self: &Arc<Self>, rank: usize, body: impl FnOnce(&mut Channel)) {
        let (is_full, needs_task) = self.queues.with(|queues| {
            let queue = &mut queues[rank];
            if queue.channel.retire() == 0 {
                queue.shares = 1;
            }
            body(&mut queue.channel);
            let needs_task = queue.channel.has_batch() && !queue.is_scheduled;
            queue.is_scheduled |= needs_task;
            (queue.channel.cost() > self.limit(queue), needs_task)
        });
        if needs_task {
            self.send_batch_soon(rank);
        }
        match is_full {
            true => self.make_room(rank),
            false => tick_in_burst(),
        }
    }

    fn limit(&self, queue: &Queue) -> usize {
        self.share * queue.shares as usize
    }

    /// A batch leaves with the next round of progress, even if no call completes its accesses.
    fn send_batch_soon(self: &Arc<Self>, rank: usize) {
        let origin = self.clone();
        let task = async move {
            origin.queues.with(|queues| {
                queues[rank].is_scheduled = false;
                queues[rank].channel.send_batch();
            });
        };
        // SAFETY: the task owns its state and never waits.
        unsafe { spawn_woken(task) }
    }

    #[cold]
    fn make_room(&self, rank: usize) {
        let (before, shares) =
            (self.queues).with(|queues| (queues[rank].channel.cost(), queues[rank].shares));
        let enough = self.share * shares as usize - self.share / 8;
        let cost = || self.with_channel(rank, Channel::retire);
        let drained = wait_at_most(STALL * shares, || (cost() <= enough).then_some(()));
        if drained.is_none() && cost() >= before {
            self.queues.with(|queues| queues[rank].shares = shares + 1);
        }
    }

    /// Waits until the accesses to `ranks` so far are complete here, whatever other threads add.
    pub fn drain(&self, ranks: impl Iterator<Item = usize>) -> Result<()> {
        let drain = |rank| {
            let mut ticket = None;
            wait_for(|| {
                self.with_channel(rank, |channel| {
                    let ticket = *ticket.get_or_insert_with(|| channel.ticket());
                    channel.has_reached(ticket).then(|| channel.outcome(ticket))
                })
            })
        };
        ranks.map(drain).fold(Ok(()), Result::and)
    }

    /// Asks `ranks` for `action`, and waits until all that they were asked is done.
    pub fn confirm(
        &self,
        ranks: impl Iterator<Item = usize> + Clone,
        action: Action,
    ) -> Result<()> {
        for rank in ranks.clone() {
            self.with_channel(rank, |channel| channel.request(action));
        }
        self.drain(ranks)
    }

    /// Waits for `rank`'s lock. That is no part of the channel, so other threads' flushes pass it.
    pub fn lock(&self, rank: usize, kind: LockKind) -> Result<()> {
        let action = match kind {
            LockKind::Shared => Action::LockShared,
            LockKind::Exclusive => Action::LockExclusive,
        };
        self.with_channel(rank, |channel| channel.signal(Header::new(action)));
        let mut holder = [0; size_of::<u32>()];
        // SAFETY: the request is waited for, or dropped, before the array.
        let grant = unsafe {
            (self.team).irecv(Subcontext::User, rank as i32, GRANT, &incoming(&mut holder))
        };
        if kind == LockKind::Shared {
            self.remind_until_granted(rank, &grant);
        }
        match Status::check(grant.wait())?.bytes {
            0 => Ok(()),
            _ => Err(died_holding(u32::from_le_bytes(holder) as usize, rank)),
        }
    }

    /// Tells the target now and then how long this reader has waited, since a service has no timer.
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
                    ..Header::new(Action::Remind)
                };
                self.with_channel(rank, |channel| channel.signal(reminder));
            }
        }
    }
}
