//! Proves a deadlock. The watchdog extends a [`StallHistory`] by each round and asks for its
//! diagnosis.
//!
//! Ranks answer at different times, so one round proves nothing. But if no mark changes between
//! two, there was a moment at which all ranks were as they say. If the accounts balance, no frame
//! was on its way then. And if every waiter looks for its event after the second, and the third
//! shows no change either, no flag in shared memory was set and unseen.

use trunkline_bootstrap::snapshot::{Cause, Snapshot, Threads};

use super::JobState;

/// How many rounds in a row must agree.
const ROUNDS: usize = 3;

/// What a job comes to in which every rank waits and nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Diagnosis {
    /// Nothing can end any wait.
    Deadlock,
    /// Only threads could, and they are all blocked too.
    DeadlockButForThreads,
    /// A thread or a transfer may yet do something.
    Unproven,
    /// Some rank waits for another job, which is no reason for concern.
    Serving,
}

/// A run of rounds in which every rank waits and no mark changes.
#[derive(Default)]
pub struct StallHistory {
    marks: Vec<u64>,
    rounds: usize,
}

impl StallHistory {
    /// Takes the next round, which was asked for after the last was complete. Returns whether every
    /// rank waits in it.
    pub fn extend(&mut self, state: &JobState) -> bool {
        let waiting = state.snapshots().filter(|(_, it)| !it.waits.is_empty());
        let marks: Vec<_> = waiting.map(|(_, it)| it.evidence.mark).collect();
        let all_wait = !marks.is_empty() && marks.len() == state.ranks.len();
        if marks != self.marks || !all_wait {
            *self = Self { marks, rounds: 0 };
        }
        self.rounds += usize::from(all_wait);
        all_wait
    }

    /// Whether it began with the latest round, or has yet to.
    pub fn is_new(&self) -> bool {
        self.rounds <= 1
    }

    /// The diagnosis on the latest round, once there have been enough.
    pub fn diagnosis(&self, state: &JobState) -> Option<Diagnosis> {
        if self.rounds < ROUNDS {
            return None;
        }
        let (mut diagnosis, mut balance) = (Diagnosis::Deadlock, 0i64);
        for (_, snapshot) in state.snapshots() {
            diagnosis = diagnosis.max(judge(state, &snapshot));
            let accounts = snapshot.evidence.accounts.iter();
            let own = accounts.filter(|account| state.worlds.contains_key(&account.job));
            balance = own.fold(balance, |sum, account| sum.wrapping_add(account.balance));
        }
        Some(match balance {
            0 => diagnosis,
            _ => diagnosis.max(Diagnosis::Unproven),
        })
    }
}

fn judge(state: &JobState, snapshot: &Snapshot) -> Diagnosis {
    let (waits, evidence) = (&snapshot.waits, &snapshot.evidence);
    let is_own = |id: u64| state.rank_of(id).is_some();
    let has_other_jobs = (evidence.accounts.iter()).any(|it| !state.worlds.contains_key(&it.job));
    let is_open = |cause: &Cause| match cause {
        Cause::Outside => true,
        Cause::Transfer(transfer) => has_other_jobs && !transfer.peer.is_some_and(is_own),
        Cause::Collective(collective) => !collective.members.iter().all(|run| is_own(run.start)),
        Cause::Finalize => false,
        Cause::Anything => has_other_jobs,
    };
    match evidence.threads {
        _ if waits.iter().any(|wait| is_open(&wait.cause)) => Diagnosis::Serving,
        _ if evidence.moving || !evidence.looked => Diagnosis::Unproven,
        Threads::Active => Diagnosis::Unproven,
        Threads::Parked => Diagnosis::DeadlockButForThreads,
        Threads::Powerless => Diagnosis::Deadlock,
    }
}

#[cfg(test)]
mod tests {
    use trunkline_bootstrap::snapshot::{Account, Wait};

    use super::*;
    use crate::deadlock::RankState;
    use crate::protocol::{ProcState, RankId};

    const JOB: u64 = 7;

    /// Two blocked ranks, of which `change` alters the second.
    fn state(change: impl Fn(&mut Snapshot)) -> JobState {
        let mut state = JobState::default();
        state.worlds.insert(JOB, 0);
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
            let rank_state = state.pack(snapshot);
            state.ranks.insert(RankId { world: 0, rank }, rank_state);
        }
        state
    }

    fn diagnoses(rounds: &[&JobState]) -> Vec<Option<Diagnosis>> {
        let mut history = StallHistory::default();
        let next = |state: &&JobState| {
            history.extend(state);
            history.diagnosis(state)
        };
        rounds.iter().map(next).collect()
    }

    #[test]
    fn it_takes_three_equal_rounds_in_a_row() {
        let (still, moved) = (state(|_| {}), state(|it| it.evidence.mark = 1));
        let mut away = state(|_| {});
        let absent = RankState::Process(ProcState::Uninitialised);
        away.ranks.insert(RankId { world: 0, rank: 1 }, absent);
        let running = state(|it| it.waits.clear());
        for other in [&moved, &away, &running] {
            let mut diagnoses = diagnoses(&[&still, &still, other, &still, &still, &still]);
            assert_eq!(diagnoses.pop(), Some(Some(Diagnosis::Deadlock)));
            assert_eq!(diagnoses, [None; 5]);
        }
    }

    #[test]
    fn whatever_could_end_a_wait_spoils_the_proof() {
        type Change = fn(&mut Snapshot);
        let other_job =
            |it: &mut Snapshot| it.evidence.accounts.push(Account { job: 8, balance: 0 });
        let cases: [(Change, Diagnosis); 7] = [
            (
                |it| it.evidence.accounts[0].balance = 0,
                Diagnosis::Unproven,
            ),
            (|it| it.evidence.moving = true, Diagnosis::Unproven),
            (|it| it.evidence.looked = false, Diagnosis::Unproven),
            (
                |it| it.evidence.threads = Threads::Active,
                Diagnosis::Unproven,
            ),
            (
                |it| it.evidence.threads = Threads::Parked,
                Diagnosis::DeadlockButForThreads,
            ),
            (|it| it.waits[0].cause = Cause::Outside, Diagnosis::Serving),
            (other_job, Diagnosis::Serving),
        ];
        for (change, expected) in cases {
            let state = state(change);
            assert_eq!(diagnoses(&[&state; 3])[2], Some(expected));
        }
    }
}
