//! The PMI-1 server, with Trunkline's extensions. What needs the whole job goes on to the root.

use std::collections::HashMap;
use std::io::{ErrorKind, IoSliceMut, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt, sockopt,
};
use trunkline_bootstrap::host_name;
use trunkline_bootstrap::wire::{Decoder, MAX_LINE, Message};

use super::oversight::Overseen;
use super::{Local, WRAPPER_GRACE, foreign, token, untoken};
use crate::protocol::{Failure, RankId, Report, Stage, World, WorldId};

/// One rank's socket.
pub struct Connection {
    /// `None` once the rank has closed it.
    socket: Option<UnixStream>,
    decoder: Decoder,
    unsent: Vec<u8>,
    pub stage: Stage,
    /// A caller has been given the socket, and has yet to join.
    reserved: bool,
    in_barrier: bool,
    /// A pidfd for the MPI process, if that is not the process which we started.
    wrapped: Option<OwnedFd>,
    /// The latest descriptor that came with a request.
    enclosed: Option<OwnedFd>,
}

impl Connection {
    pub fn new(socket: UnixStream, id: RankId, epoll: &Epoll) -> std::io::Result<Self> {
        socket.set_nonblocking(true)?;
        epoll.add(
            &socket,
            EpollEvent::new(EpollFlags::EPOLLIN, token(id, false)),
        )?;
        Ok(Self {
            socket: Some(socket),
            decoder: Decoder::default(),
            unsent: Vec::new(),
            stage: Stage::Started,
            reserved: false,
            in_barrier: false,
            wrapped: None,
            enclosed: None,
        })
    }

    /// Moves the rank to a caller's socket and tells the caller so, unless another process has the
    /// rank.
    pub fn replace(
        &mut self,
        socket: UnixStream,
        id: RankId,
        epoll: &Epoll,
    ) -> std::io::Result<()> {
        if self.stage == Stage::Joined || (self.reserved && self.socket.is_some()) {
            return Err(ErrorKind::AddrInUse.into());
        }
        setsockopt(&socket, sockopt::PassCred, &true)?;
        *self = Self {
            stage: self.stage,
            reserved: true,
            ..Self::new(socket, id, epoll)?
        };
        self.send("\n", id, epoll);
        Ok(())
    }

    /// Reads once, and returns the sender's pid if anything came.
    fn receive(&mut self) -> Option<i32> {
        let mut buffer = [0; 8192];
        let mut control = nix::cmsg_space!(UnixCredentials, [RawFd; 1]);
        let mut parts = [IoSliceMut::new(&mut buffer)];
        let fd = self.socket.as_ref()?.as_raw_fd();
        let (length, sender) = match recvmsg::<()>(
            fd,
            &mut parts,
            Some(&mut control),
            MsgFlags::MSG_CMSG_CLOEXEC,
        ) {
            Err(Errno::EAGAIN | Errno::EINTR) => return None,
            Ok(message) if message.bytes > 0 => {
                let mut sender = 0;
                for control in message.cmsgs().into_iter().flatten() {
                    match control {
                        ControlMessageOwned::ScmCredentials(credentials) => {
                            sender = credentials.pid()
                        }
                        ControlMessageOwned::ScmRights(fds) => {
                            for fd in fds {
                                // SAFETY: the kernel has just opened it for us.
                                self.enclosed = Some(unsafe { OwnedFd::from_raw_fd(fd) });
                            }
                        }
                        _ => {}
                    }
                }
                (message.bytes, sender)
            }
            Ok(_) | Err(_) => {
                self.socket = None;
                return None;
            }
        };
        self.decoder.feed(&buffer[..length]);
        Some(sender)
    }

    /// Sends `more` after what is still unsent, as far as the socket takes it.
    fn send(&mut self, more: &str, id: RankId, epoll: &Epoll) {
        let Some(socket) = &mut self.socket else {
            return;
        };
        let was_blocked = !self.unsent.is_empty();
        self.unsent.extend_from_slice(more.as_bytes());
        if self.unsent.is_empty() {
            return;
        }
        match socket.write(&self.unsent) {
            Ok(sent) => drop(self.unsent.drain(..sent)),
            Err(error)
                if error.kind() == ErrorKind::WouldBlock && self.unsent.len() <= MAX_LINE => {}
            Err(_) => self.unsent.clear(),
        }
        if was_blocked == self.unsent.is_empty() {
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, !was_blocked);
            let _ = epoll.modify(socket, &mut EpollEvent::new(interest, token(id, false)));
        }
    }
}

