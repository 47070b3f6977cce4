//! Asking every rank what it waits for: when all have stalled, at the time limit, and on demand.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use trunkline_bootstrap::snapshot::Snapshot;

use super::plan::OnDeadlock;
use super::{Job, Phase};
use crate::protocol::{Failure, HostId, Order, Presence, RankId};
use crate::stuck::{Scene, Sighting, Standstill, Verdict};
use crate::{params, status};

/// The exit status after a deadlock (`EDEADLK`).
const DEADLOCKED: u8 = 35;
/// The exit status after `--timeout`, as under Open MPI 4 (`ETIMEDOUT`).
const TIMED_OUT: u8 = 110;

/// When no answer has come for this long, the ranks that are still silent count as outside MPI.
const PATIENCE: Duration = Duration::from_millis(700);
/// Between the scenes of a proof, every waiter must have time to look for its event.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// The pause grows to this while a standstill lasts.
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A standstill that is no proven deadlock is mentioned after this long.
const SUSPICIOUS: Duration = Duration::from_secs(60);

/// The root's state.
#[derive(Default)]
pub struct Inquiries {
    current: Option<Inquiry>,
    rounds: u32,
    /// Hosts whose ranks have all stalled since the last inquiry.
    stalled: HashSet<HostId>,
    /// When the next inquiry for a deadlock is due.
    next_at: Option<Instant>,
    pause: Duration,
    standstill: Standstill,
    /// When it began, until the user has heard of it.
    unmentioned_since: Option<Instant>,
    /// What the ranks were doing, if that ended the job.
    pub last_words: Option<String>,
}

struct Inquiry {
    scene: Scene,
    /// How many ranks may yet be heard of or from.
    outstanding: usize,
    /// Connections that asked for the job's status.
    askers: Vec<UnixStream>,
    timed_out: bool,
    heard_at: Instant,
}

impl Inquiries {
    /// When to call [`Job::on_inquiry_due`].
    pub fn deadline(&self) -> Option<Instant> {
        match &self.current {
            Some(inquiry) if inquiry.is_awaited() => Some(inquiry.heard_at + PATIENCE),
            _ => self.next_at,
        }
    }
}

impl Inquiry {
    /// Whether somebody wants the scene even if it is incomplete.
    fn is_awaited(&self) -> bool {
        self.timed_out || !self.askers.is_empty()
    }

    fn note(&mut self, rank: RankId, sighting: Sighting) {
        let is_open = |sighting: &Sighting| match sighting {
            Sighting::Snapshot(_) => false,
            Sighting::Presence(presence) => presence.may_answer(),
            Sighting::Unheard => true,
        };
        if let Some(known) = self.scene.ranks.get_mut(&rank).filter(|it| is_open(it)) {
            self.outstanding -= usize::from(!is_open(&sighting));
            *known = sighting;
            self.heard_at = Instant::now();
        }
    }
}

impl Job {
    pub(super) fn on_status_asked(&mut self, asker: UnixStream) {
        match self.phase {
            Phase::Running => self.inquire().askers.push(asker),
            _ => status::reply(asker, "the job is ending\n".to_owned()),
        }
    }

    pub(super) fn time_out(&mut self) {
        (self.timeout_at, self.interrupted) = (None, true);
        self.inquire().timed_out = true;
    }

    pub(super) fn on_stalled(&mut self, host: HostId) {
        self.inquiries.stalled.insert(host);
        self.check_stalls();
    }

    /// Schedules an inquiry if every rank has stalled.
    pub(super) fn check_stalls(&mut self) {
        let Inquiries { stalled, .. } = &self.inquiries;
        let all_stalled = self.worlds.values().all(|world| {
            world.host_count <= stalled.len() && world.hosts.iter().all(|it| stalled.contains(it))
        });
        if all_stalled && self.plan.on_deadlock != OnDeadlock::Ignore {
            let due = Instant::now() + self.inquiries.pause;
            self.inquiries.next_at.get_or_insert(due);
        }
    }

    pub(super) fn on_roll(&mut self, round: u32, ranks: Vec<(RankId, Presence)>) {
        let sightings = ranks.into_iter();
        self.on_sightings(
            round,
            sightings.map(|(rank, it)| (rank, Sighting::Presence(it))),
        );
    }

    pub(super) fn on_snapshot(&mut self, round: u32, rank: RankId, snapshot: Box<Snapshot>) {
        self.on_sightings(round, [(rank, Sighting::Snapshot(snapshot))]);
    }

    fn on_sightings(&mut self, round: u32, all: impl IntoIterator<Item = (RankId, Sighting)>) {
        let Inquiries {
            current, rounds, ..
        } = &mut self.inquiries;
        if let Some(inquiry) = current.as_mut().filter(|_| round == *rounds) {
            all.into_iter()
                .for_each(|(rank, it)| inquiry.note(rank, it));
            if inquiry.outstanding == 0 {
                self.close_inquiry();
            }
        }
    }

