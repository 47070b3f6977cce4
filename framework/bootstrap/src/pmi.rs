//! The PMI-1 client, which is the [`Server`] under Trunkline's `mpirun`, Hydra and Slurm's `pmi2`.
//! Our `mpirun` also understands extensions, which save round trips and add services.

use std::collections::HashMap;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, recv, send, sendmsg};

use crate::server::{Place, Server, piece_key};
use crate::wire::{Decoder, Message};
use crate::{Error, ProcessMapping, Result, VERDICT, Verdict, detect};

/// Slurm limits whole lines to 1024 bytes, whatever it says about values.
const FOREIGN_PIECE: usize = 320;

pub struct Client {
    socket: UnixStream,
    decoder: Decoder,
    /// Whether the server is Trunkline's, which takes extensions and several requests at once.
    ours: bool,
    store: String,
    piece_size: usize,
    fence_pending: bool,
    /// The launcher wants a snapshot.
    snapshot_requested: bool,
    survives_deaths: bool,
    /// Those that have not been taken yet.
    verdicts: Vec<Verdict>,
    /// Values fetched ahead, until they are asked for.
    prefetched: HashMap<String, String>,
}

impl Client {
    pub fn connect(socket: UnixStream, ours: bool) -> Result<(Self, Place)> {
        socket.set_nonblocking(false)?;
        let mut client = Self {
            socket,
            decoder: Decoder::default(),
            ours,
            store: String::new(),
            piece_size: crate::MAX_MODEX_ENTRY,
            fence_pending: false,
            snapshot_requested: false,
            survives_deaths: false,
            verdicts: Vec::new(),
            prefetched: HashMap::new(),
        };
        let place = if ours {
            client.join_ours()?
        } else {
            client.join_foreign()?
        };
        Ok((client, place))
    }

    fn join_ours(&mut self) -> Result<Place> {
        let reply = self.call(&Message::new("join").with("ulfm", 1), "joined")?;
        self.survives_deaths = reply.get("ulfm").is_some();
        Ok(Place {
            rank: reply.parse("rank")?,
            size: reply.parse("size")?,
            appnum: reply.parse("appnum")?,
            universe_size: reply.parse("universe")?,
            local_size: reply.parse("local")?,
            identity: Some(reply.parse("identity")?),
            parent: reply.get("parent").map(|_| reply.text("parent")),
            counts_traffic: reply.get("ledger").is_some(),
        })
    }

    fn join_foreign(&mut self) -> Result<Place> {
        let place = detect::number::<u32>("PMI_RANK").zip(detect::number("PMI_SIZE"));
        let (rank, size) = place.filter(|(rank, size)| rank < size).ok_or_else(|| {
            Error::Unsupported("PMI_FD is set without a valid PMI_RANK and PMI_SIZE".into())
        })?;
        let init = Message::new("init").with("pmi_version", 1);
        self.call(&init.with("pmi_subversion", 1), "response_to_init")?;
        let longest: usize = self.query("get_maxes", "maxes")?.parse("vallen_max")?;
        self.piece_size = (longest.saturating_sub(2) / 2).clamp(1, FOREIGN_PIECE);
        let store = self.query("get_my_kvsname", "my_kvsname")?;
        self.store = store.parse("kvsname")?;
        // Servers answer -1 for figures that they do not have.
        let appnum = self.query("get_appnum", "appnum")?.parse("appnum");
        let universe = self.query("get_universe_size", "universe_size")?;
        let local_size = detect::number("MPI_LOCALNRANKS")
            .or_else(|| Some(self.local_ranks(rank, size)?.len() as u32));
        Ok(Place {
            rank,
            size,
            appnum: appnum.unwrap_or(0),
            universe_size: universe.parse("size").unwrap_or(size),
            local_size: local_size.unwrap_or(1),
            ..Place::ALONE
        })
    }

    fn query(&mut self, command: &str, reply: &str) -> Result<Message> {
        self.call(&Message::new(command), reply)
    }

