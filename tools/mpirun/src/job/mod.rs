//! The root of the tree: it starts worlds, runs their barriers and decides how the job ends.

mod agents;
mod cluster;
mod console;
mod environment;
mod explain;
mod files;
mod foreign;
mod host_sources;
mod input;
mod inquiry;
mod interleave;
mod mapping;
mod plan;
mod services;
mod traffic;
mod verdict;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, raise};
use trunkline_bootstrap::{Identity, NameTable};

use crate::cli::CommandLine;
use crate::mailbox::Event;
use crate::node::Node;
use crate::protocol::{Failure, Fate, HostId, Order, ROOT, RankId, Report, Stage, World, WorldId};
use crate::{signals, status, terminal};
use console::Console;
use inquiry::Inquiries;
pub use mapping::Mapping;
use plan::Plan;
use traffic::Traffic;
#[cfg(fuzzing)]
pub use traffic::fuzz_ledger;

/// How long ranks have to act on SIGTERM when another has failed.
const FAILURE_GRACE: Duration = Duration::from_millis(400);
/// How long the others may go on when a rank fails after MPI_Finalize, as they are about to end.
const FINALIZED_GRACE: Duration = Duration::from_secs(1);
/// How long after the ranks' time is up a failed job waits for word from other hosts.
const DAEMON_GRACE: Duration = Duration::from_millis(900);

/// How long an interrupted job waits for its last output to be read.
const READER_GRACE: Duration = Duration::from_secs(2);

/// Runs a job and returns its exit status.
pub fn run(command_line: CommandLine) -> Result<u8> {
    let plan = Plan::new(command_line)?;
    let traffic = Traffic::new(&plan)?;
    let node = Node::new()?;
    let console = Console::new(&plan.options, plan.cluster.names(), node.mailbox.clone())?;
    status::listen(node.mailbox.clone());
    let mut job = Job {
        console,
        timeout_at: plan.timeout.map(|timeout| Instant::now() + timeout),
        plan,
        node,
        worlds: HashMap::new(),
        next_world: 0,
        input: None,
        noticed: HashSet::new(),
        names: NameTable::default(),
        inquiries: Inquiries::default(),
        traffic,
        failure: None,
        interrupted: false,
        phase: Phase::Running,
    };
    job.run()
}

/// A world that has not ended yet.
struct Running {
    job_id: u64,
    hosts: Vec<HostId>,
    host_count: usize,
    /// Hosts that have yet to start their ranks.
    starting: usize,
    /// The rank that waits for the outcome of its spawn.
    spawner: Option<RankId>,
    /// It could not start in full, so its ranks' deaths are no news.
    cancelled: bool,
    alive: usize,
    ended: Vec<RankId>,
    arrived: usize,
    values: Vec<(String, String)>,
    uses_mpi: bool,
    /// A rank that ended without initialising MPI.
    absent: Option<RankId>,
    /// The ranks that have started MPI again, until all have.
    rejoined: HashSet<RankId>,
    explanation: explain::Explanation,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// The job has failed, and is ended at this time.
    Doomed(Instant),
    /// The hosts are ending their ranks; after this time we no longer wait for them.
    Ending(Option<Instant>),
}

struct Job {
    plan: Plan,
    node: Node,
    console: Console,
    timeout_at: Option<Instant>,
    worlds: HashMap<WorldId, Running>,
    next_world: WorldId,
    input: Option<input::Reader>,
    noticed: HashSet<String>,
    names: NameTable,
    inquiries: Inquiries,
    traffic: Option<Traffic>,
    failure: Option<Failure>,
    /// Whether a signal or the time limit has asked us to go.
    interrupted: bool,
    phase: Phase,
}

impl Job {
    fn run(&mut self) -> Result<u8> {
        if let Some(settings) = self.plan.remote.clone() {
            let below = self.plan.cluster.remote_hosts();
            self.node.send(
                ROOT,
                Order::Adopt {
                    id: ROOT,
                    below,
                    settings,
                },
            );
        }
        self.node.broadcast(self.plan.mapping.count_order());
        while !self.node.is_finished() {
            let deadline = match self.phase {
                Phase::Running => self
                    .timeout_at
                    .into_iter()
                    .chain(self.inquiries.deadline())
                    .min(),
                Phase::Doomed(at) => Some(at),
                Phase::Ending(at) => at,
            };
            if deadline.is_some_and(|at| at <= Instant::now()) {
                match self.phase {
                    Phase::Running if deadline == self.timeout_at => self.time_out(),
                    Phase::Running => self.on_inquiry_due(),
                    Phase::Doomed(_) => self.end(libc::SIGTERM, FAILURE_GRACE),
                    Phase::Ending(_) => break,
                }
                continue;
            }
            for event in self.node.wait(deadline)? {
                self.handle(event);
            }
        }
        Ok(self.conclude())
    }