    pub(super) fn on_inquiry_due(&mut self) {
        if self
            .inquiries
            .current
            .as_ref()
            .is_some_and(Inquiry::is_awaited)
        {
            self.close_inquiry();
        } else {
            self.inquire();
        }
    }

    /// Starts an inquiry, unless somebody awaits the one that is under way.
    fn inquire(&mut self) -> &mut Inquiry {
        if let Some(inquiry) = self.inquiries.current.take().filter(Inquiry::is_awaited) {
            return self.inquiries.current.insert(inquiry);
        }
        let mut scene = Scene::default();
        for (&id, world) in self.worlds.iter().filter(|(_, world)| !world.cancelled) {
            scene.worlds.insert(world.job_id, id);
            for (rank, &host) in (0..).zip(&world.hosts) {
                let rank = RankId { world: id, rank };
                scene.ranks.insert(rank, Sighting::Unheard);
                if self.plan.remote.is_some() {
                    scene
                        .hosts
                        .insert(rank, self.plan.cluster.name(host).to_owned());
                }
            }
        }
        let mut inquiry = Inquiry {
            outstanding: scene.ranks.len(),
            scene,
            askers: Vec::new(),
            timed_out: false,
            heard_at: Instant::now(),
        };
        for ended in self.worlds.values().flat_map(|world| &world.ended) {
            inquiry.note(*ended, Sighting::Presence(Presence::Ended));
        }
        let inquiries = &mut self.inquiries;
        (inquiries.rounds, inquiries.next_at) = (inquiries.rounds.wrapping_add(1), None);
        inquiries.stalled.clear();
        self.node.broadcast(Order::Inquire(inquiries.rounds));
        inquiries.current.insert(inquiry)
    }

    fn close_inquiry(&mut self) {
        let Some(inquiry) = self.inquiries.current.take() else {
            return;
        };
        if !inquiry.is_awaited() {
            return self.judge(&inquiry.scene);
        }
        let description = match inquiry.scene.describe() {
            nothing if nothing.is_empty() => "  no rank has started yet\n".to_owned(),
            description => description,
        };
        for asker in inquiry.askers {
            status::reply(asker, format!("the ranks are:\n{description}"));
        }
        if inquiry.timed_out {
            let seconds = self.plan.timeout.unwrap_or_default().as_secs_f64();
            self.end_stuck(
                ("at the time limit, the ranks are", description),
                TIMED_OUT,
                format!("the job was ended by its time limit of {seconds} s"),
            );
        }
    }

    fn judge(&mut self, scene: &Scene) {
        let inquiries = &mut self.inquiries;
        let all_wait = inquiries.standstill.extend(scene);
        let is_new = inquiries.standstill.is_new();
        if is_new {
            inquiries.unmentioned_since = Some(Instant::now());
        }
        let Some(verdict) = inquiries.standstill.verdict(scene) else {
            // A job that merely moves slowly is asked less and less often.
            let pause = if is_new {
                inquiries.pause
            } else {
                SHORTEST_PAUSE
            };
            inquiries.next_at = all_wait.then(|| Instant::now() + pause.max(SHORTEST_PAUSE));
            inquiries.pause = (inquiries.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE / 8);
            return;
        };
        inquiries.pause = (inquiries.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let heading = match verdict {
            Verdict::Deadlock => "deadlock: every rank waits, and nothing can end any of the waits",
            Verdict::DeadlockButForThreads => {
                "deadlock: every rank waits, and so do its other threads; since a signal could \
                 wake those, the job is left running"
            }
            Verdict::Unproven
                if inquiries
                    .unmentioned_since
                    .is_some_and(|it| it.elapsed() >= SUSPICIOUS) =>
            {
                "every rank has waited for a minute in which nothing happened; since a thread or \
                 a transfer may yet change that, the job is left running"
            }
            Verdict::Unproven | Verdict::Serving => return,
        };
        if verdict == Verdict::Deadlock && self.plan.on_deadlock == OnDeadlock::End {
            let name = params::ON_DEADLOCK.name;
            let message = format!(
                "the job was ended because of the deadlock; --mca {name} report leaves it running"
            );
            self.end_stuck((heading, scene.describe()), DEADLOCKED, message);
        } else if inquiries.unmentioned_since.take().is_some() {
            self.console
                .tell(format!("mpirun: {heading}:\n{}", scene.describe()));
        }
    }

    fn end_stuck(&mut self, (heading, description): (&str, String), status: u8, message: String) {
        if self.phase == Phase::Running {
            let text = format!("{heading}:\n{description}");
            self.console.tell(format!("mpirun: {text}"));
            self.inquiries.last_words = Some(text);
            self.fail(Failure { status, message });
        }
    }
}
