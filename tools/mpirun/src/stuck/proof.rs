//! Proving a deadlock.
//!
//! Ranks answer at different times, so one scene proves nothing. But if no mark changes between two,
//! there was a moment at which all ranks were as they say. If the accounts balance, no frame was on
//! its way then. And if every waiter looks for its event after the second, and the third shows no
//! change either, no flag in shared memory was set and unseen.

use trunkline_bootstrap::snapshot::{Cause, Snapshot, Threads};

use super::Scene;

/// How many scenes in a row must agree.
const SCENES: usize = 3;

/// What a job comes to in which every rank waits and nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Nothing can end any wait.
    Deadlock,
    /// Only threads could, and they are all blocked too.
    DeadlockButForThreads,
    /// A thread or a transfer may yet do something.
    Unproven,
    /// Some rank waits for another job, which is no reason for concern.
    Serving,
}

/// A run of scenes in which every rank waits and no mark changes.
#[derive(Default)]
pub struct Standstill {
    marks: Vec<u64>,
    scenes: usize,
}

impl Standstill {
    /// Takes the next scene, which was asked for after the last was complete. Returns whether every
    /// rank waits in it.
    pub fn extend(&mut self, scene: &Scene) -> bool {
        let waiting = scene.snapshots().filter(|(_, it)| !it.waits.is_empty());
        let marks: Vec<_> = waiting.map(|(_, it)| it.evidence.mark).collect();
        let all_wait = !marks.is_empty() && marks.len() == scene.ranks.len();
        if marks != self.marks || !all_wait {
            *self = Self { marks, scenes: 0 };
        }
        self.scenes += usize::from(all_wait);
        all_wait
    }

    /// Whether it began with the latest scene, or has yet to.
    pub fn is_new(&self) -> bool {
        self.scenes <= 1
    }

    /// The verdict on the latest scene, once there have been enough.
    pub fn verdict(&self, scene: &Scene) -> Option<Verdict> {
        let accounts = scene.snapshots().flat_map(|(_, it)| &it.evidence.accounts);
        let own = accounts.filter(|account| scene.worlds.contains_key(&account.job));
        let overall = match own.fold(0, |sum, account| account.balance.wrapping_add(sum)) {
            0 => Verdict::Deadlock,
            _ => Verdict::Unproven,
        };
        let each = scene
            .snapshots()
            .map(|(_, snapshot)| judge(scene, snapshot));
        (self.scenes >= SCENES).then(|| each.fold(overall, Verdict::max))
    }
}

fn judge(
    scene: &Scene,
    Snapshot {
        waits, evidence, ..
    }: &Snapshot,
) -> Verdict {
    let is_own = |id: u64| scene.rank_of(id).is_some();
    let has_guests = (evidence.accounts.iter()).any(|it| !scene.worlds.contains_key(&it.job));
    let is_open = |cause: &Cause| match cause {
        Cause::Outside => true,
        Cause::Transfer(transfer) => has_guests && !transfer.peer.is_some_and(is_own),
        Cause::Collective(collective) => !collective.members.iter().all(|run| is_own(run.start)),
        Cause::Finalize => false,
        Cause::Anything => has_guests,
    };
    match evidence.threads {
        _ if waits.iter().any(|wait| is_open(&wait.cause)) => Verdict::Serving,
        _ if evidence.moving || !evidence.looked => Verdict::Unproven,
        Threads::Active => Verdict::Unproven,
        Threads::Parked => Verdict::DeadlockButForThreads,
        Threads::Powerless => Verdict::Deadlock,
    }
}

#[cfg(test)]
mod tests {
    use trunkline_bootstrap::snapshot::{Account, Wait};

    use super::*;
    use crate::protocol::{Presence, RankId};
    use crate::stuck::Sighting;

    const JOB: u64 = 7;

    /// Two blocked ranks, of which `change` alters the second.
    fn scene(change: impl Fn(&mut Snapshot)) -> Scene {
        let mut scene = Scene::default();
        scene.worlds.insert(JOB, 0);
        for (rank, balance) in [(0, 128), (1, -128)] {
            let mut snapshot = Snapshot::default();
            let (call, seconds, cause) = (None, 1.0, Cause::Anything);
            snapshot.waits.push(Wait {
                call,
                seconds,
                cause,
            });
            snapshot
                .evidence
                .accounts
                .push(Account { job: JOB, balance });
            snapshot.evidence.looked = true;
            if rank == 1 {
                change(&mut snapshot);
            }
            let sighting = Sighting::Snapshot(Box::new(snapshot));
            scene.ranks.insert(RankId { world: 0, rank }, sighting);
        }
        scene
    }

    fn verdicts(scenes: &[&Scene]) -> Vec<Option<Verdict>> {
        let mut standstill = Standstill::default();
        let next = |scene: &&Scene| {
            standstill.extend(scene);
            standstill.verdict(scene)
        };
        scenes.iter().map(next).collect()
    }

    #[test]
    fn it_takes_three_equal_scenes_in_a_row() {
        let (still, moved) = (scene(|_| {}), scene(|it| it.evidence.mark = 1));
        let mut away = scene(|_| {});
        let absent = Sighting::Presence(Presence::Uninitialised);
        away.ranks.insert(RankId { world: 0, rank: 1 }, absent);
        let running = scene(|it| it.waits.clear());
        for other in [&moved, &away, &running] {
            let mut verdicts = verdicts(&[&still, &still, other, &still, &still, &still]);
            assert_eq!(verdicts.pop(), Some(Some(Verdict::Deadlock)));
            assert_eq!(verdicts, [None; 5]);
        }
    }

    #[test]
    fn whatever_could_end_a_wait_spoils_the_proof() {
        type Change = fn(&mut Snapshot);
        let guest = |it: &mut Snapshot| it.evidence.accounts.push(Account { job: 8, balance: 0 });
        let cases: [(Change, Verdict); 7] = [
            (|it| it.evidence.accounts[0].balance = 0, Verdict::Unproven),
            (|it| it.evidence.moving = true, Verdict::Unproven),
            (|it| it.evidence.looked = false, Verdict::Unproven),
            (
                |it| it.evidence.threads = Threads::Active,
                Verdict::Unproven,
            ),
            (
                |it| it.evidence.threads = Threads::Parked,
                Verdict::DeadlockButForThreads,
            ),
            (|it| it.waits[0].cause = Cause::Outside, Verdict::Serving),
            (guest, Verdict::Serving),
        ];
        for (change, expected) in cases {
            let scene = scene(change);
            assert_eq!(verdicts(&[&scene; 3])[2], Some(expected));
        }
    }
}
