//! The root's watchdog, which collects a snapshot from every rank and decides what they mean.
//!
//! The job calls [`Watchdog::begin`] when all ranks have stalled, at the time limit and for `mpirun
//! --status`, and passes the answers to [`Watchdog::record`]. If the round is to be described, the job
//! then has the hosts locate their ranks, and acts on the [`Finding`] that follows.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use trunkline_bootstrap::snapshot::Snapshot;

use super::plan::OnDeadlock;
use crate::deadlock::{self, Diagnosis, JobState, RankState, StallHistory};
use crate::protocol::{Failure, HostId, Pids, RankId};
use crate::{params, resources, status};

/// The exit status after a deadlock (`EDEADLK`).
const DEADLOCKED: u8 = 35;
/// The exit status after `--timeout`, as under Open MPI 4 (`ETIMEDOUT`).
const TIMED_OUT: u8 = 110;

/// When no answer has come for this long, the ranks that are still silent count as outside MPI.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(700);
/// When no host has located its ranks for this long, the job is described without the others' lines.
const LOCATION_TIMEOUT: Duration = Duration::from_secs(10);
/// Between the rounds of a proof, every waiter must have time to look for its event.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// The pause grows to this while a stall lasts.
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A stall that is no proven deadlock is mentioned after this long.
const MENTION_AFTER: Duration = Duration::from_secs(60);

/// Why snapshots are collected.
pub enum Reason {
    Stall,
    /// `mpirun --status` waits on this connection.
    Status(UnixStream),
    /// The job has run for as long as it may.
    TimeLimit(Duration),
}

/// What the user must be told, and the failure that ends the job if there is one.
pub struct Finding {
    pub text: String,
    pub failure: Option<Failure>,
}

struct Round {
    state: JobState,
    /// How many ranks may yet be heard of or from.
    outstanding: usize,
    status_requests: Vec<UnixStream>,
    time_limit: Option<Duration>,
    heard_at: Instant,
}

impl Round {
    /// Whether somebody wants its result even if that is incomplete.
    fn is_awaited(&self) -> bool {
        self.time_limit.is_some() || !self.status_requests.is_empty()
    }
}

/// A round that is to be described, once its ranks have been located.
struct Verdict {
    state: JobState,
    status_requests: Vec<UnixStream>,
    /// Its text is only the heading so far.
    finding: Option<Finding>,
    unheard: HashSet<HostId>,
    heard_at: Instant,
}

impl Verdict {
    fn describe(self) -> Option<Finding> {
        let description = match deadlock::describe(&self.state) {
            nothing if nothing.is_empty() => "  no rank has started yet\n".to_owned(),
            description => description,
        };
        for request in self.status_requests {
            let (separator, list) = (status::SEPARATOR, deadlock::list(&self.state));
            let answer = format!("the ranks are:\n{description}{separator}the ranks are:\n{list}");
            status::reply(request, answer);
        }
        drop(self.state);
        resources::release_free_memory();
        let mut finding = self.finding?;
        finding.text += &format!(":\n{description}");
        Some(finding)
    }
}

#[derive(Default)]
pub struct Watchdog {
    /// By the numbers of their rounds.
    verdicts: BTreeMap<u32, Verdict>,
    to_locate: Option<u32>,
    on_deadlock: OnDeadlock,
    current: Option<Round>,
    rounds: u32,
    /// Hosts whose ranks have all stalled since the last round.
    stalled: HashSet<HostId>,
    /// When the next round in search of a deadlock is due.
    next_at: Option<Instant>,
    pause: Duration,
    history: StallHistory,
    /// When the stall began, until the user has heard of it.
    unmentioned_since: Option<Instant>,
}

impl Watchdog {
    pub fn new(on_deadlock: OnDeadlock) -> Self {
        Self {
            on_deadlock,
            ..Self::default()
        }
    }

    /// When to give up [locating](Self::is_locating), or else to [`close`](Self::close) the round if
    /// it [is awaited](Self::is_awaited), or else to begin one.
    pub fn deadline(&self) -> Option<Instant> {
        if let Some(oldest) = self.verdicts.values().next() {
            return Some(oldest.heard_at + LOCATION_TIMEOUT);
        }
        match &self.current {
            Some(round) if round.is_awaited() => Some(round.heard_at + ANSWER_TIMEOUT),
            _ => self.next_at,
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.current.as_ref().is_some_and(Round::is_awaited)
    }

    pub fn is_locating(&self) -> bool {
        !self.verdicts.is_empty()
    }

    /// The round for which the hosts must now be asked to locate their ranks.
    pub fn take_round_to_locate(&mut self) -> Option<u32> {
        self.to_locate.take()
    }

    /// Takes a host's answer, and describes the round once all have come.
    pub fn record_locations(
        &mut self,
        number: u32,
        host: HostId,
        groups: Vec<(Vec<String>, Pids)>,
    ) -> Option<Finding> {
        let verdict = self.verdicts.get_mut(&number)?;
        verdict.state.locations.add(groups);
        verdict.unheard.remove(&host);
        verdict.heard_at = Instant::now();
        let is_complete = verdict.unheard.is_empty();
        is_complete.then(|| self.verdicts.remove(&number)?.describe())?
    }

    pub fn describe_oldest(&mut self) -> Option<Finding> {
        self.verdicts.pop_first()?.1.describe()
    }

    pub fn on_stalled(&mut self, host: HostId) {
        self.stalled.insert(host);
    }

    /// Schedules a round if each world's hosts have all stalled.
    pub fn check_stalls<'a>(&mut self, mut worlds: impl Iterator<Item = &'a HashSet<HostId>>) {
        if self.on_deadlock != OnDeadlock::Ignore && worlds.all(|it| it.is_subset(&self.stalled)) {
            self.next_at.get_or_insert(Instant::now() + self.pause);
        }
    }

