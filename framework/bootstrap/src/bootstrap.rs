//! [`Bootstrap`] is what the runtime calls to use the launcher, whichever that is.
//!
//! A rank connects, publishes its modex entry, fetches its peers' entries as it needs them, enters
//! a fence and finalises. Spawning, names, notices and the watchdog need Trunkline's `mpirun`.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::ops::Range;
use std::os::fd::{AsFd, RawFd};

use trunkline_symbols::python;

use crate::detect::{self, Launcher};
use crate::server::{Place, Server};
use crate::snapshot::{RANK_BITS, Snapshot};
use crate::spawn::{self, Spawn};
use crate::stacks::ThreadStacks;
use crate::traffic::TrafficCounters;
use crate::wire::Message;
use crate::{Error, Identity, MAX_MODEX_ENTRY, NameTable, ProcessMapping, Result, Verdict};
use crate::{affinity, pmi, pmix, private_mpirun, ranges};

/// A rank that wants several modex entries from a block of this many probably wants them all.
const PREFETCH_BLOCK: u32 = 64;
const FETCHES_BEFORE_PREFETCH: u32 = 4;

/// In a larger world, a rank explains its transports to only a sample of its peers.
pub const MAX_FULLY_EXPLAINED: u32 = 4096;

const IDENTITY_KEY: &str = "trunkline-job";

/// This process's place in its job, and the launcher's services.
pub struct Bootstrap {
    /// `None` in a job of one, and after `finalize`.
    server: Option<Box<dyn Server>>,
    /// The server after `suspend`.
    suspended: Option<Box<dyn Server>>,
    /// How often this rank has rejoined. Some launchers never let a key's value change.
    generation: u32,
    place: Place,
    identity: Identity,
    own_entry: Vec<u8>,
    noticed: std::sync::Mutex<Vec<String>>,
    /// How many modex entries have been fetched from each block.
    entries_fetched: HashMap<u32, u32>,
    /// Our own `mpirun`, started on demand when `server` cannot spawn.
    private_mpirun: Option<pmi::Client>,
    /// Names published by a job of one that has no `mpirun`.
    names: NameTable,
}

impl Bootstrap {
    /// Connects to the launcher. Call it once per process.
    ///
    /// Fails under a launcher that started several processes but offers no protocol that we speak.
    pub fn connect() -> Result<Self> {
        let (server, place): (Option<Box<dyn Server>>, _) = match detect::launcher()? {
            Launcher::None => (None, Place::ALONE),
            Launcher::Pmi { socket, ours } => {
                let (client, place) = pmi::Client::connect(socket, ours)?;
                (Some(Box::new(client)), place)
            }
            Launcher::Pmix => {
                let (client, place) = pmix::Client::connect()?;
                (Some(Box::new(client)), place)
            }
        };
        Self::new(server, place)
    }

    /// A rank in this `place`, whose launcher is `server`. A simulator brings its own that way.
    pub fn new(server: Option<Box<dyn Server>>, place: Place) -> Result<Self> {
        Ok(Self {
            server,
            suspended: None,
            generation: 0,
            identity: place.identity.map_or_else(Identity::random, Ok)?,
            place,
            own_entry: Vec::new(),
            noticed: Default::default(),
            entries_fetched: HashMap::new(),
            private_mpirun: None,
            names: NameTable::default(),
        })
    }

    /// This process's rank in the world.
    pub fn rank(&self) -> u32 {
        self.place.rank
    }

    /// The number of ranks in the world.
    pub fn size(&self) -> u32 {
        self.place.size
    }

    /// Which of the job's programs this rank runs, from 0.
    pub fn appnum(&self) -> u32 {
        self.place.appnum
    }

    /// How many ranks the job's hosts have room for; at least `size`.
    pub fn universe_size(&self) -> u32 {
        self.place.universe_size.max(self.place.size)
    }

    /// The number of ranks on this host, this one included.
    pub fn local_size(&self) -> u32 {
        self.place.local_size
    }

    /// Whether every rank of the world is on this host.
    pub fn single_host(&self) -> bool {
        self.place.local_size == self.place.size
    }

    /// Which ranks share a host, if the launcher says. It tells all ranks or none.
    pub fn process_mapping(&mut self) -> Option<ProcessMapping> {
        self.server.as_mut()?.process_mapping()
    }

