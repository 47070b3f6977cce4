//! The ranks of this host.

mod binding;
mod foreign;
mod input;
mod listener;
mod output;
mod oversight;
mod pmi;
mod process;
pub mod reaper;
mod start;
mod sweeper;
mod topology;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollTimeout};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::mailbox::Mailbox;
use crate::protocol::{Fate, HostId, Order, ROOT, RankId, Report, Stage, WorldId};
use output::Outputs;
pub use process::{NOT_EXECUTABLE, NOT_FOUND, Spawner, prefix, set_or_remove};

/// How long a wrapper has to pass on the status of an MPI process that died.
const WRAPPER_GRACE: Duration = Duration::from_millis(700);
/// How long a rank's helpers, such as `tee`, have to finish writing after a good run.
const OUTPUT_GRACE: Duration = Duration::from_secs(2);
/// How long to wait for a process that SIGKILL does not end, stuck as it is in the kernel.
const KILL_GRACE: Duration = Duration::from_millis(700);

struct Rank {
    /// Also its process group.
    pid: Pid,
    pmi: pmi::Connection,
    overseen: oversight::Overseen,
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
    ranks: BTreeMap<RankId, Rank>,
    by_pid: HashMap<Pid, RankId>,
    /// The ranks that have stalled since the last inquiry.
    stalled: HashSet<RankId>,
    worlds: HashMap<WorldId, pmi::LocalWorld>,
    /// Ranks whose MPI process has died inside a wrapper, and when to stop waiting for that.
    vanished: Vec<(RankId, Instant)>,
    suspects: Vec<foreign::Suspect>,
    /// Lifelines of ended ranks, whose helpers may live until their world ends.
    leftovers: Vec<process::Lifeline>,
    /// PMI sockets, and the MPI processes inside wrappers.
    requests: Epoll,
    /// Without it, only wrappers that close descriptors fail.
    listener: Option<listener::Listener>,
    outputs: Outputs,
    input: Option<input::Feeder>,
    spawner: Spawner,
    mailbox: Mailbox,
    reports: Vec<Report>,
}