    /// Begins a round from what is `known`, and returns its number for the hosts. A round that is
    /// awaited goes on instead, and serves this reason too.
    pub fn begin(&mut self, reason: Reason, known: JobState) -> Option<u32> {
        let is_new = !self.is_awaited();
        if is_new {
            (self.current, self.next_at) = (None, None);
            self.rounds = self.rounds.wrapping_add(1);
            self.stalled.clear();
        }
        let round = self.current.get_or_insert_with(|| Round {
            outstanding: known.ranks.values().filter(|it| may_change(it)).count(),
            state: known,
            status_requests: Vec::new(),
            time_limit: None,
            heard_at: Instant::now(),
        });
        match reason {
            Reason::Stall => {}
            Reason::Status(request) => round.status_requests.push(request),
            Reason::TimeLimit(limit) => round.time_limit = Some(limit),
        }
        is_new.then_some(self.rounds)
    }

    /// Takes answers to round `number`, and closes it once all have come.
    pub fn record(
        &mut self,
        number: u32,
        answers: impl IntoIterator<Item = (RankId, RankState)>,
    ) -> Option<Finding> {
        let round = self.current.as_mut().filter(|_| number == self.rounds)?;
        for (rank, answer) in answers {
            if let Some(known) = round.state.ranks.get_mut(&rank).filter(|it| may_change(it)) {
                round.outstanding -= usize::from(!may_change(&answer));
                (*known, round.heard_at) = (answer, Instant::now());
            }
        }
        (round.outstanding == 0).then(|| self.close())?
    }

    /// Takes a rank's own answer, as [`record`](Self::record) does.
    pub fn record_snapshot(
        &mut self,
        number: u32,
        rank: RankId,
        snapshot: Snapshot,
    ) -> Option<Finding> {
        let round = self.current.as_mut().filter(|_| number == self.rounds)?;
        let answer = round.state.pack(snapshot);
        self.record(number, [(rank, answer)])
    }

    pub fn close(&mut self) -> Option<Finding> {
        let finding = self.current.take().and_then(|round| self.conclude(round));
        resources::release_free_memory();
        finding
    }

    fn conclude(&mut self, round: Round) -> Option<Finding> {
        let finding = match round.time_limit.map(|limit| limit.as_secs_f64()) {
            Some(seconds) => {
                let message = format!("the job was ended by its time limit of {seconds} s");
                Some(Finding {
                    text: "at the time limit, the ranks are".to_owned(),
                    failure: Some(Failure::with_status(TIMED_OUT, message)),
                })
            }
            None if round.is_awaited() => None,
            None => {
                let diagnosis = self.diagnose(&round.state)?;
                Some(self.report(diagnosis)?)
            }
        };
        let verdict = Verdict {
            unheard: round.state.answering_hosts(),
            state: round.state,
            status_requests: round.status_requests,
            finding,
            heard_at: Instant::now(),
        };
        if verdict.unheard.is_empty() {
            return verdict.describe();
        }
        self.to_locate = Some(self.rounds);
        self.verdicts.insert(self.rounds, verdict);
        None
    }

    /// Adds a round to the proof, and backs off: a job that merely moves slowly is asked less and
    /// less often, while the rounds of one proof follow each other closely.
    fn diagnose(&mut self, state: &JobState) -> Option<Diagnosis> {
        let all_wait = self.history.extend(state);
        let mut pause = SHORTEST_PAUSE;
        if self.history.is_new() {
            self.unmentioned_since = Some(Instant::now());
            pause = pause.max(self.pause);
        }
        let diagnosis = self.history.diagnosis(state);
        let mut longest = LONGEST_PAUSE;
        if diagnosis.is_none() {
            self.next_at = all_wait.then(|| Instant::now() + pause);
            longest /= 8;
        }
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, longest);
        diagnosis
    }

    /// Puts a diagnosis into words, once for each stall.
    fn report(&mut self, diagnosis: Diagnosis) -> Option<Finding> {
        let is_long = (self.unmentioned_since).is_some_and(|it| it.elapsed() >= MENTION_AFTER);
        let heading = match diagnosis {
            Diagnosis::Deadlock => {
                "deadlock: every rank waits, and nothing can end any of the waits"
            }
            Diagnosis::DeadlockButForThreads => {
                "deadlock: every rank waits, and so do its other threads; since a signal could \
                 wake those, the job is left running"
            }
            Diagnosis::Unproven if is_long => {
                "every rank has waited for a minute in which nothing happened; since a thread or \
                 a transfer may yet change that, the job is left running"
            }
            Diagnosis::Unproven | Diagnosis::Serving => return None,
        };
        let ends_job = diagnosis == Diagnosis::Deadlock && self.on_deadlock == OnDeadlock::End;
        let name = params::ON_DEADLOCK.name;
        let message = format!(
            "the job was ended because of the deadlock; --mca {name} report leaves it running"
        );
        (ends_job || self.unmentioned_since.take().is_some()).then(|| Finding {
            text: heading.to_owned(),
            failure: ends_job.then_some(Failure::with_status(DEADLOCKED, message)),
        })
    }
}

/// Whether more may be heard of a rank in this round.
fn may_change(known: &RankState) -> bool {
    match known {
        RankState::Snapshot(_) => false,
        RankState::Process(proc_state) => proc_state.may_answer(),
        RankState::Unheard => true,
    }
}