    fn conclude(&mut self) -> u8 {
        for world in self.worlds.values_mut() {
            self.console.tell(world.explanation.take(&world.hosts));
        }
        if let Some(failure) = self.failure.as_ref().filter(|f| !f.message.is_empty()) {
            self.console.note(&failure.message);
        }
        // From here on a signal simply ends us, should the reader of our output never return.
        signals::release();
        let stuck = self.inquiries.last_words.take();
        let refusals = self
            .traffic
            .take()
            .map(|traffic| traffic.write(self.failure.as_ref(), stuck));
        for refusal in refusals.into_iter().flatten() {
            self.console.note(&refusal);
            self.failure.get_or_insert(Failure::new(refusal));
        }
        self.console
            .finish(self.interrupted.then_some(READER_GRACE));
        for event in self.node.mailbox.take() {
            if let Event::OutputFailed(error) = event {
                self.failure.get_or_insert(verdict::output_failure(&error));
            }
        }
        self.failure.as_ref().map_or(0, |failure| failure.status)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Report(report) => self.on_report(report),
            Event::Signal(signal) => self.on_signal(signal),
            Event::StatusAsked(asker) => self.on_status_asked(asker),
            Event::OutputFailed(error) => self.fail(verdict::output_failure(&error)),
            Event::Order(_) | Event::ChildGone(_) | Event::ParentGone => {}
        }
    }

    fn on_report(&mut self, report: Report) {
        match report {
            Report::Counted { host, counts } => {
                if self.plan.cluster.on_counted(host, counts) && self.phase == Phase::Running {
                    for line in self.plan.describe_allocation() {
                        self.console.note(&line);
                    }
                    match self.plan.first_world() {
                        Ok(world) => self.start(world, None),
                        Err(error) => self.fail(error.into()),
                    }
                }
            }
            Report::Started { world, failure } => self.on_started(world, failure),
            Report::Joined(id) => {
                self.worlds
                    .entry(id)
                    .and_modify(|world| world.uses_mpi = true);
                self.check_attendance(id);
            }
            Report::Rejoined(rank) => {
                if let Some(world) = self.worlds.get_mut(&rank.world) {
                    world.rejoined.insert(rank);
                    if world.rejoined.len() == world.hosts.len() {
                        world.rejoined.clear();
                    }
                }
                self.check_attendance(rank.world);
            }
            Report::Arrived { world: id, values } => {
                let Some(world) = self.worlds.get_mut(&id) else {
                    return;
                };
                world.values.extend(values);
                world.arrived = (world.arrived + 1) % world.host_count;
                if world.arrived == 0 {
                    let values = std::mem::take(&mut world.values);
                    self.node.broadcast(Order::Release { world: id, values });
                }
            }
            Report::Request { from, line } => self.on_request(from, &line.into()),
            Report::Output(output) => self.console.write(output),
            Report::InputTaken => self.input.iter().for_each(input::Reader::read_more),
            Report::Ended { rank, fate, stage } => self.on_ended(rank, fate, stage),
            Report::Stalled(host) => self.on_stalled(host),
            Report::Roll { round, ranks } => self.on_roll(round, ranks),
            Report::Snapshot {
                round,
                rank,
                snapshot,
            } => self.on_snapshot(round, rank, snapshot),
            Report::Traffic { rank, tally } => {
                if let Some(traffic) = &mut self.traffic {
                    traffic.add_tally(rank, *tally);
                }
            }
            Report::Note(text) => self.console.note(&text),
            Report::Lost { host, cause } => {
                let hosts = self.worlds.get(&0).map_or(&[][..], |world| &world.hosts);
                self.fail(verdict::lost(host, hosts, cause));
            }
            Report::Failed(failure) => self.fail(failure),
        }
    }

    fn start(&mut self, mut world: World, spawner: Option<RankId>) {
        world.id = self.next_world;
        self.next_world += 1;
        let host_count = world.hosts.iter().collect::<HashSet<_>>().len();
        if let Some(traffic) = &mut self.traffic {
            traffic.add_world(
                world.id,
                world.hosts.iter().map(|&host| self.plan.cluster.name(host)),
            );
        }
        let running = Running {
            job_id: world.identity.parse().map_or(0, |it: Identity| it.job_id),
            hosts: world.hosts.clone(),
            host_count,
            starting: host_count,
            spawner,
            cancelled: false,
            alive: world.hosts.len(),
            ended: Vec::new(),
            arrived: 0,
            values: Vec::new(),
            uses_mpi: spawner.is_some(),
            absent: None,
            rejoined: HashSet::new(),
            explanation: Default::default(),
        };
        self.worlds.insert(world.id, running);
        let reader = world.input.filter(|input| !input.inherited);
        let reader_host = reader.map(|input| world.hosts[input.rank as usize]);
        self.node.broadcast(Order::Start(Box::new(world)));
        if let Some(host) = reader_host {
            match input::Reader::start(host, self.node.mailbox.clone()) {
                Ok(reader) => self.input = Some(reader),
                Err(error) => self.fail(Failure::new(format!(
                    "cannot pass on standard input: {error}"
                ))),
            }
        }
    }

    fn on_started(&mut self, id: WorldId, failure: Option<Failure>) {
        let Some(world) = self.worlds.get_mut(&id).filter(|world| !world.cancelled) else {
            return;
        };
        world.starting -= 1;
        match (failure, world.spawner) {
            (Some(failure), None) => self.fail(failure),
            (Some(failure), Some(spawner)) => {
                world.cancelled = true;
                self.plan.cluster.vacate(&world.hosts);
                self.node.broadcast(Order::Cancel(id));
                self.answer(spawner, "spawn_result", Err(failure.message));
            }
            (None, Some(spawner)) if world.starting == 0 => {
                self.answer(spawner, "spawn_result", Ok(None))
            }
            (None, _) => {}
        }
    }

    fn on_ended(&mut self, rank: RankId, fate: Fate, stage: Stage) {
        let host = self.host_name(rank);
        let Some(world) = self
            .worlds
            .get_mut(&rank.world)
            .filter(|world| !world.cancelled)
        else {
            return;
        };
        world.alive = world.alive.saturating_sub(1);
        world.ended.push(rank);
        if stage == Stage::Started {
            world.absent.get_or_insert(rank);
        }
        match verdict::judge(rank, &host, fate, stage) {
            Some(failure) if stage == Stage::Finalized && self.phase == Phase::Running => {
                self.failure = Some(failure);
                self.phase = Phase::Doomed(Instant::now() + FINALIZED_GRACE);
            }
            Some(_) if stage == Stage::Finalized => {}
            Some(failure) => self.fail(failure),
            None => self.check_attendance(rank.world),
        }
        if self.worlds[&rank.world].alive == 0
            && let Some(mut world) = self.worlds.remove(&rank.world)
        {
            self.plan.cluster.vacate(&world.hosts);
            self.console.tell(world.explanation.take(&world.hosts));
            self.check_stalls();
        }
        if self.worlds.values().all(|world| world.cancelled)
            && !matches!(self.phase, Phase::Ending(_))
        {
            self.node.broadcast(Order::End {
                signal: 0,
                grace: Duration::ZERO,
            });
            self.phase = Phase::Ending(None);
        }
    }

    /// MPI_Init would wait for ever for a rank that has ended without calling it, and so would a
    /// later start.
    fn check_attendance(&mut self, id: WorldId) {
        let world = self.worlds.get(&id).filter(|world| world.uses_mpi);
        if let Some(rank) = world.and_then(|world| world.absent) {
            self.fail(verdict::absent(rank, &self.host_name(rank)));
        } else if let Some(world) = world.filter(|world| !world.rejoined.is_empty())
            && let Some(&rank) = world.ended.first()
        {
            self.fail(verdict::not_rejoined(rank, &self.host_name(rank)));
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        let number = signal as i32;
        if signals::ENDING.contains(&signal) {
            // The second time, the user is in a hurry.
            let grace = if self.failure.is_some() {
                Duration::ZERO
            } else {
                self.plan.kill_delay
            };
            self.failure.get_or_insert(Failure {
                status: signals::status(number),
                message: format!("the job was ended by {}", signals::describe(number)),
            });
            self.interrupted = true;
            self.end(number, grace);
        } else if signal == Signal::SIGTSTP {
            self.node.broadcast(Order::Signal(libc::SIGSTOP));
            if self.plan.remote.is_some() {
                // The threads that carry the order are about to stop too.
                std::thread::sleep(Duration::from_millis(100));
            }
            let _ = raise(Signal::SIGSTOP);
        } else if signal == Signal::SIGWINCH {
            self.resize();
        } else {
            self.node.broadcast(Order::Signal(number));
            if signal == Signal::SIGCONT {
                // A job in the background is not told when its terminal changes.
                self.resize();
            }
        }
    }

    fn resize(&mut self) {
        if let Some(size) = terminal::own_size() {
            self.node.broadcast(Order::Resize(size));
        }
    }

    /// Ends the job. Only the first failure is reported, since the others follow from it.
    fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        if !matches!(self.phase, Phase::Ending(_)) {
            self.end(libc::SIGTERM, FAILURE_GRACE);
        }
    }

    fn end(&mut self, signal: i32, grace: Duration) {
        self.node.broadcast(Order::End { signal, grace });
        self.phase = Phase::Ending(Some(Instant::now() + grace + DAEMON_GRACE));
    }

    fn host_of(&self, rank: RankId) -> Option<HostId> {
        self.worlds
            .get(&rank.world)?
            .hosts
            .get(rank.rank as usize)
            .copied()
    }

    fn host_name(&self, rank: RankId) -> String {
        self.plan
            .cluster
            .name(self.host_of(rank).unwrap_or(ROOT))
            .to_owned()
    }
}
