//! [`PmiServer`] answers this host's ranks, and knows how far each has come in MPI.
//!
//! The node adds each world and rank that it starts, calls `advance` when the server's descriptor
//! is readable or its deadline has come, and removes a rank once its process has ended. Calls that
//! can have news for the root return it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use trunkline_bootstrap::snapshot::Snapshot;
use trunkline_bootstrap::wire::{Message, unescape};
use trunkline_bootstrap::{Liveness, Verdict, host_name, limits, processes};
use trunkline_symbols::python;

use super::connection::Connection;
use super::listener::{self, Listener};
use super::monitor::Monitor;
use super::query::{Query, get_result};
use super::world::LocalWorld;
use crate::local::foreign::{self, LibraryCheck};
use crate::local::token::{ready, token, untoken};
use crate::protocol::{
    Answers, ExitCause, Failure, HostId, ProcState, RankId, Report, Stage, Values, World, WorldId,
};
use crate::stacks::Subject;
use crate::{deadlock, debugger};

/// How long a wrapper has to pass on the status of an MPI process that died.
const WRAPPER_GRACE: Duration = Duration::from_millis(700);
/// The same while survivors wait to hear of it.
const SHORT_WRAPPER_GRACE: Duration = Duration::from_millis(30);

/// What ranks ask of their world's store.
pub enum StoreRequest {
    /// [`PmiServer::on_answers`] takes the answers.
    Get(RankId, Vec<String>),
    /// All of the host's `ranks` are in the fence, and have put these values.
    Publish {
        world: WorldId,
        values: Values,
        ranks: usize,
    },
}

struct Client {
    /// The process that was started, which may be a wrapper.
    pid: i32,
    host: HostId,
    connection: Connection,
    stage: Stage,
    /// A caller has been given the socket, and has yet to join.
    reserved: bool,
    in_barrier: bool,
    query: Option<Query>,
    /// A pidfd for the MPI process, if that is not the process which we started.
    wrapped: Option<OwnedFd>,
    monitor: Monitor,
}

pub struct PmiServer {
    ranks: BTreeMap<RankId, Client>,
    by_pid: HashMap<i32, RankId>,
    worlds: HashMap<WorldId, LocalWorld>,
    /// The ranks that have stalled since the last round of snapshots.
    stalled: HashSet<RankId>,
    /// Ranks whose MPI process has died inside a wrapper, and when to stop waiting for that.
    vanished: Vec<(RankId, Instant)>,
    library_checks: Vec<LibraryCheck>,
    /// PMI sockets, and the MPI processes inside wrappers.
    epoll: Epoll,
    /// Without it, only wrappers that close descriptors fail.
    listener: Option<Listener>,
    /// Empty between calls.
    reports: Vec<Report>,
    pub store_requests: Vec<StoreRequest>,
}

impl PmiServer {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self {
            ranks: BTreeMap::new(),
            by_pid: HashMap::new(),
            worlds: HashMap::new(),
            stalled: HashSet::new(),
            vanished: Vec::new(),
            library_checks: Vec::new(),
            listener: Listener::new(&epoll).ok(),
            epoll,
            reports: Vec::new(),
            store_requests: Vec::new(),
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let looks = self.library_checks.iter().map(|check| check.next_look);
        looks.chain(self.vanished.first().map(|&(_, at)| at)).min()
    }

    /// Where a rank that has lost its socket can get another.
    pub fn address(&self) -> Option<OsString> {
        self.listener.as_ref().map(|it| it.address.clone().into())
    }

    pub fn rank_of(&self, pid: i32) -> Option<RankId> {
        self.by_pid.get(&pid).copied()
    }

    pub fn add_world(&mut self, world: World, ranks: Vec<u32>) {
        self.worlds.insert(world.id, LocalWorld::new(world, ranks));
    }