/// A world as this host sees it.
pub struct LocalWorld {
    world: World,
    ranks: Vec<u32>,
    store: HashMap<String, String>,
    /// What this host's ranks have put since the last barrier.
    fresh: Vec<(String, String)>,
    arrived: usize,
    joined: bool,
}

impl LocalWorld {
    pub fn new(world: World, ranks: Vec<u32>) -> Self {
        Self {
            world,
            ranks,
            store: HashMap::new(),
            fresh: Vec::new(),
            arrived: 0,
            joined: false,
        }
    }

    fn welcome(&self, rank: u32) -> Message {
        let mut welcome = Message::new("joined")
            .with("rank", rank)
            .with("size", self.world.hosts.len())
            .with("appnum", appnum(&self.world, rank))
            .with("universe", self.world.universe_size)
            .with("local", self.ranks.len())
            .with("identity", &self.world.identity);
        if self.world.counted {
            welcome = welcome.with("ledger", 1);
        }
        match &self.world.parent {
            Some(parent) => welcome.with_text("parent", parent),
            None => welcome,
        }
    }

    fn get(&self, key: &str) -> Message {
        let reply = Message::new("get_result");
        match self.store.get(key) {
            Some(value) => reply.with("rc", 0).with("value", value),
            None if key == "PMI_process_mapping" => {
                reply.with("rc", 0).with("value", self.process_mapping())
            }
            None => reply.with("rc", -1).with("msg", "no_such_key"),
        }
    }

    /// As many of the request's keys as exist and fit, each as a field.
    fn get_many(&self, request: &Message) -> Message {
        let mut room = MAX_LINE / 16;
        let keys = request.fields().filter(|&(field, _)| field == "key");
        let found = keys.filter_map(|(_, key)| self.store.get_key_value(key));
        let fitting = found.take_while(|(key, value)| {
            room = room.saturating_sub(key.len() + value.len());
            room > 0
        });
        fitting.fold(Message::new("values"), |reply, (key, value)| {
            reply.with(key, value)
        })
    }

    /// For programs linked with MPICH itself.
    fn process_mapping(&self) -> String {
        let mut numbers = HashMap::new();
        let blocks = self.world.hosts.chunk_by(|a, b| a == b).map(|run| {
            let next = numbers.len();
            format!(
                ",({},1,{})",
                numbers.entry(run[0]).or_insert(next),
                run.len()
            )
        });
        format!("(vector{})", blocks.collect::<String>())
    }
}

/// The index of the program that `rank` runs.
pub fn appnum(world: &World, rank: u32) -> usize {
    let mut end = 0;
    let before = world.programs.iter().take_while(|program| {
        end += program.count;
        end <= rank
    });
    before.count()
}

impl Local {
    pub(super) fn on_request_token(&mut self, token: u64) {
        let (id, wrapped_process_ended) = untoken(token);
        if !wrapped_process_ended {
            self.reply(id, "");
            self.serve(id);
            return;
        }
        if let Some(rank) = self.ranks.get_mut(&id) {
            rank.pmi.wrapped = None;
        }
        while self.serve(id) {}
        // The wrapper may already have started another MPI program.
        let is_lost = |pmi: &Connection| pmi.stage == Stage::Joined && pmi.wrapped.is_none();
        if self.ranks.get(&id).is_some_and(|rank| is_lost(&rank.pmi)) {
            self.vanished.push((id, Instant::now() + WRAPPER_GRACE));
        }
    }

