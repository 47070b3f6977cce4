//! Builds the snapshot that answers `mpirun`: the rank's waits and transfers in words that users
//! know, and the evidence from which `mpirun` can prove a deadlock.

use super::call::latest_call;
use super::comm_record::CommRecords;
use super::threads;
use super::waits::{LongWait, Watchdog};
use crate::lock::{is_shared, is_threaded};
use crate::pml::{Awaited, Pending, Pml, RequestId};
use crate::remote_jobs::RemoteJobs;
use std::collections::BTreeMap;
use std::ops::Range;
use trunkline_bootstrap::snapshot::{
    Account, Cause, Collective, Direction, Evidence, NearMiss, RANK_BITS, Snapshot, Transfer, Wait,
};

/// How many pending transfers, and how many near misses, a snapshot lists at most.
const LISTED: usize = 4;
const NEAR_MISSES: usize = 3;

/// The transports of its transfers are left empty, since ranking them may need the launcher.
pub(crate) fn take_snapshot(
    pml: &mut Pml,
    remote_jobs: &RemoteJobs,
    watchdog: &Watchdog,
    comms: &CommRecords,
) -> Snapshot {
    let evidence = evidence(pml, remote_jobs, watchdog);
    let view = View {
        pml,
        comms,
        pending: pml.pending(),
    };
    // A window always has an internal receive from anybody posted.
    let pending = (view.pending.iter().map(|&(_, it)| it))
        .filter(|it| it.peer.is_some() || !view.is_internal(it));
    let listed = pending.clone().take(LISTED);
    let awaited = watchdog
        .waits()
        .filter_map(|wait| view.transfer_of(wait.awaited));
    Snapshot {
        waits: watchdog
            .waits()
            .map(|wait| view.describe_wait(wait))
            .collect(),
        latest_call: latest_call().map(str::to_owned),
        pending: listed.clone().map(|it| view.describe(it)).collect(),
        pending_count: pending.count(),
        near_misses: view.near_misses(listed.chain(awaited)),
        histories: comms.histories(),
        evidence,
    }
}

/// Every transfer that a snapshot shows.
pub(crate) fn transfers_of(snapshot: &mut Snapshot) -> impl Iterator<Item = &mut Transfer> {
    let awaited = (snapshot.waits.iter_mut()).filter_map(|wait| match &mut wait.cause {
        Cause::Transfer(transfer) => Some(transfer),
        _ => None,
    });
    let missed = snapshot.near_misses.iter_mut().map(|it| &mut it.message);
    awaited.chain(&mut snapshot.pending).chain(missed)
}

fn evidence(pml: &mut Pml, remote_jobs: &RemoteJobs, watchdog: &Watchdog) -> Evidence {
    let (threads, switches) = match is_threaded() || is_shared() {
        true => threads::census(&watchdog.waits().map(|wait| wait.thread).collect::<Vec<_>>()),
        false => Default::default(),
    };
    let mut accounts: BTreeMap<_, i64> =
        (remote_jobs.jobs(pml).into_iter().map(|job| (job, 0))).collect();
    for (peer, balance) in pml.base.bml.balances() {
        // A process that is ending keeps the endpoints of those that it has disconnected from.
        let is_known = peer < pml.base.procs.job_size() || remote_jobs.contains(peer);
        if is_known && !pml.base.procs.is_declared_dead(peer) {
            let account = accounts
                .entry(pml.base.procs.id_of(peer) >> RANK_BITS)
                .or_default();
            *account = account.wrapping_add(balance);
        }
    }
    Evidence {
        mark: watchdog.mark().wrapping_add(switches),
        // A look follows each count, so the second count shows that the first look is over.
        looked: watchdog.waits().all(|wait| wait.looks >= 2),
        moving: pml.is_moving() || remote_jobs.has_timer(),
        accounts: (accounts
            .into_iter()
            .map(|(job, balance)| Account { job, balance }))
        .collect(),
        threads,
    }
}

struct View<'a> {
    pml: &'a Pml,
    comms: &'a CommRecords,
    pending: Vec<(RequestId, Pending)>,
}