    fn call(&mut self, request: &Message, expected: &str) -> Result<Message> {
        if self.fence_pending && !self.ours {
            self.wait_until_read();
        }
        self.send(request)?;
        let reply = loop {
            if let Some(reply) = self.receive(MsgFlags::empty())? {
                break reply;
            }
        };
        if reply.command() != expected {
            return Err(unexpected(&reply));
        }
        if reply.succeeded() {
            return Ok(reply);
        }
        let (command, cause) = (request.command(), reply.text("msg"));
        Err(Error::Refused(match request.get("key") {
            None if self.ours => cause,
            None => format!("the launcher refused `{command}`: {cause}"),
            Some(key) => format!("the launcher refused `{command}` of {key}: {cause}"),
        }))
    }

    /// Slurm drops the second of two requests that it reads together.
    fn wait_until_read(&self) {
        let deadline = Instant::now() + Duration::from_secs(10);
        let mut unread: libc::c_int = 0;
        // SAFETY: TIOCOUTQ writes one int through the pointer.
        while unsafe { libc::ioctl(self.fd(), libc::TIOCOUTQ, &raw mut unread) } == 0
            && unread > 0
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn send(&self, message: &Message) -> Result<()> {
        let line = message.to_string();
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            match send(self.fd(), rest, MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::EINTR) => {}
                Err(Errno::EPIPE | Errno::ECONNRESET) => return Err(Error::LauncherGone),
                Err(errno) => return Err(Error::Io(errno.into())),
            }
        }
        Ok(())
    }

    /// The next reply. `None` if there is none yet, or if it was the end of the fence.
    fn receive(&mut self, flags: MsgFlags) -> Result<Option<Message>> {
        loop {
            if let Some(message) = self.decoder.next_message()? {
                if self.ours && message.command() == "inquire" {
                    self.snapshot_requested = true;
                    continue;
                }
                if self.ours && message.command() == VERDICT {
                    self.verdicts.extend(Verdict::decode(&message));
                    continue;
                }
                let ends_fence = self.fence_pending && message.command() == "barrier_out";
                self.fence_pending &= !ends_fence;
                return Ok((!ends_fence).then_some(message));
            }
            let mut buffer = [0; 4096];
            match recv(self.fd(), &mut buffer, flags) {
                Ok(0) | Err(Errno::ECONNRESET) => return Err(Error::LauncherGone),
                Ok(length) => self.decoder.feed(&buffer[..length]),
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => return Ok(None),
                Err(errno) => return Err(Error::Io(errno.into())),
            }
        }
    }

    fn advance(&mut self, flags: MsgFlags) -> Result<()> {
        self.receive(flags)?.map_or(Ok(()), |m| Err(unexpected(&m)))
    }
}

fn unexpected(reply: &Message) -> Error {
    Error::Protocol(format!("unexpected reply `{:.40}`", reply.command()))
}

impl Server for Client {
    fn piece_size(&self) -> usize {
        self.piece_size
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        if self.ours {
            // A put without a reply saves a round trip at start-up.
            return self.send(&Message::new("post").with("key", key).with("value", value));
        }
        let request = Message::new("put").with("kvsname", &self.store);
        self.call(&request.with("key", key).with("value", value), "put_result")?;
        Ok(())
    }

    fn exchange(&mut self) -> Result<()> {
        self.begin_fence()?;
        while self.fence_pending {
            self.advance(MsgFlags::empty())?;
        }
        Ok(())
    }

    fn get(&mut self, _owner: u32, key: &str) -> Result<String> {
        if let Some(value) = self.prefetched.remove(key) {
            return Ok(value);
        }
        let request = Message::new("get").with("kvsname", &self.store);
        let reply = self.call(&request.with("key", key), "get_result")?;
        reply.parse("value")
    }

