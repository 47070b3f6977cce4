//! The calls of User-Level Failure Mitigation, with which a program goes on after a death.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use trunkline_framework::{Context, PmlComm, block_on, can_revoke, failed_peers};
use trunkline_framework::{die, job, on_program_threads, progress, survives_deaths};

use super::{Comm, Settings};
use crate::raw::error::fail;
use crate::raw::ft::{Ballot, Roster};
use crate::raw::group_comm::stable_hash;
use crate::raw::{Class, Error, FtClass, Group, Peer, Result, abort, comm_self};

impl Comm {
    /// Makes its pending and later operations fail on all ranks, except [`agree`](Self::agree) and
    /// [`shrink`](Self::shrink). One rank's call is enough, and does not wait.
    pub fn revoke(&self) -> Result<()> {
        if !can_revoke() {
            fail!(
                UnsupportedOperation,
                "the PML cm cannot revoke a communicator; use the PML ob1"
            );
        }
        self.member.revoke();
        Ok(())
    }

    /// Whether some of its ranks may outlive others.
    pub(in crate::raw) fn may_lose_ranks(&self) -> bool {
        self.joins_jobs() || survives_deaths()
    }

    /// Revokes a private communicator that this rank will no longer serve.
    pub(in crate::raw) fn abandon(&self) {
        let _unsupported = self.revoke();
    }

    /// Whether this rank has revoked it, or has heard that another has.
    pub fn is_revoked(&self) -> bool {
        progress();
        self.pml.is_revoked()
    }

    pub(in crate::raw) fn require_unrevoked(&self) -> Result<()> {
        match self.pml.is_revoked() {
            true => Err(trunkline_framework::Fault::REVOKED.into()),
            false => Ok(()),
        }
    }

    /// The members of either group that this rank knows to be dead. Later deaths come at the end.
    pub fn failed(&self) -> Group {
        progress();
        self.group.derive(self.with_failed(|it| it.failed.clone()))
    }

    /// Acknowledges the first `count` of the [`failed`](Self::failed), or all if there are fewer, and
    /// returns how many are acknowledged now. Those no longer interrupt receives from any source.
    pub fn acknowledge_failed(&self, count: usize) -> usize {
        progress();
        self.with_failed(|settings| {
            settings.acknowledged = count.clamp(settings.acknowledged, settings.failed.len());
            self.pml
                .acknowledge(&settings.failed[..settings.acknowledged]);
            settings.acknowledged
        })
    }

    /// Those of the [`failed`](Self::failed) that have been acknowledged.
    pub fn acknowledged(&self) -> Group {
        let peers = self
            .settings
            .with(|it| it.failed[..it.acknowledged].to_vec());
        self.group.derive(peers)
    }

    fn with_failed<R>(&self, body: impl FnOnce(&mut Settings) -> R) -> R {
        let groups = || std::iter::once(&self.group).chain(&self.remote);
        let is_member = |peer| groups().any(|group| group.rank_of(peer).is_some());
        let failures = failed_peers();
        self.settings.with(|settings| {
            for (peer, is_dead) in failures {
                if is_dead && is_member(peer) && !settings.failed.contains(&peer) {
                    settings.failed.push(peer);
                }
            }
            body(settings)
        })
    }

    /// Gives all living ranks the bitwise AND of their flags, or of the remote group's. Collective.
    ///
    /// All get the same outcome too. It is an error if a member has died and some rank had not
    /// acknowledged that; the flag is valid even then, and the death is among the [`failed`](Self::failed).
    pub fn agree(&self, flag: i32) -> (i32, Result<()>) {
        block_on(self.start_agreement(flag))
    }

    pub(in crate::raw) fn start_agreement(
        &self,
        flag: i32,
    ) -> impl Future<Output = (i32, Result<()>)> + use<> {
        let roster = self.member.roster();
        // The first member of a group tells which of the two it is.
        let side = |group: &Group| usize::from(roster.rank_of(group.shared().get(0)) != Some(0));
        let (own, wanted) = (
            side(&self.group),
            side(self.remote.as_ref().unwrap_or(&self.group)),
        );
        let mut ballot = Ballot::default();
        ballot.flags[own] = flag;
        let acknowledged = self.acknowledged();
        ballot.acknowledged = acknowledged
            .members()
            .filter_map(|it| roster.rank_of(it))
            .collect();
        let decision = self.member.vote(ballot);
        async move {
            let Ok(decision) = decision.await else {
                return (flag, Err(stopped()));
            };
            let unacknowledged = decision.failed.difference(&decision.acknowledged).next();
            let outcome = unacknowledged.map_or(Ok(()), |&rank| {
                let fault = roster.peer(rank).and_then(Peer::fault);
                let cause = fault.map_or("a process has died".to_owned(), |it| it.to_string());
                let text = format!("{cause}, and not every rank has acknowledged that");
                Err(Error::of_ft_class(FtClass::ProcFailed, text))
            });
            (decision.flags[wanted], outcome)
        }
    }