impl Local {
    pub fn new(spawner: Spawner, mailbox: Mailbox) -> Result<Self> {
        reaper::adopt_orphans();
        let requests = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self {
            host: ROOT,
            phase: Phase::Running,
            ranks: BTreeMap::new(),
            by_pid: HashMap::new(),
            stalled: HashSet::new(),
            worlds: HashMap::new(),
            vanished: Vec::new(),
            suspects: Vec::new(),
            leftovers: Vec::new(),
            spawner,
            listener: listener::Listener::new(&requests).ok(),
            requests,
            outputs: Outputs::new()?,
            input: None,
            mailbox,
            reports: Vec::new(),
        })
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Finished
    }

    /// When one of these is readable, call [`advance`](Self::advance).
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.requests.0.as_fd()]
            .into_iter()
            .chain(self.outputs.descriptor())
    }

    /// When to call [`advance`](Self::advance) at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        let own = match self.phase {
            _ if !self.reports.is_empty() => Some(Instant::now()),
            Phase::Ending(_) | Phase::Killing(_) if self.is_quiet() => Some(Instant::now()),
            Phase::Ending(at) | Phase::Killing(at) => Some(at),
            Phase::Running => (self.vanished.first().map(|&(_, at)| at).into_iter())
                .chain(self.suspects.iter().map(|suspect| suspect.next_look))
                .min(),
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
                self.reports.push(Report::Counted { host, counts });
            }
            Order::Start(world) if self.phase == Phase::Running => self.start(*world),
            Order::Release { world, values } => self.release(world, values),
            Order::Reply { to, line } => self.reply(to, &line),
            Order::Input(bytes) => match &mut self.input {
                Some(feeder) if !bytes.is_empty() => feeder.feed(bytes),
                _ => self.input = None,
            },
            Order::Written(bytes) => self.outputs.on_written(bytes),
            Order::Signal(number) => self.signal(number, None),
            Order::Resize(size) => {
                self.outputs.resize(size);
                // The kernel does not, since these are nobody's controlling terminals.
                self.signal(libc::SIGWINCH, None);
            }
            Order::Inquire(round) => self.inquire(round),
            Order::Cancel(world) => self.signal(libc::SIGKILL, Some(world)),
            Order::End { signal, grace }
                if matches!(self.phase, Phase::Running | Phase::Ending(_)) =>
            {
                self.signal(signal, None);
                // A stopped rank cannot act on the signal.
                self.signal(libc::SIGCONT, None);
                let grace = if signal == 0 { OUTPUT_GRACE } else { grace };
                self.phase = Phase::Ending(Instant::now() + grace);
            }
            Order::Start(_) | Order::End { .. } | Order::Adopt { .. } | Order::Dismiss => {}
        }
    }

    fn signal(&self, number: i32, only: Option<WorldId>) {
        let Ok(signal) = Signal::try_from(number) else {
            return;
        };
        for (id, rank) in &self.ranks {
            if only.is_none_or(|world| world == id.world) && killpg(rank.pid, signal).is_err() {
                // It has moved to another process group.
                let _ = nix::sys::signal::kill(rank.pid, signal);
            }
        }
    }

    /// Does whatever is ready or due, and returns what the root must learn.
    pub fn advance(&mut self) -> Vec<Report> {
        for token in ready(&self.requests) {
            match token {
                listener::TOKEN => self.on_call(),
                token => self.on_request_token(token),
            }
        }
        self.outputs.read_ready(self.host, &mut self.reports);
        let now = Instant::now();
        if let Some(notice) = self.suspects.iter_mut().find_map(|it| it.look(now)) {
            self.reports.push(notice);
            self.suspects.clear();
        }
        let due = self.vanished.partition_point(|&(_, at)| at <= now);
        for (id, _) in self.vanished.drain(..due) {
            let (fate, stage) = (Fate::Vanished, Stage::Joined);
            self.reports.push(Report::Ended {
                rank: id,
                fate,
                stage,
            });
        }
        if matches!(self.phase, Phase::Ending(at) if at <= now || self.is_quiet()) {
            self.signal(libc::SIGKILL, None);
            self.phase = Phase::Killing(now + KILL_GRACE);
        }
        if matches!(self.phase, Phase::Killing(at) if at <= now || self.is_quiet()) {
            self.leftovers.clear();
            self.spawner.sweeper.dismiss();
            reaper::kill_stragglers();
            self.outputs.close(self.host, &mut self.reports);
            let unkillable = self.ranks.iter_mut();
            self.reports
                .extend(unkillable.filter_map(|(&id, rank)| rank.overseen.settle(id)));
            self.phase = Phase::Finished;
        }
        std::mem::take(&mut self.reports)
    }

    pub fn on_exit(&mut self, pid: Pid, fate: Fate) {
        self.spawner.sweeper.on_exit(pid);
        let Some(id) = self.by_pid.remove(&pid) else {
            return;
        };
        // Its last words come first.
        while self.serve(id) {}
        self.outputs.drain(id, self.host, &mut self.reports);
        self.vanished.retain(|&(other, _)| other != id);
        self.stalled.remove(&id);
        for suspect in self.suspects.extract_if(.., |suspect| suspect.id == id) {
            if fate == Fate::Exited(0) {
                self.reports.extend(suspect.on_exit());
            }
        }
        if let Some(mut rank) = self.ranks.remove(&id) {
            self.reports.extend(rank.overseen.settle(id));
            let stage = rank.pmi.stage;
            self.reports.push(Report::Ended {
                rank: id,
                fate,
                stage,
            });
            self.leftovers.push(rank.lifeline);
            self.check_stalls();
        }
        if !self.ranks.keys().any(|other| other.world == id.world) {
            self.worlds.remove(&id.world);
            self.leftovers.retain(process::Lifeline::is_held);
        }
    }
}

/// The tokens of the descriptors that are ready now.
fn ready(epoll: &Epoll) -> impl Iterator<Item = u64> + use<> {
    let mut events = [EpollEvent::empty(); 64];
    let count = epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
    events.into_iter().take(count).map(|event| event.data())
}

/// Packs a rank and one bit into an epoll token.
fn token(id: RankId, bit: bool) -> u64 {
    u64::from(id.world) << 32 | u64::from(id.rank) << 1 | u64::from(bit)
}

fn untoken(token: u64) -> (RankId, bool) {
    let (world, rank) = ((token >> 32) as u32, token as u32 >> 1);
    (RankId { world, rank }, token & 1 == 1)
}