    /// Reads from a rank once and answers it. Returns whether anything came.
    pub(super) fn serve(&mut self, id: RankId) -> bool {
        let Some(sender) = self.ranks.get_mut(&id).and_then(|rank| rank.pmi.receive()) else {
            return false;
        };
        while let Some(rank) = self.ranks.get_mut(&id) {
            match rank.pmi.decoder.next_message() {
                Ok(Some(request)) => {
                    if let Some(reply) = self.answer(id, &request, sender) {
                        self.reply(id, &reply.to_string());
                    }
                }
                Ok(None) => break,
                Err(error) => {
                    rank.pmi.socket = None;
                    let message = format!("rank {id} on {}: {error}", host_name());
                    self.reports.push(Report::Failed(Failure::new(message)));
                    break;
                }
            }
        }
        true
    }

    pub(super) fn reply(&mut self, id: RankId, line: &str) {
        if let Some(rank) = self.ranks.get_mut(&id) {
            rank.pmi.send(line, id, &self.requests);
        }
    }

    fn answer(&mut self, id: RankId, request: &Message, sender: i32) -> Option<Message> {
        let (rank, world) = (self.ranks.get_mut(&id)?, self.worlds.get_mut(&id.world)?);
        let field = |name| request.get(name).unwrap_or_default().to_owned();
        let ok = |command| Message::new(command).with("rc", 0);
        match request.command() {
            command @ ("join" | "init") => {
                rank.pmi.reserved = false;
                let watched = self.suspects.extract_if(.., |it| it.id == id).count();
                if command == "init" && watched > 0 {
                    let redirect = world.world.redirect;
                    (self.reports).extend(foreign::on_plain_pmi(id, sender, redirect));
                }
                if rank.pmi.stage == Stage::Finalized {
                    self.reports.push(Report::Rejoined(id));
                }
                if std::mem::replace(&mut rank.pmi.stage, Stage::Joined) == Stage::Joined {
                    let message = format!(
                        "rank {id} on {} started a second MPI process before the first had finalised",
                        host_name()
                    );
                    self.reports.push(Report::Failed(Failure::new(message)));
                }
                if !std::mem::replace(&mut world.joined, true) {
                    self.reports.push(Report::Joined(id.world));
                }
                self.reports.extend(rank.overseen.settle(id));
                rank.overseen = Overseen::new((command == "join").then_some(sender));
                if sender != rank.pid.as_raw() {
                    rank.pmi.wrapped = watch(sender, id, &self.requests);
                }
                Some(match command {
                    "join" => world.welcome(id.rank),
                    _ => ok("response_to_init")
                        .with("pmi_version", 1)
                        .with("pmi_subversion", 1),
                })
            }
            command @ ("put" | "post") => {
                world.fresh.push((field("key"), field("value")));
                (command == "put").then(|| ok("put_result"))
            }
            "get_many" => Some(world.get_many(request)),
            "get" => Some(world.get(&field("key"))),
            "barrier_in" => {
                world.arrived += usize::from(!std::mem::replace(&mut rank.pmi.in_barrier, true));
                if world.arrived == world.ranks.len() {
                    world.arrived = 0;
                    let values = std::mem::take(&mut world.fresh);
                    self.reports.push(Report::Arrived {
                        world: id.world,
                        values,
                    });
                }
                None
            }
            command @ ("finalize" | "leave") => {
                rank.pmi.stage = Stage::Finalized;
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
            "ledger" => {
                let world_size = world.world.hosts.len() as u32;
                rank.overseen
                    .keep_ledger(rank.pmi.enclosed.take()?.into(), world_size);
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
            "get_appnum" => Some(ok("appnum").with("appnum", appnum(&world.world, id.rank))),
            "get_universe_size" => {
                Some(ok("universe_size").with("size", world.world.universe_size))
            }
            _ => {
                self.reports.push(Report::Request {
                    from: id,
                    line: request.to_string(),
                });
                None
            }
        }
    }

    pub(super) fn release(&mut self, id: WorldId, values: Vec<(String, String)>) {
        let Some(world) = self.worlds.get_mut(&id) else {
            return;
        };
        world.store.extend(values);
        let line = Message::new("barrier_out").with("rc", 0).to_string();
        for id in world.ranks.iter().map(|&rank| RankId { world: id, rank }) {
            if let Some(rank) = self.ranks.get_mut(&id) {
                (rank.pmi.in_barrier, rank.overseen.initialised) = (false, true);
                rank.pmi.send(&line, id, &self.requests);
            }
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