    /// The job's random 40-bit name. Valid after [`Self::agree_on_identity`].
    pub fn job_id(&self) -> u64 {
        self.identity.job_id
    }

    /// The key that the job's ranks share. Valid after [`Self::agree_on_identity`].
    pub fn secret(&self) -> [u8; 32] {
        self.identity.secret
    }

    /// Learns the job's name and secret. Under other launchers rank 0 makes them, and all wait.
    pub fn agree_on_identity(&mut self) -> Result<()> {
        let (Some(server), None) = (&mut self.server, self.place.identity) else {
            return Ok(());
        };
        if self.place.rank == 0 {
            server.put(IDENTITY_KEY, &self.identity.to_string())?;
        }
        if self.place.local_size > 1 {
            affinity::publish(&mut **server, self.place.rank)?;
        }
        server.exchange()?;
        self.identity = server.get(0, IDENTITY_KEY)?.parse()?;
        self.place.identity = Some(self.identity);
        Ok(())
    }

    /// Publishes this rank's modex entry and waits until every rank has done so.
    pub fn publish(&mut self, entry: &[u8]) -> Result<()> {
        if entry.len() > MAX_MODEX_ENTRY {
            return Err(Error::CardTooLarge(entry.len()));
        }
        self.agree_on_identity()?;
        self.own_entry = entry.to_vec();
        let Some(server) = &mut self.server else {
            return Ok(());
        };
        server.put_bytes(&modex_key(self.generation, self.place.rank), entry)?;
        server.exchange()
    }

    /// Fetches the modex entry that `rank` published. Legal while a fence is pending.
    pub fn modex_entry(&mut self, rank: u32) -> Result<Vec<u8>> {
        match &mut self.server {
            _ if rank == self.place.rank => Ok(self.own_entry.clone()),
            Some(server) if rank < self.place.size => {
                let fetched = self
                    .entries_fetched
                    .entry(rank / PREFETCH_BLOCK)
                    .or_default();
                *fetched = fetched.saturating_add(1);
                if *fetched == FETCHES_BEFORE_PREFETCH {
                    let block = rank / PREFETCH_BLOCK * PREFETCH_BLOCK..self.place.size;
                    let key = |rank| modex_key(self.generation, rank);
                    server.prefetch_bytes(&mut block.take(PREFETCH_BLOCK as usize).map(key))?;
                }
                server.get_bytes(rank, &modex_key(self.generation, rank))
            }
            Some(_) | None => Err(Error::NoCard(rank)),
        }
    }

    /// Whether a fence fails if ranks enter it far apart in time, as Slurm's does after 300 s.
    pub fn fence_times_out(&self) -> bool {
        // A PMIx server passes a fence on, and starts the clock, once all of its ranks are in.
        !self.single_host() && self.server.as_ref().is_some_and(|s| s.fence_times_out())
    }

    /// Enters a barrier of all ranks without waiting for it.
    pub fn begin_fence(&mut self) -> Result<()> {
        self.server.as_mut().map_or(Ok(()), |s| s.begin_fence())
    }

    /// Whether every rank has entered the fence. Never blocks.
    ///
    /// Other calls may consume the launcher's answer, so ask right before each sleep on
    /// [`fd`](Self::fd).
    pub fn poll_fence(&mut self) -> Result<bool> {
        self.poll()?;
        Ok(self.server.as_ref().is_none_or(|s| !s.fence_pending()))
    }

    /// A descriptor that becomes readable when [`poll`](Self::poll) has something to do.
    pub fn fd(&self) -> Option<RawFd> {
        // Only the server ends a fence; at other times the private mpirun is likelier to have news.
        let in_fence = self.server.as_ref().is_some_and(|s| s.fence_pending());
        let mpirun = self.private_mpirun.as_ref().filter(|_| !in_fence);
        let server = self.server.as_ref().map(|server| server.fd());
        mpirun.map(Server::fd).or(server.filter(|&fd| fd >= 0))
    }

    /// Takes in what the launcher has sent, without blocking. Fails when the launcher is gone.
    pub fn poll(&mut self) -> Result<()> {
        if let Some(mpirun) = &mut self.private_mpirun {
            mpirun.poll().map_err(|_| Error::SpawnedWorldFailed)?;
        }
        self.server.as_mut().map_or(Ok(()), |server| server.poll())
    }

