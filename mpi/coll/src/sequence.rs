//! The order of a communicator's collectives.
//!
//! Messages are kept apart by a tag that counts the calls. Shared memory has no tags, so calls
//! take *turns* at it. One call, the same on every rank, sets it up.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use trunkline_framework::{Guarded, PmlComm, job, note_activity};

use crate::hosts::Hosts;
use crate::link::{Link, TAGS_PER_CALL};
use crate::shared::Board;
use crate::tuning::tuning;
use crate::{Call, Result};

/// Blocking calls cycle through this many tags; the next ranges are for the other kinds.
const TAG_RANGE: u64 = 1 << 29;

/// The collective state of one communicator. Making it communicates nothing.
pub struct Coll {
    pub(crate) team: Arc<PmlComm>,
    pub(crate) remote: Option<Arc<PmlComm>>,
    /// The range of tags that `calls` counts in.
    range: u64,
    calls: Counter,
    neighbor_calls: Counter,
    persistent_calls: Counter,
    /// The call whose turn it is. Calls before the first such use messages and take no turn.
    turn: AtomicU64,
    /// The calls that wait for their turn.
    waiting: Guarded<BTreeMap<u64, Waker>>,
    plan: OnceLock<Plan>,
    nonblocking: OnceLock<Box<Coll>>,
}

/// How a communicator's collectives run, from the call that decided it.
pub(crate) enum Plan {
    Messages,
    OneHost(Box<Board>),
    ManyHosts(Box<Hosts>),
}

/// A place in the sequence of a communicator's collectives.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub(crate) tag: i32,
    turn: Option<u64>,
}

/// MPI forbids concurrent collective calls on a communicator. Safe Rust can make them all the same,
/// and they must not share a turn.
#[derive(Default)]
struct Counter(Guarded<u64>);

impl Counter {
    #[inline]
    fn next(&self) -> u64 {
        self.0.with(|next| std::mem::replace(next, *next + 1))
    }
}

#[inline]
fn tag(range: u64, number: u64) -> i32 {
    (range * TAG_RANGE + number * TAGS_PER_CALL % TAG_RANGE) as i32
}

impl Coll {
    /// For an intracommunicator.
    pub fn new(team: Arc<PmlComm>) -> Self {
        // Two levels change a reduction's order, so they must hold from the first call.
        let setup_call = match host_among_many(&team) {
            Some(_) => 0,
            None => tuning().sm_setup_after as u64,
        };
        Self {
            plan: if team.size() == 1 {
                Plan::Messages.into()
            } else {
                OnceLock::new()
            },
            team,
            remote: None,
            range: 0,
            calls: Counter::default(),
            neighbor_calls: Counter::default(),
            persistent_calls: Counter::default(),
            turn: AtomicU64::new(setup_call),
            waiting: Guarded::default(),
            nonblocking: OnceLock::new(),
        }
    }

    /// For an intercommunicator. The collective lane of `local`, a team of this rank's own group,
    /// must serve nothing else.
    pub fn inter(local: Arc<PmlComm>, remote: Arc<PmlComm>) -> Self {
        Self {
            remote: Some(remote),
            plan: Plan::Messages.into(),
            ..Self::new(local)
        }
    }

    /// The sequence of the non-blocking calls. The standard asks for one order of all calls, but
    /// other libraries let ranks interleave the two kinds differently, and programs rely on that.
    #[inline]
    pub fn nonblocking(&self) -> &Self {
        self.nonblocking.get_or_init(|| {
            let twin = match &self.remote {
                Some(remote) => Self::inter(self.team.clone(), remote.clone()),
                None => Self::new(self.team.clone()),
            };
            Box::new(Self { range: 3, ..twin })
        })
    }