    /// A communicator of the living ranks, in their order. Collective, and the same on all of them, even
    /// if ranks die during the call; those may be members then. An intercommunicator whose remote group
    /// has died out cannot be shrunk.
    pub fn shrink(&self) -> Result<Arc<Self>> {
        block_on(self.start_shrink())
    }

    pub(in crate::raw) fn start_shrink(&self) -> impl Future<Output = Result<Arc<Self>>> + use<> {
        let roster = self.member.roster();
        let side_context = self
            .remote
            .as_ref()
            .map(|_| Context::allocate())
            .transpose();
        let contexts = Context::allocate().and_then(|main| Ok((main, side_context?)));
        let mut ballot = Ballot::default();
        if let (Ok((main, side)), Some(own)) = (
            &contexts,
            job().and_then(|it| roster.rank_of(Peer(it.rank))),
        ) {
            let ids = [main.id(), side.as_ref().map_or(0, Context::id)];
            ballot.context_ids.insert(own..own + 1, ids);
        }
        let decision = self.member.vote(ballot);
        let (groups, inherited) = ((self.group.clone(), self.remote.clone()), self.inherited());
        let identity = stable_hash((self.identity, "shrunk", self.shrinks.fetch_add(1, Relaxed)));
        async move {
            let decision = decision.await;
            // What follows may run the program's callbacks, if only by dropping things.
            on_program_threads(ready(())).await;
            let (decision, (context, side_context)) = (decision.map_err(|_| stopped())?, contexts?);
            let survivors = |group: &Group| survivors(group, &roster, &decision);
            let (local, remote) = (
                survivors(&groups.0)?,
                groups.1.as_ref().map(survivors).transpose()?,
            );
            let Some(rank) = local.0.rank() else {
                fail!(ProcAborted, "the other ranks have taken this one for dead");
            };
            let pml = |context, (group, ids): &Survivors, which: usize| {
                let ids = Vec::from_iter(ids.iter().map(|ids| ids[which]));
                PmlComm::of(context, rank as u32, group.shared().clone(), &ids)
            };
            let (pml, remote) = match remote.zip(side_context) {
                None => (pml(context, &local, 0), None),
                Some((remote, _)) if remote.0.size() == 0 => {
                    let text = "every process of the remote group has died";
                    return Err(Error::of_ft_class(FtClass::ProcFailed, text));
                }
                Some((remote, side)) => (
                    pml(context, &remote, 0),
                    Some((remote.0, pml(side, &local, 1))),
                ),
            };
            Ok(Self::new(pml, local.0, remote, identity, inherited))
        }
    }

    /// Ends the job with this `code`. In a job that survives deaths, a communicator of this process
    /// alone ends only that, as if it had died.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        let is_alone = self.size() == 1 && !self.is_inter();
        // The world of a lone rank stands for the job, even if that rank is a replacement.
        let means_job = job().is_none_or(|job| job.size == 1)
            && !comm_self().is_ok_and(|alone| alone.id() == self.id());
        match survives_deaths() && is_alone && !means_job {
            true => die(code),
            false => abort(code, message),
        }
    }
}

/// What is left of a group, and the context ids of each member.
type Survivors = (Group, Vec<[u32; 2]>);

fn survivors(group: &Group, roster: &Roster, decision: &Ballot) -> Result<Survivors> {
    let first = roster.rank_of(group.shared().get(0)).unwrap_or(0);
    let living = (0..group.size() as u32).filter(|rank| !decision.failed.contains(&(first + rank)));
    let ids = living
        .clone()
        .map(|rank| decision.context_ids.get(&(first + rank)).copied());
    let Some(ids) = ids.collect() else {
        fail!(
            Other,
            "another process has too many communicators, or has not called MPIX_Comm_shrink"
        );
    };
    Ok((group.subgroup(&living.collect()), ids))
}

fn stopped() -> Error {
    Error::new(
        Class::Other,
        "MPI was finalised before the ranks had agreed",
    )
}