    /// Shows `text` to the user, once per job for each `key` (once per rank under other launchers).
    pub fn notice(&self, key: &str, text: &str) {
        let mut noticed = self.noticed.lock().unwrap_or_else(|e| e.into_inner());
        if noticed.iter().any(|seen| seen == key) {
            return;
        }
        noticed.push(key.to_owned());
        let message = Message::new("notice").with("key", key);
        if !self.send_extension(&message.with_text("text", text)) {
            print_error(&format!("trunkline: {}", text.trim_end()));
        }
    }

    /// The peers for [`explain`](Self::explain), ascending. Those of a large world are a sample: the
    /// rank itself, the next on its host, and those a power of four ahead.
    pub fn peers_to_explain(&mut self) -> Vec<u32> {
        let (rank, size) = (self.rank(), self.size());
        if size <= MAX_FULLY_EXPLAINED {
            return (0..size).collect();
        }
        let ahead = |distance| (rank + distance) % size;
        let on_host = self.process_mapping().and_then(|mapping| {
            let own = mapping.locate(rank).0;
            (1..size)
                .map(ahead)
                .find(|&peer| mapping.locate(peer).0 == own)
        });
        let distances = (0..=(size - 1).ilog(4)).map(|power| 4u32.pow(power));
        let peers = BTreeSet::from_iter(distances.map(ahead).chain(on_host).chain([rank]));
        peers.into_iter().collect()
    }

    /// Reports which transports serve which peers: each group is some peers and a description.
    ///
    /// Every rank calls this once, or none does. `mpirun` prints equal descriptions once.
    pub fn explain(&self, groups: &[(Vec<Range<u32>>, String)]) {
        for (peers, text) in groups {
            let peers = ranges::format(peers.iter().cloned());
            let message = Message::new("explain").with("peers", &peers);
            if !self.send_extension(&message.with_text("text", text)) {
                print_error(&ranges::explanation(&self.rank().to_string(), &peers, text));
            }
        }
        self.send_extension(&Message::new("explained"));
    }

