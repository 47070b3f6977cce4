//! Runs the ranks of this host. The node gives [`Local`] the orders for this host and the exits of
//! its children, and calls [`Local::advance`] to get the reports for the root.

mod binding;
mod cleanup;
mod foreign;
mod input;
mod output;
mod pmi;
mod process;
pub mod reaper;
mod start;
mod token;
mod topology;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use trunkline_bootstrap::host_name;

use crate::events::EventQueue;
use crate::protocol::{
    Answers, ExitCause, Failure, HostId, Order, ROOT, RankId, Report, Share, Source, Stream, World,
    WorldId,
};
use crate::stacks::Inspector;
use foreign::LibraryCheck;
use output::{Origin, Outputs};
use pmi::PmiServer;
pub use pmi::{StoreRequest, trimmed_totals};
use process::ResolvedProgram;
pub use process::{NOT_EXECUTABLE, NOT_FOUND, Spawner, prefix, set_or_remove};
use start::{HostPlan, describe_binding};

/// How long a rank's helpers, such as `tee`, have to finish writing after a good run.
const OUTPUT_GRACE: Duration = Duration::from_secs(2);
/// How long to wait for a process that SIGKILL does not end, stuck as it is in the kernel.
const KILL_GRACE: Duration = Duration::from_millis(700);

struct Rank {
    /// Also its process group.
    pid: Pid,
    lifeline: process::Lifeline,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// The ranks have been asked to end by this time.
    Ending(Instant),
    Killing(Instant),
    Finished,
}

pub struct Local {
    pub host: HostId,
    phase: Phase,
    /// This host's part of the world that starts next.
    assigned: Option<Box<Share>>,
    ranks: BTreeMap<RankId, Rank>,
    /// Lifelines of ended ranks, whose helpers may live until their world ends.
    leftovers: Vec<(RankId, process::Lifeline)>,
    pmi: PmiServer,
    outputs: Outputs,
    inspector: Inspector,
    input: Option<Sender<Vec<u8>>>,
    spawner: Spawner,
    events: EventQueue,
    reports: Vec<Report>,
}

impl Local {
    pub fn new(spawner: Spawner, events: EventQueue) -> Result<Self> {
        reaper::adopt_orphans();
        Ok(Self {
            host: ROOT,
            phase: Phase::Running,
            assigned: None,
            ranks: BTreeMap::new(),
            leftovers: Vec::new(),
            spawner,
            pmi: PmiServer::new()?,
            outputs: Outputs::new()?,
            inspector: Inspector::new(events.clone()),
            input: None,
            events,
            reports: Vec::new(),
        })
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Finished
    }