    fn prefetch_bytes(&mut self, keys: &mut dyn Iterator<Item = String>) -> Result<()> {
        if self.ours {
            let add = |request: Message, key: String| request.with("key", piece_key(&key, 0));
            let reply = self.call(&keys.fold(Message::new("get_many"), add), "values")?;
            let values = reply.fields().skip(1);
            self.prefetched
                .extend(values.map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
        Ok(())
    }

    fn process_mapping(&mut self) -> Option<ProcessMapping> {
        ProcessMapping::parse(&self.get(0, "PMI_process_mapping").ok()?)
    }

    fn begin_fence(&mut self) -> Result<()> {
        if !self.fence_pending {
            self.send(&Message::new("barrier_in"))?;
            self.fence_pending = true;
        }
        Ok(())
    }

    fn fence_pending(&self) -> bool {
        self.fence_pending
    }

    fn poll(&mut self) -> Result<()> {
        self.advance(MsgFlags::MSG_DONTWAIT)
    }

    fn fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    fn abort(&self, code: i32) {
        // The process exits next, which tells the launcher just as well.
        let _ = self.send(&Message::new("abort").with("exitcode", code));
    }

    fn finalize(&mut self) -> Result<()> {
        if self.ours {
            self.prefetched = HashMap::new();
            return self.send(&Message::new("leave"));
        }
        self.query("finalize", "finalize_ack").map(drop)
    }

    fn allows_rejoin(&self) -> bool {
        self.ours
    }

    fn rejoin(&mut self) -> Result<()> {
        if self.ours {
            self.join_ours()?;
        }
        Ok(())
    }

    fn call_extension(&mut self, request: &Message, reply: &str) -> Option<Result<Message>> {
        self.ours.then(|| self.call(request, reply))
    }

    fn send_descriptor(&self, message: &Message, fd: BorrowedFd<'_>) -> Result<()> {
        let (line, fds) = (message.to_string(), [fd.as_raw_fd()]);
        let (parts, rights) = (
            [IoSlice::new(line.as_bytes())],
            [ControlMessage::ScmRights(&fds)],
        );
        loop {
            // A line this short is sent whole or not at all.
            match sendmsg::<()>(self.fd(), &parts, &rights, MsgFlags::MSG_NOSIGNAL, None) {
                Err(Errno::EINTR) => {}
                outcome => return outcome.map(drop).map_err(|errno| Error::Io(errno.into())),
            }
        }
    }

    fn has_buffered_input(&self) -> bool {
        self.snapshot_requested || !self.verdicts.is_empty() || !self.decoder.is_empty()
    }

    fn take_snapshot_request(&mut self) -> bool {
        std::mem::take(&mut self.snapshot_requested)
    }

    fn survives_deaths(&self) -> bool {
        self.survives_deaths
    }

    fn take_verdicts(&mut self) -> Vec<Verdict> {
        std::mem::take(&mut self.verdicts)
    }

    fn is_ours(&self) -> bool {
        self.ours
    }

    fn send_extension(&self, message: &Message) -> bool {
        self.ours && self.send(message).is_ok()
    }
}

/// Runs a rank's start against a launcher that says `replies` and hangs up.
///
/// Replies with an odd length come from another launcher, which needs `PMI_RANK` and `PMI_SIZE`.
#[cfg(fuzzing)]
pub fn fuzz_replies(replies: &[u8]) {
    use std::io::Write;
    let text = String::from_utf8_lossy(replies);
    let _ = text.parse::<crate::Identity>();
    ProcessMapping::parse(&format!("(vector,{text}")).map(|it| it.local_ranks(3, 64));
    crate::processes::parse_stat(replies);

    let (socket, mut launcher) = UnixStream::pair().unwrap();
    let ours = replies.len().is_multiple_of(2);
    if !replies.starts_with(b"cmd=joined") {
        let key = "0".repeat(64);
        let welcome = match ours {
            true => "cmd=joined rank=0 size=2 appnum=0 universe=2 local=2 identity=1-",
            false => "cmd=response_to_init\ncmd=maxes vallen_max=99\ncmd=my_kvsname kvsname=",
        };
        writeln!(launcher, "{welcome}{key}").unwrap();
    }
    launcher.write_all(replies).unwrap();
    launcher.shutdown(std::net::Shutdown::Write).unwrap();
    if let Ok((mut client, _)) = Client::connect(socket, ours) {
        let _ = client.prefetch_bytes(&mut ["entry".to_owned()].into_iter());
        let _ = client.get_bytes(1, "entry");
        let _ = client.exchange();
    }
}