    /// Ends the whole job with exit status `code`. `message` is the cause, and may be empty.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        crate::stdio::flush_streams();
        let request = Message::new("abort").with("exitcode", code);
        if !self.send_extension(&request.with_text("text", message)) {
            let report = describe_abort(self.rank(), &host_name(), code, message);
            print_error(&format!("trunkline: {report}"));
            if let Some(server) = &self.server {
                server.abort(code);
            }
        }
        // SAFETY: always safe; exit handlers are skipped because they may call MPI and wait.
        unsafe { libc::_exit(abort_status(code).into()) }
    }

    /// Ends only this process, which the others of a job that survives deaths take for one.
    pub fn die(&self, code: i32) -> ! {
        crate::stdio::flush_streams();
        // SAFETY: as in `abort`.
        unsafe { libc::_exit(abort_status(code).into()) }
    }

    /// Tells the launcher that this rank may now exit. Remove [`fd`](Self::fd) from any poll set.
    pub fn finalize(&mut self) -> Result<()> {
        self.suspend()?;
        let staying = self.suspended.take_if(|server| !server.allows_rejoin());
        staying.map_or(Ok(()), |mut server| server.finalize())
    }

    /// Like [`finalize`](Self::finalize), but a launcher that would then refuse
    /// [`rejoin`](Self::rejoin) is told nothing yet.
    pub fn suspend(&mut self) -> Result<()> {
        // Leak checkers take a hash table that stays for lost memory.
        self.entries_fetched = HashMap::new();
        if let Some(mut mpirun) = self.private_mpirun.take() {
            mpirun.finalize().map_err(|_| Error::SpawnedWorldFailed)?;
        }
        match self.server.take().map(|it| self.suspended.insert(it)) {
            Some(server) if server.allows_rejoin() => server.finalize(),
            _ => Ok(()),
        }
    }

    /// Returns to the job after [`suspend`](Self::suspend). Every rank must publish a new modex
    /// entry.
    pub fn rejoin(&mut self) -> Result<()> {
        self.generation += 1;
        match self.suspended.take() {
            Some(server) => self.server.insert(server).rejoin(),
            None if self.place.size == 1 => Ok(()),
            None => Err(Error::Refused(
                "this launcher takes no process back after MPI_Finalize; open the first session \
                 before that call, or use Trunkline's mpirun"
                    .to_owned(),
            )),
        }
    }

    /// Whether this host's ranks outnumber the processors in their affinity masks, taken together.
    ///
    /// Under our own launcher, which tells ranks that number, only this rank's mask counts.
    pub fn is_oversubscribed(&mut self) -> Result<bool> {
        self.agree_on_identity()?;
        let foreign = self.server.as_mut().filter(|server| !server.is_ours());
        affinity::is_oversubscribed(&self.place, foreign)
    }

    /// Starts `programs` as a new world, with its own job id and secret, and returns once its
    /// processes exist. Its ranks find `port` in [`parent_port`](Self::parent_port).
    ///
    /// If any cannot start, none is left and the error says why. Afterwards, its ranks fail the job
    /// as the others do. Without our launcher, the new ranks run on the caller's host.
    pub fn spawn(&mut self, programs: &[Spawn], port: &str) -> Result<()> {
        self.spawn_as(programs, port, 0).map(drop)
    }

    /// Like [`spawn`](Self::spawn), with a `label` for [`cancel_spawn`](Self::cancel_spawn). Returns
    /// the new job's id, if the launcher tells it.
    pub fn spawn_as(&mut self, programs: &[Spawn], port: &str, label: u64) -> Result<Option<u64>> {
        let request = spawn::request(programs, port, label)?;
        if self.private_mpirun.is_none() && !self.is_under_mpirun() {
            self.private_mpirun = Some(private_mpirun::start()?);
            for (service, port) in std::mem::take(&mut self.names).into_entries() {
                self.publish_name(&service, &port)?;
            }
        }
        let reply = self.call_extension(&request, "spawn_result").transpose()?;
        Ok(reply.and_then(|reply| reply.parse("job").ok()))
    }

    /// In a spawned world, the port that was given to [`spawn`](Self::spawn).
    pub fn parent_port(&self) -> Option<&str> {
        self.place.parent.as_deref()
    }

    /// Publishes `port` as `service`. Fails with [`Error::Refused`] if the name is taken.
    pub fn publish_name(&mut self, service: &str, port: &str) -> Result<()> {
        let request = name_request("publish_name", service).with_text("port", port);
        self.call_name_server(&request, "publish_result").map(drop)
    }

    /// Withdraws a name. Fails with [`Error::Refused`] if it is not published.
    pub fn unpublish_name(&mut self, service: &str) -> Result<()> {
        let request = name_request("unpublish_name", service);
        self.call_name_server(&request, "unpublish_result")
            .map(drop)
    }

    /// The port published as `service`. Fails with [`Error::Refused`] if there is none.
    pub fn lookup_name(&mut self, service: &str) -> Result<String> {
        self.call_name_server(&name_request("lookup_name", service), "lookup_result")
    }

    /// Returns the port in the reply, which is empty except after a lookup.
    fn call_name_server(&mut self, request: &Message, reply: &str) -> Result<String> {
        // The other ranks of this world would not see the name, even with a private mpirun.
        if self.place.size > 1 && !self.is_under_mpirun() {
            return Err(Error::NeedsMpirun("publishing names"));
        }
        match self.call_extension(request, reply) {
            Some(reply) => Ok(reply?.text("port")),
            None => (self.names.serve(request).map(Option::unwrap_or_default))
                .map_err(|cause| Error::Refused(cause.to_string())),
        }
    }

    /// Whether the launcher is Trunkline's `mpirun`, which alone asks for snapshots.
    pub fn is_under_mpirun(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.is_ours())
    }

    /// Whether [`poll`](Self::poll) or [`take_snapshot_request`](Self::take_snapshot_request) has
    /// something to do, although [`fd`](Self::fd) is not readable.
    pub fn has_buffered_input(&self) -> bool {
        self.server
            .as_ref()
            .is_some_and(|server| server.has_buffered_input())
    }

    /// Whether the launcher has asked for a snapshot since the last call.
    pub fn take_snapshot_request(&mut self) -> bool {
        (self.server.as_mut()).is_some_and(|server| server.take_snapshot_request())
    }

    /// Answers the launcher's request for a snapshot.
    pub fn send_snapshot(&self, snapshot: &Snapshot) {
        self.send_snapshot_with(snapshot, &ThreadStacks::default());
    }

    /// The same, and says from where the program has made its calls.
    pub fn send_snapshot_with(&self, snapshot: &Snapshot, stacks: &ThreadStacks) {
        let mut snapshot = snapshot.clone();
        snapshot.keep_members_near(self.job_id() << RANK_BITS | u64::from(self.rank()));
        let message = Message::new("snapshot").with_bytes("data", &snapshot.encode());
        let stacks = postcard::to_stdvec(stacks).unwrap_or_default();
        self.send_extension(&message.with_bytes("stacks", &stacks));
    }

    /// Lets our launcher look at the main thread's stack while the rank is outside MPI.
    pub fn allow_tracing(&self, python: python::Thread) {
        let message = Message::new("traceable").with("python", python.minor_version);
        self.send_extension(&message.with("state", python.state));
    }

    /// Says that this rank has waited for a while in which nothing happened. That stands until the
    /// next snapshot.
    pub fn report_stall(&self) {
        self.send_extension(&Message::new("stalled"));
    }

    /// Whether the job goes on when a rank dies. The launcher then says so in a verdict.
    pub fn survives_deaths(&self) -> bool {
        (self.server.as_ref()).is_some_and(|server| server.survives_deaths())
    }

    /// Asks for a verdict on the process with this `id`. Only our launcher answers.
    pub fn request_verdict(&self, id: u64) {
        self.send_extension(&Message::new("judge").with("id", id));
    }

    /// What the launcher has said of other processes since the last call.
    pub fn take_verdicts(&mut self) -> Vec<Verdict> {
        (self.server.as_mut()).map_or(Vec::new(), |server| server.take_verdicts())
    }

    /// Ends the world that was spawned under this `label`, if there is one and the job survives that.
    pub fn cancel_spawn(&self, label: u64) {
        self.send_extension(&Message::new("cancel_spawn").with("label", label));
    }

    /// Makes traffic counters and shares them with the launcher, if that is to write a report.
    pub fn open_traffic_counters(&self) -> Result<Option<TrafficCounters>> {
        let Some(server) = self.server.as_ref().filter(|_| self.place.counts_traffic) else {
            return Ok(None);
        };
        let counters = TrafficCounters::with_profile(None, self.size())?;
        server.send_descriptor(&Message::new("ledger"), counters.file().as_fd())?;
        Ok(Some(counters))
    }

    /// Asks our launcher or the private mpirun; `None` if there is neither.
    fn call_extension(&mut self, request: &Message, reply: &str) -> Option<Result<Message>> {
        match &mut self.private_mpirun {
            // A spawned rank that fails at once may end the private mpirun before its answer has
            // left.
            Some(private_mpirun) => match private_mpirun.call_extension(request, reply)? {
                Err(Error::LauncherGone) => Some(Err(Error::SpawnedWorldFailed)),
                outcome => Some(outcome),
            },
            None => self.server.as_mut()?.call_extension(request, reply),
        }
    }

    /// Sends an extension, if the launcher is ours and still there.
    fn send_extension(&self, message: &Message) -> bool {
        self.server
            .as_ref()
            .is_some_and(|s| s.send_extension(message))
    }
}

/// The exit status for an abort code. Only code 0 gives status 0.
pub fn abort_status(code: i32) -> u8 {
    match code as u8 {
        0 if code != 0 => 1,
        status => status,
    }
}

/// The one line that tells of an abort.
pub fn describe_abort(rank: impl std::fmt::Display, host: &str, code: i32, cause: &str) -> String {
    let what = format!("rank {rank} on {host} aborted the job with code {code}");
    match cause.trim_end() {
        "" => what,
        cause => format!("{what}: {cause}"),
    }
}

/// This host's name.
pub fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_else(|_| "localhost".into());
    name.to_string_lossy().into_owned()
}

fn name_request(command: &str, service: &str) -> Message {
    Message::new(command).with_text("service", service)
}

fn modex_key(generation: u32, rank: u32) -> String {
    match generation {
        0 => format!("trunkline-{rank}"),
        _ => format!("trunkline{generation}-{rank}"),
    }
}

/// Prints in one write, so that ranks' messages do not mix, and never panics.
fn print_error(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}