impl View<'_> {
    /// Whether it is the library's own, rather than the program's.
    fn is_internal(&self, pending: &Pending) -> bool {
        let is_hidden = |id| self.comms.get(id).is_none_or(|comm| comm.is_internal());
        (pending.context).is_some_and(|context| context % 2 == 1 || is_hidden(context / 2))
    }

    fn transfer_of(&self, awaited: Awaited) -> Option<Pending> {
        let of_request = |id| self.pending.iter().find(|&&(request, _)| request == id);
        match awaited {
            Awaited::Request(id) if id != 0 => of_request(id).map(|&(_, it)| it),
            Awaited::BlockingReceive => of_request(0).map(|&(_, it)| it),
            Awaited::Probe(pattern) => Some(Pending {
                direction: Direction::Probe,
                ..Pending::receive(pattern, &self.pml.base.contexts)
            }),
            _ => None,
        }
    }

    fn describe(&self, pending: Pending) -> Transfer {
        let comm = (pending.context).and_then(|context| self.comms.get(context / 2));
        Transfer {
            transport: String::new(),
            direction: pending.direction,
            peer: pending.peer.map(|peer| self.pml.base.procs.id_of(peer)),
            tag: pending.tag,
            communicator: comm.map(|comm| comm.communicator()),
            internal: self.is_internal(&pending),
            bytes: pending.bytes,
            matched: pending.matched,
        }
    }

    fn describe_wait(&self, wait: &LongWait) -> Wait {
        let cause = match (self.transfer_of(wait.awaited), wait.awaited) {
            (Some(transfer), _) => Cause::Transfer(self.describe(transfer)),
            (_, Awaited::Outside) => Cause::Outside,
            (_, Awaited::Finalize) => Cause::Finalize,
            (_, Awaited::Collective(context, entry)) => {
                self.comms.get(context).map_or(Cause::Anything, |comm| {
                    let members = comm.groups.iter().flat_map(|group| group.iter());
                    Cause::Collective(Collective {
                        communicator: comm.communicator(),
                        members: runs(
                            members
                                .map(|peer| self.pml.base.procs.id_of(peer.0))
                                .collect(),
                        ),
                        entry,
                    })
                })
            }
            _ => Cause::Anything,
        };
        Wait {
            call: wait.call.map(str::to_owned),
            seconds: (self.pml.base.bml.now().saturating_sub(wait.since)).as_secs_f64(),
            cause,
        }
    }

    /// The program's unexpected messages that differ least from what one of `awaited` accepts.
    fn near_misses(&self, awaited: impl Iterator<Item = Pending>) -> Vec<NearMiss> {
        let is_receive =
            |it: &Pending| it.direction != Direction::Send && !it.matched && !self.is_internal(it);
        let receives: Vec<_> = awaited.filter(is_receive).collect();
        let distance = |differs: &[bool; 3]| differs.iter().filter(|&&differs| differs).count();
        let mut misses = Vec::new();
        for message in self.pml.unexpected(false) {
            let differs = receives.iter().map(|receive| {
                [
                    receive.peer.is_some() && receive.peer != message.peer,
                    receive.tag.is_some() && receive.tag != message.tag,
                    receive.context != message.context,
                ]
            });
            let nearest = differs
                .min_by_key(distance)
                .filter(|it| (1..3).contains(&distance(it)));
            let Some(differs) = nearest else { continue };
            let place =
                misses.partition_point(|it: &NearMiss| distance(&it.differs) <= distance(&differs));
            if place < NEAR_MISSES && !self.is_internal(&message) {
                misses.insert(
                    place,
                    NearMiss {
                        message: self.describe(message),
                        differs,
                    },
                );
                misses.truncate(NEAR_MISSES);
            }
        }
        misses
    }
}

fn runs(mut ids: Vec<u64>) -> Vec<Range<u64>> {
    ids.sort_unstable();
    let runs = ids.chunk_by(|one, next| one + 1 == *next);
    runs.map(|run| run[0]..run[0] + run.len() as u64).collect()
}