    /// The `check`, if any, lasts until the rank joins.
    pub fn add_rank(
        &mut self,
        id: RankId,
        host: HostId,
        pid: i32,
        socket: UnixStream,
        check: Option<LibraryCheck>,
    ) -> io::Result<()> {
        let client = Client {
            pid,
            host,
            connection: Connection::new(socket, id, &self.epoll)?,
            stage: Stage::Started,
            reserved: false,
            in_barrier: false,
            query: None,
            wrapped: None,
            monitor: Monitor::default(),
        };
        self.by_pid.insert(pid, id);
        self.ranks.insert(id, client);
        self.library_checks.extend(check);
        Ok(())
    }

    /// Serves what a rank has sent before its end.
    pub fn drain(&mut self, id: RankId) -> Vec<Report> {
        while self.serve(id) {}
        std::mem::take(&mut self.reports)
    }

    pub fn remove_rank(&mut self, id: RankId, exit: ExitCause) -> Vec<Report> {
        self.vanished.retain(|&(other, _)| other != id);
        self.stalled.remove(&id);
        for check in self.library_checks.extract_if(.., |check| check.id == id) {
            if exit == ExitCause::Exited(0) {
                self.reports.extend(check.on_exit());
            }
        }
        if let Some(mut rank) = self.ranks.remove(&id) {
            self.by_pid.remove(&rank.pid);
            self.reports.extend(rank.monitor.take_traffic(id));
            self.reports.push(Report::Ended(id, exit, rank.stage));
            self.check_stalls();
        }
        if !self.has_world(id.world) {
            self.worlds.remove(&id.world);
        }
        std::mem::take(&mut self.reports)
    }

    /// Whether any rank of the world is left.
    pub fn has_world(&self, world: WorldId) -> bool {
        self.ranks.keys().any(|id| id.world == world)
    }

    /// The traffic counts of the ranks that are left.
    pub fn take_traffic(&mut self) -> impl Iterator<Item = Report> {
        self.ranks
            .iter_mut()
            .filter_map(|(&id, rank)| rank.monitor.take_traffic(id))
    }

    /// Does whatever is ready or due.
    pub fn advance(&mut self, now: Instant) -> Vec<Report> {
        for token in ready(&self.epoll) {
            match token {
                listener::TOKEN => self.on_call(),
                token => self.on_request_token(token),
            }
        }
        if let Some(notice) = self.library_checks.iter_mut().find_map(|it| it.look(now)) {
            self.reports.push(notice);
            self.library_checks.clear();
        }
        let due = self.vanished.partition_point(|&(_, at)| at <= now);
        for (rank, _) in self.vanished.drain(..due) {
            let (exit, stage) = (ExitCause::Vanished, Stage::Joined);
            self.reports.push(Report::Ended(rank, exit, stage));
        }
        std::mem::take(&mut self.reports)
    }

