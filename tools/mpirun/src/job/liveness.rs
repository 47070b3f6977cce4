//! The launcher as the ranks' failure detector. It answers questions about other ranks, and in a job that
//! survives deaths it tells everybody of each.

use trunkline_bootstrap::snapshot::RANK_BITS;
use trunkline_bootstrap::{Liveness, Verdict, ranges};

use super::world::RunningWorld;
use super::{Job, Phase, failure};
use crate::protocol::{Failure, HostId, Order, RankId, WorldId};

impl Job {
    /// Whether a death would leave the job running.
    pub(super) fn goes_on(&self) -> bool {
        self.plan.survives_deaths && self.phase == Phase::Running
    }

    pub(super) fn has_ended_well(&self) -> bool {
        self.phase == Phase::Ending(None) && self.failure.is_none()
    }

    pub(super) fn on_death(&mut self, rank: RankId, failure: Option<Failure>) {
        let is_wanted = (self.worlds.get(&rank.world)).is_some_and(|it| it.is_abandoned);
        if let Some(failure) = failure.filter(|_| !is_wanted) {
            self.announce(failure, &[(rank.world, vec![rank.rank])]);
        }
        if let Some(host) = self.host_of(rank) {
            self.declare_dead(rank.world, host, &[rank.rank]);
        }
    }

    pub(super) fn on_host_lost(&mut self, host: HostId, cause: String) {
        if !self.plan.cluster.lose(host) {
            return;
        }
        let (mut ids, mut lost) = (Vec::from_iter(self.worlds.keys().copied()), Vec::new());
        ids.sort_unstable();
        for id in ids {
            let is_unstarted = |it: &RunningWorld| it.spawner.is_some() && it.is_starting_on(host);
            if self.worlds.get(&id).is_some_and(is_unstarted) {
                self.on_started(host, id, Some(Failure::new(cause.clone())));
            }
            if let Some(world) = self.worlds.get_mut(&id).filter(|it| !it.cancelled) {
                world.directory.lose(host);
                lost.push((id, world.running_on(host)));
            }
        }
        lost.retain(|(_, ranks)| !ranks.is_empty());
        self.announce(failure::lost(&lost, cause), &lost);
        (lost.iter()).for_each(|(id, ranks)| self.declare_dead(*id, host, ranks));
        self.node.repeat_fetches();
    }

    /// Tells the user, now and in the report, of the death of these ranks of each world.
    fn announce(&mut self, death: Failure, dead: &[(WorldId, Vec<u32>)]) {
        if let Some(traffic) = &mut self.traffic {
            (dead.iter()).for_each(|(id, ranks)| traffic.add_deaths(*id, ranks, &death.message));
        }
        self.console.note(&self.deaths.note(death));
    }

    /// Tells the survivors, and waits for these ranks of `host` no more.
    fn declare_dead(&mut self, id: WorldId, host: HostId, ranks: &[u32]) {
        let Some(world) = self.worlds.get_mut(&id) else {
            return;
        };
        world.on_dead(host, ranks);
        self.plan.cluster.vacate(&vec![host; ranks.len()]);
        let mut dead = Vec::from_iter(ranks.iter().map(|&rank| rank..rank + 1));
        ranges::merge(&mut dead);
        self.node.broadcast(Order::Dead(id, world.job_id, dead));
        self.end_fence(id);
        self.check_stalls();
        self.remove_if_over(id);
    }

    /// Finds out for `asker` how the process with this `id` fares.
    pub(super) fn judge(&mut self, asker: RankId, id: u64) {
        let verdict = Verdict::on(id, Liveness::Unknown);
        let place = self.worlds.iter().find_map(|(&world, it)| {
            let rank = verdict.ranks[0].start;
            let (host, rank) = (it.hosts.get(rank as usize)?, RankId { world, rank });
            (it.job_id == verdict.job && !it.ended().contains(&rank)).then_some((*host, rank))
        });
        match place {
            Some((host, rank)) => self.node.send(host, Order::Judge(rank, asker)),
            None => self.reply(asker, verdict.encode()),
        }
    }

    pub(super) fn on_judged(&mut self, rank: RankId, is_stopped: bool, asker: RankId) {
        let liveness = [Liveness::Running, Liveness::Stopped][usize::from(is_stopped)];
        if let Some(world) = self.worlds.get(&rank.world) {
            let id = world.job_id << RANK_BITS | u64::from(rank.rank);
            self.reply(asker, Verdict::on(id, liveness).encode());
        }
    }

    /// Kills the world that was spawned under `label`, since some of its parents have given it up.
    pub(super) fn cancel_spawn(&mut self, label: Option<u64>) {
        let label = label.filter(|_| self.goes_on());
        let is_meant = |it: &RunningWorld| it.spawner.is_some() && Some(it.label) == label;
        for (&id, world) in self.worlds.iter_mut().filter(|(_, it)| is_meant(it)) {
            world.is_abandoned = true;
            self.node.broadcast(Order::Cancel(id));
        }
    }
}