    /// Takes the next place in the sequence, to run a collective at once.
    #[inline]
    pub fn call(&self) -> Call<'_> {
        self.resume(self.ticket())
    }

    /// Takes the next place in the sequence, to [`resume`](Self::resume) once.
    #[inline]
    pub fn ticket(&self) -> Ticket {
        let number = self.calls.next();
        Ticket {
            tag: tag(self.range, number),
            turn: Some(number),
        }
    }

    /// A place for a neighbourhood collective, which must not wait for ranks that are no
    /// neighbours.
    #[inline]
    pub fn neighbor_ticket(&self) -> Ticket {
        Ticket {
            tag: tag(1, self.neighbor_calls.next()),
            turn: None,
        }
    }

    /// A place for a persistent collective, to resume at every start. Ranks may start these in
    /// different orders, so they use only messages.
    pub fn persistent_ticket(&self) -> Ticket {
        Ticket {
            tag: tag(2, self.persistent_calls.next()),
            turn: None,
        }
    }

    /// The call at a place that was taken earlier.
    #[inline]
    pub fn resume(&self, ticket: Ticket) -> Call<'_> {
        Call { coll: self, ticket }
    }

    /// Waits for `ticket`'s turn. `None` means that the call uses messages only.
    #[inline]
    pub(crate) async fn enter(&self, ticket: Ticket) -> Result<Option<Turn<'_>>> {
        let Some(number) = ticket.turn else {
            return Ok(None);
        };
        let has_turn = poll_fn(|context| match self.has_turn(number) {
            Poll::Pending => self.await_turn(number, context.waker()),
            known => known,
        });
        if !has_turn.await {
            return Ok(None);
        }
        let plan = match self.plan.get() {
            Some(plan) => plan,
            None => Box::pin(self.decide(ticket, number)).await?,
        };
        Ok(Some(Turn {
            coll: self,
            number,
            plan,
        }))
    }

    #[inline]
    fn has_turn(&self, number: u64) -> Poll<bool> {
        // Pairs with the store in `pass_turn`.
        let turn = self.turn.load(Acquire);
        if number < turn || matches!(self.plan.get(), Some(Plan::Messages)) {
            Poll::Ready(false)
        } else if number == turn {
            Poll::Ready(true)
        } else {
            Poll::Pending
        }
    }

    fn await_turn(&self, number: u64, waker: &Waker) -> Poll<bool> {
        self.waiting.with(|waiting| {
            let known = self.has_turn(number);
            if known.is_pending() {
                waiting.insert(number, waker.clone());
            }
            known
        })
    }

    #[cold]
    async fn decide(&self, ticket: Ticket, number: u64) -> Result<&Plan> {
        match self.survey(&Link::new(&self.team, ticket.tag)).await {
            Ok(plan) => Ok(self.plan.get_or_init(|| plan)),
            Err(fault) => {
                self.plan.get_or_init(|| Plan::Messages);
                self.pass_turn(number);
                Err(fault)
            }
        }
    }

    async fn survey(&self, link: &Link<'_>) -> Result<Plan> {
        let board = match host_among_many(&self.team) {
            None => Board::agree(&self.team, link).await?,
            Some(host) => match Hosts::survey(&self.team, link, host).await? {
                hosts if hosts.count() == 1 => hosts.board,
                hosts if hosts.count() == link.size => None,
                hosts => return Ok(Plan::ManyHosts(Box::new(hosts))),
            },
        };
        Ok(board.map_or(Plan::Messages, |board| Plan::OneHost(Box::new(board))))
    }

    #[inline]
    fn pass_turn(&self, number: u64) {
        // Pairs with the load in `enter`.
        self.turn.store(number + 1, Release);
        if self.waiting.with(|waiting| !waiting.is_empty()) {
            self.wake_waiting(number + 1);
        }
    }

    fn wake_waiting(&self, next: u64) {
        self.waiting.with(|waiting| match self.plan.get() {
            Some(Plan::Messages) => std::mem::take(waiting).into_values().for_each(Waker::wake),
            _ => waiting.remove(&next).into_iter().for_each(Waker::wake),
        });
        // A blocking call has no waker that does anything.
        note_activity();
    }
}

/// This rank's host, if the team is of one job with several. All its ranks agree on which it is.
fn host_among_many(team: &PmlComm) -> Option<u64> {
    let job = job().filter(|job| !job.single_host)?;
    team.peers()
        .iter()
        .all(|peer| peer.0 < job.size)
        .then_some(job.host)
}

/// The sole use of a communicator's shared memory. Dropping it lets the next call in.
pub(crate) struct Turn<'a> {
    coll: &'a Coll,
    number: u64,
    pub plan: &'a Plan,
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        match self.plan {
            Plan::Messages => {}
            Plan::OneHost(board) => board.wake_sleepers(),
            Plan::ManyHosts(hosts) => hosts.board.iter().for_each(Board::wake_sleepers),
        }
        self.coll.pass_turn(self.number);
    }
}
