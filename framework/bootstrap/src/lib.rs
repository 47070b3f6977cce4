//! A rank's connection to whatever launched it.
//!
//! [`Bootstrap::connect`] finds Trunkline's `mpirun`, any PMI-1 server (Hydra, Slurm) or a PMIx
//! server; without one the process is a job of one. Ranks then exchange one *card* each (opaque
//! bytes: their addresses) and meet in a fence before they end.
//!
//! ```
//! let mut launcher = trunkline_bootstrap::Bootstrap::connect()?;
//! launcher.publish(b"my addresses")?;
//! assert_eq!(launcher.card(launcher.rank())?, b"my addresses");
//! launcher.begin_fence()?;
//! while !launcher.poll_fence()? { /* make progress, or sleep on `fd()` */ }
//! launcher.finalize()?;
//! # Ok::<(), trunkline_bootstrap::Error>(())
//! ```

mod affinity;
mod cpu_mask;
mod detect;
mod error;
mod helper;
mod identity;
pub mod ledger;
pub mod limits;
mod mapping;
mod names;
mod oversight;
mod pmi;
mod pmix;
pub mod processes;
pub mod ranges;
mod server;
pub mod snapshot;
mod spawn;
pub mod wire;

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::os::fd::RawFd;

pub use cpu_mask::CpuMask;
use detect::Launcher;
pub use detect::{
    ADDRESS_VARIABLE, F_SETSIG, LAUNCHER_VARIABLES, LIFELINE_VARIABLE, SOCKET_VARIABLE,
};
pub use error::{Error, Result};
pub use helper::HELPER_FLAG;
pub use identity::Identity;
#[cfg(fuzzing)]
pub use pmi::fuzz_replies;
use server::{Place, Server};
pub use spawn::Spawn;
use wire::Message;

/// The largest card, in bytes.
pub const MAX_CARD: usize = 256 << 10;