    fn on_call(&mut self) {
        match self.listener.as_ref().map(Listener::accept) {
            Some(Ok((socket, pid))) => _ = self.admit(socket, pid),
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                self.listener = None;
                let (host, cause) = (host_name(), limits::describe(&error));
                let message = format!("on {host}: cannot accept a rank's call: {cause}");
                self.reports.push(Report::Failed(Failure::new(message)));
            }
            _ => {}
        }
    }

    /// Moves a rank to a caller's socket and tells the caller so. It hangs up on a process that
    /// belongs to no rank, or whose rank has an MPI process already.
    fn admit(&mut self, socket: UnixStream, pid: i32) -> Option<()> {
        let id = processes::lineage(pid).find_map(|pid| self.rank_of(pid))?;
        // The wrapper's previous program may have said that it has finalised.
        while self.serve(id) {}
        let rank = self.ranks.get_mut(&id)?;
        if rank.stage != Stage::Joined && !(rank.reserved && rank.connection.is_open()) {
            rank.connection = Connection::new(socket, id, &self.epoll).ok()?;
            (rank.reserved, rank.in_barrier, rank.wrapped) = (true, false, None);
            rank.query = None;
            self.reply(id, "\n");
        }
        Some(())
    }

    fn on_request_token(&mut self, token: u64) {
        let (id, wrapped_process_ended) = untoken(token);
        if !wrapped_process_ended {
            self.reply(id, "");
            self.serve(id);
            return;
        }
        if let Some(rank) = self.ranks.get_mut(&id) {
            rank.wrapped = None;
        }
        while self.serve(id) {}
        // The wrapper may already have started another MPI program.
        let is_lost = |rank: &Client| rank.stage == Stage::Joined && rank.wrapped.is_none();
        if self.ranks.get(&id).is_some_and(is_lost) {
            let grace = match self.worlds.get(&id.world) {
                Some(local) if local.world.survives_deaths => SHORT_WRAPPER_GRACE,
                _ => WRAPPER_GRACE,
            };
            self.vanished.push((id, Instant::now() + grace));
        }
    }

    /// Reads from a rank once and answers it. Returns whether anything came.
    fn serve(&mut self, id: RankId) -> bool {
        let rank = self.ranks.get_mut(&id);
        let Some(sender) = rank.and_then(|rank| rank.connection.receive()) else {
            return false;
        };
        while let Some(rank) = self.ranks.get_mut(&id) {
            match rank.connection.next_request() {
                Ok(Some(request)) => {
                    if let Some(reply) = self.answer(id, &request, sender) {
                        self.reply(id, &reply.to_string());
                    }
                }
                Ok(None) => break,
                Err(error) => {
                    let message = format!("rank {id} on {}: {error}", host_name());
                    self.reports.push(Report::Failed(Failure::new(message)));
                    break;
                }
            }
        }
        true
    }

    pub fn reply(&mut self, id: RankId, line: &str) {
        if let Some(rank) = self.ranks.get_mut(&id) {
            rank.connection.send(line, id, &self.epoll);
        }
    }

    fn answer(&mut self, id: RankId, request: &Message, sender: i32) -> Option<Message> {
        let (rank, world) = (self.ranks.get_mut(&id)?, self.worlds.get_mut(&id.world)?);
        let field = |name| request.get(name).unwrap_or_default().to_owned();
        let ok = |command| Message::new(command).with("rc", 0);
        match request.command() {
            // Its wrapper starts a dead rank again, which the others must never hear from.
            "join" if world.world.survives_deaths && rank.stage == Stage::Joined => {
                (self.reports).push(Report::Ended(id, ExitCause::Vanished, Stage::Joined));
                None
            }
            "join" | "init" if world.world.survives_deaths && request.get("ulfm").is_none() => {
                self.reports.push(Report::Failed(Failure::new(format!(
                    "rank {id} on {} uses an MPI library that cannot be told of a rank's death; \
                     link it to this release of Trunkline, or leave out --with-ft",
                    host_name()
                ))));
                None
            }
            command @ ("join" | "init") => {
                rank.reserved = false;
                let watched = self.library_checks.extract_if(.., |it| it.id == id).count();
                if command == "init" && watched > 0 {
                    let redirect = world.world.redirect;
                    (self.reports).extend(foreign::on_plain_pmi(id, sender, redirect));
                }
                if rank.stage == Stage::Finalized {
                    self.reports.push(Report::Rejoined(id));
                }
                if std::mem::replace(&mut rank.stage, Stage::Joined) == Stage::Joined {
                    let message = format!(
                        "rank {id} on {} started a second MPI process before the first had finalised",
                        host_name()
                    );
                    self.reports.push(Report::Failed(Failure::new(message)));
                }
                if !std::mem::replace(&mut world.joined, true) {
                    self.reports.push(Report::Joined(id.world));
                }
                self.reports.extend(rank.monitor.take_traffic(id));
                rank.monitor = Monitor::default();
                rank.monitor.pid = (command == "join").then_some(sender);
                if sender != rank.pid {
                    rank.wrapped = watch(sender, id, &self.epoll);
                }
                if !world.death_notices.is_empty() {
                    rank.connection.send(&world.death_notices, id, &self.epoll);
                }
                Some(match command {
                    "join" => world.joined(id.rank),
                    _ => ok("response_to_init")
                        .with("pmi_version", 1)
                        .with("pmi_subversion", 1),
                })
            }
            command @ ("put" | "post") => {
                world.put(field("key"), field("value"));
                (command == "put").then(|| ok("put_result"))
            }
            "get" if request.get("key") == Some("PMI_process_mapping") => Some(get_result(
                world.process_mapping(rank.monitor.pid.is_some()),
            )),
            "get" | "get_many" => {
                let mut query = Query::new(request);
                let reply = query.add(Vec::new());
                if reply.is_none() {
                    self.store_requests
                        .push(StoreRequest::Get(id, query.keys()));
                    rank.query = Some(query);
                }
                reply
            }
            "barrier_in" => {
                if !std::mem::replace(&mut rank.in_barrier, true) {
                    let values = world.enter_fence(id.rank);
                    // By now every wrapper has started its MPI process.
                    if values.is_some() && !rank.monitor.initialised {
                        self.reports.extend(self.executables(id.world));
                    }
                    self.publish(id.world, values);
                }
                None
            }
            command @ ("finalize" | "leave") => {
                rank.stage = Stage::Finalized;
                (command == "finalize").then(|| ok("finalize_ack"))
            }
            "stalled" => {
                if self.stalled.insert(id) {
                    self.check_stalls();
                }
                None
            }
            "snapshot" => {
                self.on_snapshot(id, request);
                None
            }
            "traceable" => {
                rank.monitor.traceable = Some(python::Thread {
                    minor_version: request.parse("python").ok()?,
                    state: request.parse("state").ok()?,
                });
                None
            }
            "ledger" => {
                let world_size = world.world.size;
                rank.monitor.counters = Some((rank.connection.enclosed.take()?.into(), world_size));
                None
            }
            "get_maxes" => {
                let maxes = ok("maxes").with("kvsname_max", 256).with("keylen_max", 64);
                Some(maxes.with("vallen_max", 1024))
            }
            "get_my_kvsname" => {
                let job_id = world.world.identity.split('-').next().unwrap_or_default();
                Some(ok("my_kvsname").with("kvsname", format_args!("trunkline_{job_id}")))
            }
            "get_appnum" => Some(ok("appnum").with("appnum", world.world.appnum(id.rank))),
            "get_universe_size" => {
                Some(ok("universe_size").with("size", world.world.universe_size))
            }
            _ => {
                self.reports.push(Report::Request(id, request.to_string()));
                None
            }
        }
    }

    pub fn on_answers(&mut self, id: RankId, answers: Answers) {
        if let Some(rank) = self.ranks.get_mut(&id)
            && let Some(reply) = rank.query.as_mut().and_then(|query| query.add(answers))
        {
            rank.query = None;
            rank.connection.send(&reply.to_string(), id, &self.epoll);
        }
    }

    pub fn release(&mut self, id: WorldId) {
        let Some(world) = self.worlds.get(&id) else {
            return;
        };
        let line = Message::new("barrier_out").with("rc", 0).to_string();
        for id in world.ranks.iter().map(|&rank| RankId { world: id, rank }) {
            if let Some(rank) = self.ranks.get_mut(&id) {
                (rank.in_barrier, rank.monitor.initialised) = (false, true);
                rank.connection.send(&line, id, &self.epoll);
            }
        }
    }

    /// Passes on the `values` with which a world's ranks have completed their fence, if they have.
    fn publish(&mut self, world: WorldId, values: Option<Values>) {
        if let Some((values, local)) = values.zip(self.worlds.get(&world)) {
            let ranks = local.ranks.len();
            self.store_requests.push(StoreRequest::Publish {
                world,
                values,
                ranks,
            });
        }
    }

    /// Tells every rank here that `ranks` of a world are dead, and waits for those no more.
    pub fn on_dead(&mut self, world: WorldId, job: u64, ranks: Vec<Range<u32>>) {
        let liveness = Liveness::Dead;
        let verdict = Verdict {
            job,
            ranks,
            liveness,
        };
        let line = verdict.encode().to_string();
        for (&id, rank) in (self.ranks.iter_mut()).filter(|(_, it)| it.stage == Stage::Joined) {
            rank.connection.send(&line, id, &self.epoll);
        }
        let values = self.worlds.get_mut(&world).and_then(|local| {
            local.death_notices += &line;
            local.on_dead(&verdict.ranks)
        });
        self.publish(world, values);
    }

    /// Tells the `asker` whether a rank is stopped, unless it has ended.
    pub fn judge(&self, rank: RankId, asker: RankId) -> Option<Report> {
        let client = self.ranks.get(&rank)?;
        Some(Report::Judged {
            rank,
            is_stopped: client.monitor.proc_state(client.stage) == ProcState::Stopped,
            asker,
        })
    }

    /// Says what can be seen of each rank from outside, and asks it for more.
    pub fn request_snapshots(&mut self, round: u32) -> Report {
        self.stalled.clear();
        let (mut ranks, mut unasked) = (Vec::new(), Vec::new());
        for (&id, rank) in &mut self.ranks {
            let proc_state = rank.monitor.proc_state(rank.stage);
            rank.monitor.threads = Vec::new();
            // A stopped rank must learn too that its stall no longer stands.
            let is_asked = proc_state.may_answer() || proc_state == ProcState::Stopped;
            if is_asked && rank.monitor.asked.replace(round).is_none() {
                unasked.push(id);
            }
            ranks.push((id, proc_state));
        }
        let line = Message::new("inquire").to_string();
        unasked.into_iter().for_each(|id| self.reply(id, &line));
        Report::ProcStates(round, ranks)
    }

    fn on_snapshot(&mut self, id: RankId, request: &Message) {
        // A stall that crossed the request ends with its answer too.
        self.stalled.remove(&id);
        let round = self.ranks.get_mut(&id).and_then(|rank| {
            rank.monitor.threads = unescape(request.get("stacks").unwrap_or_default());
            rank.monitor.asked.take()
        });
        let snapshot = Snapshot::decode(&unescape(request.get("data").unwrap_or_default()));
        if let Some((round, mut snapshot)) = round.zip(snapshot)
            && let Some(local) = self.worlds.get(&id.world)
        {
            deadlock::abridge(&mut snapshot, local.world.size);
            self.reports
                .push(Report::Snapshot(round, id, Box::new(snapshot)));
        }
    }

    /// What it takes to find where in its program each rank is.
    pub fn subjects(&self) -> Vec<Subject> {
        let subject = |(&id, rank): (&RankId, &Client)| Subject {
            id,
            pid: rank.monitor.pid.unwrap_or(rank.pid),
            threads: postcard::from_bytes(&rank.monitor.threads).unwrap_or_default(),
            traceable: rank.monitor.traceable,
        };
        self.ranks.iter().map(subject).collect()
    }

    /// What debuggers are told of the ranks of a world, if it is the first.
    pub fn executables(&self, world: WorldId) -> Option<Report> {
        let pid = |(&id, rank): (&RankId, &Client)| (id, rank.monitor.pid.unwrap_or(rank.pid));
        (world == 0).then(|| debugger::executables(self.ranks.iter().map(pid)))
    }

    /// Tells the root if the last rank has just stalled, or the last other one has ended.
    fn check_stalls(&mut self) {
        if self.stalled.len() == self.ranks.len()
            && let Some(rank) = self.ranks.values().next()
        {
            self.reports.push(Report::Stalled(rank.host));
        }
    }
}

/// Has `epoll` report the end of a process that is not our child, if the kernel can.
fn watch(pid: i32, id: RankId, epoll: &Epoll) -> Option<OwnedFd> {
    // SAFETY: pidfd_open takes two integers.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }).ok()?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let fd = unsafe { OwnedFd::from_raw_fd(fd as i32) };
    epoll
        .add(&fd, EpollEvent::new(EpollFlags::EPOLLIN, token(id, true)))
        .ok()?;
    Some(fd)
}