    /// When one of these is readable, call [`advance`](Self::advance).
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.pmi.descriptor()]
            .into_iter()
            .chain(self.outputs.descriptor())
            .chain(self.inspector.descriptor())
    }

    /// When to call [`advance`](Self::advance) at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        let own = match self.phase {
            _ if !self.reports.is_empty() => Some(Instant::now()),
            Phase::Ending(_) | Phase::Killing(_) if self.is_quiet() => Some(Instant::now()),
            Phase::Ending(at) | Phase::Killing(at) => Some(at),
            Phase::Running => self.pmi.deadline(),
            Phase::Finished => return None,
        };
        own.into_iter().chain(self.outputs.deadline()).min()
    }

    fn is_quiet(&self) -> bool {
        self.ranks.is_empty()
            && (self.outputs.all_closed() || matches!(self.phase, Phase::Killing(_)))
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Count { units, within } => {
                let (host, counts) = (self.host, binding::count(units, within.as_ref()));
                self.reports.push(Report::Counted(host, counts));
            }
            Order::Assign(share) => self.assigned = Some(share),
            Order::Start(world) if self.phase == Phase::Running => self.start(*world),
            Order::Reply(to, line) => self.pmi.reply(to, &line),
            Order::Input(bytes) => match &mut self.input {
                // A rank may close its input.
                Some(writer) if !bytes.is_empty() => _ = writer.send(bytes),
                _ => self.input = None,
            },
            Order::Written(bytes) => self.outputs.on_written(bytes),
            Order::Signal(number) => self.signal(number, None),
            Order::Resize(size) => {
                self.outputs.resize(size);
                // The kernel does not, since these are nobody's controlling terminals.
                self.signal(libc::SIGWINCH, None);
            }
            Order::Judge(rank, asker) => self.reports.extend(self.pmi.judge(rank, asker)),
            Order::Dead(world, job, ranks) => {
                let is_dead =
                    |id: RankId| id.world == world && ranks.iter().any(|it| it.contains(&id.rank));
                // A wrapper may have outlived its MPI process.
                self.signal_where(libc::SIGKILL, is_dead);
                // A child that a dead rank has forked would keep its sockets open.
                self.leftovers.retain(|&(id, _)| !is_dead(id));
                self.pmi.on_dead(world, job, ranks);
            }
            Order::RequestSnapshots(round) => self.reports.push(self.pmi.request_snapshots(round)),
            Order::Locate(round) => self.inspector.locate(round, self.host, self.pmi.subjects()),
            Order::Cancel(world) => self.signal(libc::SIGKILL, Some(world)),
            Order::End(signal, grace)
                if matches!(self.phase, Phase::Running | Phase::Ending(_)) =>
            {
                self.signal(signal, None);
                // A stopped rank cannot act on the signal.
                self.signal(libc::SIGCONT, None);
                let grace = if signal == 0 { OUTPUT_GRACE } else { grace };
                self.phase = Phase::Ending(Instant::now() + grace);
            }
            // The others are the node's own, or come too late.
            _ => {}
        }
    }

    /// What the ranks have asked of their worlds' stores, up to the last [`advance`](Self::advance).
    pub fn take_store_requests(&mut self) -> Vec<StoreRequest> {
        std::mem::take(&mut self.pmi.store_requests)
    }

    pub fn on_answers(&mut self, to: RankId, answers: Answers) {
        self.pmi.on_answers(to, answers);
    }

    /// Lets a world's ranks out of their fence.
    pub fn release(&mut self, world: WorldId) {
        self.pmi.release(world);
    }

    fn signal(&self, number: i32, only: Option<WorldId>) {
        self.signal_where(number, |id| only.is_none_or(|world| world == id.world));
    }

    fn signal_where(&self, number: i32, is_meant: impl Fn(RankId) -> bool) {
        let Ok(signal) = Signal::try_from(number) else {
            return;
        };
        for (id, rank) in &self.ranks {
            if is_meant(*id) && killpg(rank.pid, signal).is_err() {
                // It has moved to another process group.
                let _ = nix::sys::signal::kill(rank.pid, signal);
            }
        }
    }

    /// Does whatever is ready or due, and returns what the root must learn.
    pub fn advance(&mut self) -> Vec<Report> {
        let now = Instant::now();
        self.reports.extend(self.pmi.advance(now));
        self.outputs.read_ready(&mut self.reports);
        self.inspector.accept();
        if matches!(self.phase, Phase::Ending(at) if at <= now || self.is_quiet()) {
            self.signal(libc::SIGKILL, None);
            self.phase = Phase::Killing(now + KILL_GRACE);
        }
        if matches!(self.phase, Phase::Killing(at) if at <= now || self.is_quiet()) {
            self.leftovers.clear();
            self.spawner.cleanup.dismiss();
            reaper::kill_stragglers();
            self.outputs.close(&mut self.reports);
            self.reports.extend(self.pmi.take_traffic());
            self.phase = Phase::Finished;
        }
        std::mem::take(&mut self.reports)
    }

    pub fn on_exit(&mut self, pid: Pid, exit: ExitCause) {
        self.spawner.cleanup.on_exit(pid);
        let Some(id) = self.pmi.rank_of(pid.as_raw()) else {
            return;
        };
        // Its last requests and output come before the news of its end.
        self.reports.extend(self.pmi.drain(id));
        self.outputs.drain(id, &mut self.reports);
        self.reports.extend(self.pmi.remove_rank(id, exit));
        self.leftovers
            .extend(self.ranks.remove(&id).map(|rank| (id, rank.lifeline)));
        if !self.pmi.has_world(id.world) {
            self.leftovers.retain(|(_, lifeline)| lifeline.is_held());
        }
    }

    fn start(&mut self, world: World) {
        let Some(share) = self.assigned.take() else {
            return;
        };
        let mut failure = self.start_ranks(&world, &share).err();
        if let Some(Failure { message, .. }) = &mut failure {
            *message = format!("on {}: {message}", host_name());
        }
        self.reports.extend(self.pmi.executables(world.id));
        self.reports
            .push(Report::Started(self.host, world.id, failure));
        self.pmi.add_world(world, share.ranks);
    }

    fn start_ranks(&mut self, world: &World, share: &Share) -> Result<(), Failure> {
        let ranks = &share.ranks;
        self.spawner.check_room(self.ranks.len() + ranks.len())?;
        let host_plan = HostPlan::new(world, share, self.pmi.address(), &self.inspector.address)?;
        let mut local_ranks = 0..;
        for same_program in ranks.chunk_by(|&a, &b| world.appnum(a) == world.appnum(b)) {
            let first = same_program[0];
            let program = &world.programs[world.appnum(first)];
            let resolved = ResolvedProgram::new(program, self.host, world.redirect)?;
            for (&rank, local_rank) in same_program.iter().zip(&mut local_ranks) {
                let id = RankId {
                    world: world.id,
                    rank,
                };
                let plan = host_plan.process(rank, local_rank);
                if world.report_bindings {
                    self.reports
                        .push(Report::Note(describe_binding(id, plan.cpus)));
                }
                let (host, is_alone) = (self.host, world.size == 1);
                let prompts = plan.input.is_some_and(|input| input.prompted);
                let process = self.spawner.spawn(&resolved, plan)?;
                let (pid, lifeline) = (process.pid, process.lifeline);
                let check = (rank == first).then(|| {
                    LibraryCheck::new(id, pid.as_raw(), &resolved.executable, world.redirect)
                });
                self.pmi
                    .add_rank(id, self.host, pid.as_raw(), process.pmi, check)
                    .context("cannot watch a rank")?;
                self.ranks.insert(id, Rank { pid, lifeline });
                for (stream, fd) in [
                    (Stream::Stdout, process.stdout),
                    (Stream::Stderr, process.stderr),
                ] {
                    let source = Source {
                        host,
                        rank: id,
                        stream,
                    };
                    let origin = Origin {
                        source,
                        is_alone,
                        prompts,
                    };
                    self.outputs
                        .add(fd, origin)
                        .context("cannot watch a rank")?;
                }
                if let Some(stdin) = process.stdin {
                    let writer = input::start_writer(stdin, self.events.clone());
                    self.input = Some(writer.context("cannot pass on standard input")?);
                }
            }
        }
        Ok(())
    }
}