/// A rank that wants several cards from a block of this many probably wants them all.
const CARD_BLOCK: u32 = 64;
const CARDS_BEFORE_BLOCK: u32 = 4;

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
    own_card: Vec<u8>,
    noticed: std::sync::Mutex<Vec<String>>,
    /// How many cards have been fetched from each block.
    cards_fetched: HashMap<u32, u32>,
    /// Our own `mpirun`, started on demand when `server` cannot spawn.
    helper: Option<pmi::Client>,
    /// Names published by a job of one that has no `mpirun`.
    names: HashMap<String, String>,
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
        Ok(Self {
            server,
            suspended: None,
            generation: 0,
            identity: place.identity.map_or_else(Identity::random, Ok)?,
            place,
            own_card: Vec::new(),
            noticed: Default::default(),
            cards_fetched: HashMap::new(),
            helper: None,
            names: HashMap::new(),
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

    /// Publishes this rank's card and waits until every rank has done so.
    pub fn publish(&mut self, card: &[u8]) -> Result<()> {
        if card.len() > MAX_CARD {
            return Err(Error::CardTooLarge(card.len()));
        }
        self.agree_on_identity()?;
        self.own_card = card.to_vec();
        let Some(server) = &mut self.server else {
            return Ok(());
        };
        server.put_bytes(&card_key(self.generation, self.place.rank), card)?;
        server.exchange()
    }

    /// Fetches the card that `rank` published. Legal while a fence is pending.
    pub fn card(&mut self, rank: u32) -> Result<Vec<u8>> {
        match &mut self.server {
            _ if rank == self.place.rank => Ok(self.own_card.clone()),
            Some(server) if rank < self.place.size => {
                let fetched = self.cards_fetched.entry(rank / CARD_BLOCK).or_default();
                *fetched = fetched.saturating_add(1);
                if *fetched == CARDS_BEFORE_BLOCK {
                    let block = rank / CARD_BLOCK * CARD_BLOCK..self.place.size;
                    let key = |rank| card_key(self.generation, rank);
                    server.prefetch_bytes(&mut block.take(CARD_BLOCK as usize).map(key))?;
                }
                server.get_bytes(rank, &card_key(self.generation, rank))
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
        // Only the server ends a fence; at other times the helper is likelier to have news.
        let in_fence = self.server.as_ref().is_some_and(|s| s.fence_pending());
        let helper = self.helper.as_ref().filter(|_| !in_fence).map(Server::fd);
        helper.or(self.server.as_ref().map(|server| server.fd()))
    }

    /// Takes in what the launcher has sent, without blocking. Fails when the launcher is gone.
    pub fn poll(&mut self) -> Result<()> {
        self.helper
            .as_mut()
            .map_or(Ok(()), Server::poll)
            .map_err(|_| Error::SpawnedWorldFailed)?;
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
        if !self.tell(&message.with_text("text", text)) {
            print_error(&format!("trunkline: {}", text.trim_end()));
        }
    }

    /// Reports which transports serve which peers: each group is some peers and a description.
    ///
    /// Every rank calls this once, or none does. `mpirun` prints equal descriptions once.
    pub fn explain(&self, groups: &[(Vec<Range<u32>>, String)]) {
        for (peers, text) in groups {
            let peers = ranges::format(peers.iter().cloned());
            let message = Message::new("explain").with("peers", &peers);
            if !self.tell(&message.with_text("text", text)) {
                print_error(&ranges::explanation(&self.rank().to_string(), &peers, text));
            }
        }
        self.tell(&Message::new("explained"));
    }

    /// Ends the whole job with exit status `code`. `message` is the cause, and may be empty.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        // SAFETY: a null stream asks for all of C's streams to be flushed.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let request = Message::new("abort").with("exitcode", code);
        if !self.tell(&request.with_text("text", message)) {
            let report = describe_abort(self.rank(), &host_name(), code, message);
            print_error(&format!("trunkline: {report}"));
            if let Some(server) = &self.server {
                server.abort(code);
            }
        }
        // SAFETY: always safe; exit handlers are skipped because they may call MPI and wait.
        unsafe { libc::_exit(abort_status(code).into()) }
    }

    /// Tells the launcher that this rank may now exit. Remove [`fd`](Self::fd) from any poll set.
    pub fn finalize(&mut self) -> Result<()> {
        self.suspend()?;
        let staying = self.suspended.take_if(|server| !server.takes_back());
        staying.map_or(Ok(()), |mut server| server.finalize())
    }

    /// Like [`finalize`](Self::finalize), but a launcher that would then refuse
    /// [`rejoin`](Self::rejoin) is told nothing yet.
    pub fn suspend(&mut self) -> Result<()> {
        // Leak checkers take a hash table that stays for lost memory.
        self.cards_fetched = HashMap::new();
        self.helper
            .take()
            .map_or(Ok(()), |mut h| h.finalize())
            .map_err(|_| Error::SpawnedWorldFailed)?;
        match self
            .server
            .take()
            .map(|server| self.suspended.insert(server))
        {
            Some(server) if server.takes_back() => server.finalize(),
            _ => Ok(()),
        }
    }

    /// Returns to the job after [`suspend`](Self::suspend). Every rank must publish a new card.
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

    /// Asks our launcher or the helper; `None` if there is neither.
    fn ask(&mut self, request: &Message, reply: &str) -> Option<Result<Message>> {
        match &mut self.helper {
            // A spawned rank that fails at once may end the helper before its answer has left.
            Some(helper) => match helper.ask(request, reply)? {
                Err(Error::LauncherGone) => Some(Err(Error::SpawnedWorldFailed)),
                outcome => Some(outcome),
            },
            None => self.server.as_mut()?.ask(request, reply),
        }
    }

    /// Sends an extension, if the launcher is ours and still there.
    fn tell(&self, message: &Message) -> bool {
        self.server.as_ref().is_some_and(|s| s.tell(message))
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

fn card_key(generation: u32, rank: u32) -> String {
    match generation {
        0 => format!("trunkline-{rank}"),
        _ => format!("trunkline{generation}-{rank}"),
    }
}

/// Prints in one write, so that ranks' messages do not mix, and never panics.
fn print_error(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}
