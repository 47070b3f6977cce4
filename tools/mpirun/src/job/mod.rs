//! The root of the tree. [`run`] makes a `plan` from the command line, starts the daemons and then
//! the worlds, serves their fences and requests, and decides how the job ends.

mod agents;
mod cluster;
mod console;
mod directory;
mod environment;
mod explain;
mod failure;
mod files;
mod foreign;
mod host_sources;
mod input;
mod interleave;
mod liveness;
mod mapping;
mod merge;
mod pairs;
mod plan;
mod profile;
mod traffic;
mod watchdog;
mod world;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, raise};
use trunkline_bootstrap::wire::Message;
use trunkline_bootstrap::{NameTable, abort_status, describe_abort, ranges};

use crate::cli::CommandLine;
use crate::deadlock::{JobState, RankState};
use crate::debugger::ProcessTable;
use crate::events::Event;
use crate::node::Node;
use crate::protocol::{
    Addressed, ExitCause, Failure, HostId, Order, ProcState, ROOT, RankId, Report, Stage, WorldId,
};
use crate::stacks::StackGroups;
use crate::{signals, status, terminal};
use console::Console;
use directory::Directory;
use failure::Deaths;
pub use mapping::Mapping;
pub use merge::merge;
use plan::{PlacedWorld, Plan};
use traffic::Traffic;
#[cfg(fuzzing)]
pub use traffic::fuzz_traffic;
use watchdog::{Finding, Reason, Watchdog};
use world::RunningWorld;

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
    let console = Console::new(&plan.options.io, plan.cluster.names(), node.events.clone())?;
    status::listen(node.events.clone());
    let mut job = Job {
        console,
        started: Instant::now(),
        timeout_at: plan.timeout.map(|timeout| Instant::now() + timeout),
        watchdog: Watchdog::new(plan.on_deadlock),
        plan,
        node,
        worlds: HashMap::new(),
        next_world: 0,
        input: None,
        noticed: HashSet::new(),
        names: NameTable::default(),
        fatal_finding: None,
        stacks: StackGroups::default(),
        process_table: ProcessTable::default(),
        traffic,
        deaths: Deaths::default(),
        failure: None,
        interrupted: false,
        phase: Phase::Running,
    };
    job.run()
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// The job has failed, and is ended at this time.
    Failing(Instant),
    /// The hosts are ending their ranks; after this time we no longer wait for them.
    Ending(Option<Instant>),
}

struct Job {
    plan: Plan,
    node: Node,
    console: Console,
    started: Instant,
    timeout_at: Option<Instant>,
    worlds: HashMap<WorldId, RunningWorld>,
    next_world: WorldId,
    /// Asks for the next chunk of standard input.
    input: Option<Sender<()>>,
    noticed: HashSet<String>,
    names: NameTable,
    watchdog: Watchdog,
    /// What the ranks were doing, if that ended the job.
    fatal_finding: Option<String>,
    stacks: StackGroups,
    process_table: ProcessTable,
    traffic: Option<Traffic>,
    deaths: Deaths,
    failure: Option<Failure>,
    /// Whether a signal or the time limit has asked us to go.
    interrupted: bool,
    phase: Phase,
}

