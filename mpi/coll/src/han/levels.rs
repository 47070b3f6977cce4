//! One call's view of the two levels, and the order in which calls use a host's shared memory.
//!
//! A call first *ascends*: it collects data on each host. Its leaders then exchange messages, and it
//! *descends* to spread the result. Non-blocking calls have one region for each of the two phases and
//! take turns in each, so that one call ascends while earlier ones are still between the hosts.

use std::cell::Cell;

use trunkline_datatype::{Datatype, Op};
use trunkline_framework::{Placement, may_have_faults};

use crate::Collective::{Bcast, Reduce};
use crate::base::{self, CollComm};
use crate::model::Model;
use crate::sm::Xhc;
use crate::turns::{Turn, Turns};
use crate::{Collective, Reduction, Result, Root};

/// The shared memory of one host.
pub(super) struct Regions {
    pub ascent: Xhc,
    /// Present if calls overlap.
    pub descent: Option<Descent>,
}

pub(super) struct Descent {
    pub module: Xhc,
    pub turns: Turns,
}

pub(super) struct Levels<'a> {
    pub all: CollComm<'a>,
    /// The ranks of this host.
    pub host: CollComm<'a>,
    pub placement: &'a Placement,
    pub model: &'a Model,
    tag: i32,
    regions: Option<&'a Regions>,
    /// The turn of the phase that the call is in.
    turn: Cell<Option<Turn<'a>>>,
    phase: Cell<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Ascending,
    /// With the number of its turn to descend.
    Between(u64),
    Descending,
}

/// Where the root of a call is. On its host it takes the first rank's place as the leader.
#[derive(Clone, Copy)]
pub(super) struct Rooted {
    pub rank: usize,
    pub host: usize,
    /// The leader of this host, as one of its ranks.
    pub leader: usize,
}

pub(super) fn root_at(rank: usize) -> Root {
    Root::Rank(rank as u32)
}

impl<'a> Levels<'a> {
    /// Without `regions`, messages serve within the host too, and the call needs no `turn`.
    pub fn new(
        (all, tag): (CollComm<'a>, i32),
        placement: &'a Placement,
        model: &'a Model,
        regions: Option<&'a Regions>,
        turn: Option<Turn<'a>>,
    ) -> Self {
        Self {
            all: all.modelled(model),
            host: all.on_host(placement),
            placement,
            model,
            tag,
            regions,
            turn: Cell::new(turn.filter(|_| regions.is_some())),
            phase: Cell::new(Phase::Ascending),
        }
    }

    pub fn rooted(&self, rank: usize) -> Rooted {
        let (host, place) = self.placement.locate(rank as u32);
        let leader = if host == self.placement.own().0 {
            place
        } else {
            0
        };
        Rooted { rank, host, leader }
    }

    /// The leaders, if this rank is one. The call has ascended.
    pub fn leaders(&self, root: Rooted) -> Option<CollComm<'a>> {
        self.end_ascent();
        let across = || (self.all).across(self.placement, 0, Some([root.host, root.rank]));
        (self.host.rank == root.leader).then(across)
    }

    /// Where each host has so many `leaders`, those in this rank's place, if it is one. The call has
    /// ascended.
    pub fn lane<'m>(&self, leaders: usize, model: &'m Model) -> Option<CollComm<'m>>
    where
        'a: 'm,
    {
        self.end_ascent();
        let across = || (self.all.modelled(model)).across(self.placement, self.host.rank, None);
        (self.host.rank < leaders).then(across)
    }

    fn end_ascent(&self) {
        if let Some(descent) = self.descent()
            && self.phase.get() == Phase::Ascending
        {
            self.phase.set(Phase::Between(descent.turns.next_number()));
            self.turn.take();
        }
    }

    fn descent(&self) -> Option<&'a Descent> {
        self.regions?.descent.as_ref()
    }

    /// The module of the phase that the call is in, once it is the call's turn there. A call must ask
    /// for it before it ends, even after a failure, or later ones would never have their turn.
    pub async fn module(&self) -> Option<&'a Xhc> {
        match (self.phase.get(), self.descent()) {
            (Phase::Between(number), Some(descent)) => {
                self.turn.set(descent.turns.take(number).await);
                self.phase.set(Phase::Descending);
                Some(&descent.module)
            }
            (Phase::Descending, Some(descent)) => Some(&descent.module),
            _ => self.regions.map(|regions| &regions.ascent),
        }
    }

    /// Runs `collective` among the ranks of this host.
    pub async fn lower(&self, collective: Collective) -> Result {
        if collective.is_empty() {
            return Ok(());
        }
        let module = self.module().await;
        // The call that had the turn may have failed, and left the ranks of this host out of step.
        if may_have_faults() {
            self.all.check()?;
        }
        if let Some(module) = module
            && let Some(outcome) = module.serve(self.tag, &collective).await
        {
            return outcome;
        }
        base::run(&self.host, &collective).await
    }

    /// Runs `collective` on one level, by messages. Nothing may use shared memory afterwards.
    pub async fn flat(&self, collective: &Collective) -> Result {
        self.leave_regions().await;
        base::run(&self.all, collective).await
    }

    /// Lets later calls have the shared memory.
    pub async fn leave_regions(&self) {
        self.module().await;
        self.turn.take();
    }

    /// Lets the first rank of this host go on once all of them have called it.
    pub async fn arrive(&self, token: &mut u8) -> Result {
        let reducer = Op::BOR.reducer(&Datatype::UINT8).expect("it is defined");
        self.reduce_short(&Reduction::of(std::slice::from_mut(token), &reducer))
            .await
    }

    /// Gives the result to the first rank of this host, whatever the ranks' parameters are.
    async fn reduce_short(&self, all: &Reduction<'_>) -> Result {
        match self.regions {
            Some(_) => self.lower(Reduce(all.into(), root_at(0))).await,
            None => self.host.reduce_to(all, 0, 2).await,
        }
    }

    /// Replaces each value by the least that any rank has. The call is still ascending afterwards.
    pub async fn minimum(&self, values: &mut [i64]) -> Result {
        let reducer = Op::MIN.reducer(&Datatype::INT64).expect("it is defined");
        let all = Reduction::of(values, &reducer);
        let result = all.buffer(all.output);
        self.reduce_short(&all).await?;
        if self.host.rank == 0 {
            self.all
                .across(self.placement, 0, None)
                .allreduce_whole(&all)
                .await?;
        }
        match self.regions {
            Some(_) => self.lower(Bcast(result, root_at(0))).await,
            None => self.host.bcast_whole(&result, 0, 2).await,
        }
    }
}