impl Job {
    fn run(&mut self) -> Result<u8> {
        if let Some(settings) = self.plan.remote.clone() {
            let below = self.plan.cluster.remote_hosts();
            self.node
                .send(ROOT, Order::Configure(ROOT, below, settings));
        }
        self.node.broadcast(self.plan.mapping.count_order());
        while !self.node.is_finished() {
            let timers = [
                self.timeout_at,
                self.watchdog.deadline(),
                self.stacks.deadline(),
            ];
            let deadline = match self.phase {
                Phase::Running => timers.into_iter().flatten().min(),
                Phase::Failing(at) => Some(at),
                Phase::Ending(at) => at,
            };
            if deadline.is_some_and(|at| at <= Instant::now()) {
                match self.phase {
                    Phase::Running if deadline == self.timeout_at => {
                        (self.timeout_at, self.interrupted) = (None, true);
                        let limit = self.plan.timeout.unwrap_or_default();
                        self.collect_snapshots(Reason::TimeLimit(limit));
                    }
                    Phase::Running if deadline == self.stacks.deadline() => {
                        self.console.tell(self.stacks.take("mpirun", ""))
                    }
                    Phase::Running if self.watchdog.is_locating() => {
                        self.consult_watchdog(Watchdog::describe_oldest)
                    }
                    Phase::Running if self.watchdog.is_awaited() => {
                        self.consult_watchdog(Watchdog::close)
                    }
                    Phase::Running => self.collect_snapshots(Reason::Stall),
                    Phase::Failing(_) => self.end(libc::SIGTERM, FAILURE_GRACE),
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
            self.console.tell(world.explanation.take());
        }
        let message = self.failure.as_ref().map_or("", |it| &it.message);
        self.console.tell(self.stacks.take("mpirun", message));
        if let Some(failure) = self.failure.as_ref().filter(|f| !f.message.is_empty()) {
            self.console.note(&failure.message);
        }
        // From here on a signal simply ends us, should the reader of our output never return.
        signals::release();
        let (elapsed, stuck) = (self.started.elapsed(), self.fatal_finding.take());
        let write = |traffic: Traffic| traffic.write(elapsed, self.failure.as_ref(), stuck);
        let written = self.traffic.take().map(write).unwrap_or_default();
        self.console.print(written.output);
        for refusal in written.refusals {
            self.console.note(&refusal);
            self.failure.get_or_insert(Failure::new(refusal));
        }
        self.console
            .finish(self.interrupted.then_some(READER_GRACE));
        for event in self.node.events.take() {
            if let Event::OutputFailed(error) = event {
                self.failure.get_or_insert(failure::output_failure(&error));
            }
        }
        self.failure.as_ref().map_or(0, |failure| failure.status)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Report(report) => self.on_report(report),
            Event::Signal(signal) => self.on_signal(signal),
            Event::StatusAsked(asker) => match self.phase {
                Phase::Running => self.collect_snapshots(Reason::Status(asker)),
                _ => status::reply(asker, "the job is ending\n".to_owned()),
            },
            Event::OutputFailed(error) => self.fail(failure::output_failure(&error)),
            Event::Order(_) | Event::ChildGone(_) | Event::ParentGone => {}
        }
    }

    fn on_report(&mut self, report: Report) {
        match report {
            Report::Counted(host, counts) => {
                if self.plan.cluster.on_counted(host, counts) && self.phase == Phase::Running {
                    for line in self.plan.describe_allocation() {
                        self.console.note(&line);
                    }
                    match self.plan.first_world() {
                        Ok(world) => self.start(world, None, 0),
                        Err(error) => self.fail(error.into()),
                    }
                }
            }
            Report::Started(host, world, failure) => self.on_started(host, world, failure),
            Report::Joined(id) => self.update_world(id, |world| world.uses_mpi = true),
            Report::Rejoined(rank) => {
                self.update_world(rank.world, |world| world.on_rejoined(rank))
            }
            Report::Arrived(host, world, published) => {
                if let Some(running) = self.worlds.get_mut(&world) {
                    running.on_fence(host, published);
                }
                self.end_fence(world);
            }
            Report::Fetch(_, world, keys) => self.consult_directory(world, |it| it.fetch(keys)),
            Report::Found(host, world, answers) => {
                self.consult_directory(world, |it| it.on_found(host, answers))
            }
            Report::Request(from, line) => self.on_request(from, &line.into()),
            Report::Output(output) => self.console.write(output),
            Report::InputTaken => self.input.iter().for_each(|more| _ = more.send(())),
            Report::Ended(rank, exit, stage) => self.on_ended(rank, exit, stage),
            Report::Stalled(host) => {
                self.watchdog.on_stalled(host);
                self.check_stalls();
            }
            Report::ProcStates(round, ranks) => {
                let state = |(rank, state)| (rank, RankState::Process(state));
                self.consult_watchdog(|it| it.record(round, ranks.into_iter().map(state)));
            }
            Report::Snapshot(round, rank, snapshot) => {
                self.consult_watchdog(|it| it.record_snapshot(round, rank, *snapshot));
            }
            Report::Traffic(rank, counted) => {
                if let Some(traffic) = &mut self.traffic {
                    traffic.add(rank, *counted);
                }
                // The figures of a large job take a while to arrive.
                if let Phase::Ending(Some(at)) = &mut self.phase {
                    *at = (Instant::now() + DAEMON_GRACE).max(*at);
                }
            }
            Report::Note(text) => self.console.note(&text),
            Report::Judged {
                rank,
                is_stopped,
                asker,
            } => self.on_judged(rank, is_stopped, asker),
            Report::Lost(host, cause) if self.goes_on() && self.next_world > 0 => {
                self.on_host_lost(host, cause)
            }
            // It may take longer to notice than the job had left to run.
            Report::Lost(host, cause) if self.plan.survives_deaths && self.has_ended_well() => {
                if self.plan.cluster.lose(host) {
                    self.console.note(&cause);
                }
            }
            Report::Lost(host, cause) => {
                let hosts = self.worlds.get(&0).map_or(&[][..], |world| &world.hosts);
                let there = (0..).zip(hosts).filter(|(_, other)| **other == host);
                let ranks = Vec::from_iter(there.map(|(rank, _)| rank));
                self.fail(failure::lost(&[(0, ranks)], cause));
            }
            Report::Failed(failure) => self.fail(failure),
            Report::Stack(stack) => {
                if let Some((&id, _)) = self.worlds.iter().find(|it| it.1.job_id == stack.job) {
                    self.stacks.add(id, *stack, self.failure.is_some());
                }
            }
            Report::Locations(round, host, groups) => {
                self.consult_watchdog(|it| it.record_locations(round, host, groups))
            }
            Report::Executables(groups) => {
                let hosts = self.worlds.get(&0).map_or(&[][..], |world| &world.hosts);
                let host = |id: RankId| hosts.get(id.rank as usize).copied().unwrap_or(ROOT);
                (self.process_table)
                    .add(hosts.len(), groups, |id| self.plan.cluster.name(host(id)));
            }
        }
    }

    fn end_fence(&mut self, id: WorldId) {
        if let Some(commit) = self.worlds.get_mut(&id).and_then(RunningWorld::take_commit) {
            self.process_table.before_release();
            self.node.broadcast(Order::Release(id, commit));
        }
    }

    /// Sends the orders that a `step` of a world's directory yields.
    fn consult_directory(&mut self, id: WorldId, step: impl FnOnce(&Directory) -> Vec<Addressed>) {
        let orders = self.worlds.get(&id).map(|world| step(&world.directory));
        (orders.into_iter().flatten()).for_each(|order| self.node.route(order));
    }

    fn start(&mut self, placed: PlacedWorld, spawner: Option<RankId>, label: u64) {
        let PlacedWorld {
            mut world,
            hosts,
            shares,
        } = placed;
        world.id = self.next_world;
        self.next_world += 1;
        if let Some(traffic) = &mut self.traffic {
            let names = hosts.iter().map(|&host| self.plan.cluster.name(host));
            traffic.add_world(world.id, names);
        }
        let reader = world.input.filter(|input| !input.inherited);
        let reader_host = reader.map(|input| hosts[input.rank as usize]);
        self.worlds
            .insert(world.id, RunningWorld::new(&world, hosts, spawner, label));
        for (host, share) in shares {
            self.node.send(host, Order::Assign(Box::new(share)));
        }
        self.node.broadcast(Order::Start(Box::new(world)));
        if let Some(host) = reader_host {
            match input::start_reader(host, self.node.events.clone()) {
                Ok(reader) => self.input = Some(reader),
                Err(error) => self.fail(Failure::new(format!(
                    "cannot pass on standard input: {error}"
                ))),
            }
        }
    }

    fn on_started(&mut self, host: HostId, id: WorldId, failure: Option<Failure>) {
        let Some(world) = self.worlds.get_mut(&id).filter(|world| !world.cancelled) else {
            return;
        };
        let was_last = world.on_host_started(host);
        match (failure, world.spawner) {
            (Some(failure), None) => self.fail(failure),
            (Some(failure), Some(spawner)) => {
                world.cancelled = true;
                (world.not_dead()).for_each(|(_, host)| self.plan.cluster.vacate(&[host]));
                self.node.broadcast(Order::Cancel(id));
                self.node.broadcast(Order::Forget(id));
                self.answer(spawner, "spawn_result", Err(failure.message));
            }
            (None, Some(spawner)) if was_last => {
                let reply = Message::new("spawn_result").with("rc", 0);
                let reply = reply.with("job", world.job_id);
                self.reply(spawner, reply);
            }
            (None, _) => {}
        }
    }

    fn on_ended(&mut self, rank: RankId, exit: ExitCause, stage: Stage) {
        let (host, goes_on) = (self.host_name(rank), self.goes_on());
        let world = self.worlds.get_mut(&rank.world);
        let Some(world) = world.filter(|it| !it.cancelled && !it.is_dead(rank.rank)) else {
            return;
        };
        let failure = failure::of_exit(rank, &host, exit, stage);
        if goes_on && failure::is_death(exit, stage) {
            return self.on_death(rank, failure);
        }
        world.on_ended(rank, stage);
        self.deaths.note_survivor();
        match failure {
            Some(failure) if stage == Stage::Finalized && self.phase == Phase::Running => {
                self.failure = Some(failure);
                self.phase = Phase::Failing(Instant::now() + FINALIZED_GRACE);
            }
            Some(_) if stage == Stage::Finalized => {}
            Some(failure) => self.fail(failure),
            None => self.update_world(rank.world, |_| {}),
        }
        self.remove_if_over(rank.world);
    }

    /// Ends the job with its last world.
    fn remove_if_over(&mut self, id: WorldId) {
        if let Entry::Occupied(entry) = self.worlds.entry(id)
            && entry.get().is_over()
        {
            let mut world = entry.remove();
            (world.not_dead()).for_each(|(_, host)| self.plan.cluster.vacate(&[host]));
            self.console.tell(world.explanation.take());
            drop(world);
            self.node.broadcast(Order::Forget(id));
            self.check_stalls();
        }
        if self.worlds.values().all(|world| world.cancelled)
            && !matches!(self.phase, Phase::Ending(_))
        {
            self.failure = self.failure.take().or(self.deaths.failure());
            self.node.broadcast(Order::End(0, Duration::ZERO));
            self.phase = Phase::Ending(None);
        }
    }

    /// Changes a world, and ends the job if its ranks now wait for one that has ended.
    fn update_world(&mut self, id: WorldId, change: impl FnOnce(&mut RunningWorld)) {
        let Some(world) = self.worlds.get_mut(&id) else {
            return;
        };
        change(world);
        if let Some((rank, cause)) = world.missing() {
            let host = self.host_name(rank);
            self.fail(Failure::new(format!("rank {rank} on {host} {cause}")));
        }
    }

    /// Serves a rank's request that concerns the whole job.
    fn on_request(&mut self, from: RankId, request: &Message) {
        match request.command() {
            "abort" => {
                let code = request.parse("exitcode").unwrap_or(1);
                let message =
                    describe_abort(from, &self.host_name(from), code, &request.text("text"));
                self.fail(Failure::with_status(abort_status(code), message));
            }
            "notice" => {
                if self.noticed.insert(request.text("key")) {
                    self.console
                        .tell(format!("trunkline: {}\n", request.text("text").trim_end()));
                }
            }
            "judge" => self.judge(from, request.parse("id").unwrap_or(0)),
            "cancel_spawn" => self.cancel_spawn(request.parse("label").ok()),
            "explain" | "explained" => self.on_explain(from, request),
            command @ ("publish_name" | "unpublish_name" | "lookup_name") => {
                let outcome = self.names.serve(request).map_err(|cause| cause.to_string());
                self.answer(from, &command.replace("name", "result"), outcome);
            }
            "spawn_world" if self.phase != Phase::Running => {}
            "spawn_world" => match self.plan.spawned_world(request) {
                Ok(world) => self.start(world, Some(from), request.parse("label").unwrap_or(0)),
                Err(error) => self.answer(from, "spawn_result", Err(format!("{error:#}"))),
            },
            _ => self.fail(Failure::new(format!(
                "rank {from} on {} sent the unknown PMI request {:?}",
                self.host_name(from),
                format!("{:.60}", request.to_string().trim_end())
            ))),
        }
    }

    /// Replies with a port, with nothing, or with the cause of a failure.
    fn answer(&mut self, to: RankId, command: &str, outcome: Result<Option<String>, String>) {
        let reply = Message::new(command);
        let reply = match outcome {
            Ok(Some(port)) => reply.with("rc", 0).with_text("port", &port),
            Ok(None) => reply.with("rc", 0),
            Err(cause) => reply.with("rc", 1).with_text("msg", &cause),
        };
        self.reply(to, reply);
    }

    fn reply(&mut self, to: RankId, reply: Message) {
        if let Some(host) = self.host_of(to) {
            self.node.send(host, Order::Reply(to, reply.to_string()));
        }
    }

    fn on_explain(&mut self, from: RankId, request: &Message) {
        let Some(world) = self.worlds.get_mut(&from.world) else {
            return;
        };
        if let Some(peers) = request.get("peers").and_then(ranges::parse) {
            let text = request.text("text");
            world.explanation.add(from.rank, peers, text, &world.hosts);
        } else if world.explanation.on_rank_done() == world.hosts.len() {
            self.console.tell(world.explanation.take());
        }
    }

    fn check_stalls(&mut self) {
        self.watchdog
            .check_stalls(self.worlds.values().map(|world| &world.distinct_hosts));
    }

    fn collect_snapshots(&mut self, reason: Reason) {
        // The snapshots of a large job need the room.
        self.node.clear_caches();
        let mut state = JobState::default();
        state.host_names = self.plan.cluster.names().to_vec();
        for (&id, world) in self.worlds.iter().filter(|(_, world)| !world.cancelled) {
            state.worlds.insert(world.job_id, id);
            let unheard = |(rank, _)| (RankId { world: id, rank }, RankState::Unheard);
            state.ranks.extend(world.not_dead().map(unheard));
            if self.plan.remote.is_some() {
                state.hosts.insert(id, world.hosts.clone());
            }
            let ended = |&rank| (rank, RankState::Process(ProcState::Ended));
            state.ranks.extend(world.ended().iter().map(ended));
        }
        if let Some(round) = self.watchdog.begin(reason, state) {
            self.node.broadcast(Order::RequestSnapshots(round));
        }
    }

    /// Takes a `step` of the watchdog, and acts on what that finds.
    fn consult_watchdog(&mut self, step: impl FnOnce(&mut Watchdog) -> Option<Finding>) {
        let is_news = |it: &Finding| it.failure.is_none() || self.phase == Phase::Running;
        if let Some(Finding { text, failure }) = step(&mut self.watchdog).filter(is_news) {
            self.console.tell(format!("mpirun: {text}"));
            if let Some(failure) = failure {
                self.fatal_finding = Some(text);
                self.fail(failure);
            }
        }
        if let Some(round) = self.watchdog.take_round_to_locate() {
            self.node.broadcast(Order::Locate(round));
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        let number = signal as i32;
        if signals::ENDING.contains(&signal) {
            // The second time, the user is in a hurry.
            let grace = (self.failure.as_ref()).map_or(self.plan.kill_delay, |_| Duration::ZERO);
            let message = format!("the job was ended by {}", signals::describe(number));
            let failure = Failure::with_status(signals::status(number), message);
            self.failure.get_or_insert(failure);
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
        let first = self.failure.get_or_insert(failure);
        if !matches!(self.phase, Phase::Ending(_)) {
            self.process_table.before_abort(&first.message);
            self.end(libc::SIGTERM, FAILURE_GRACE);
        }
    }

    fn end(&mut self, signal: i32, grace: Duration) {
        self.node.broadcast(Order::End(signal, grace));
        self.phase = Phase::Ending(Some(Instant::now() + grace + DAEMON_GRACE));
    }

    fn host_of(&self, rank: RankId) -> Option<HostId> {
        let hosts = &self.worlds.get(&rank.world)?.hosts;
        hosts.get(rank.rank as usize).copied()
    }

    fn host_name(&self, rank: RankId) -> String {
        let host = self.host_of(rank).unwrap_or(ROOT);
        self.plan.cluster.name(host).to_owned()
    }
}
