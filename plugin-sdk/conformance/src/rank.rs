//! One process of a check: a minimal host with one peer.
//!
//! The runner calls [`Rank::start`], passes the rank to a check, and calls [`Rank::finish`]. The
//! two ranks of a check keep in step over out-of-band pipes, which the plugin never sees.

use crate::frames::{self, Upcalls};
use anyhow::{Context, Result, anyhow, bail, ensure};
use mca_params::Registry;
use nix::poll::{PollFd, PollFlags, poll};
use std::cell::Cell;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};
use trunkline_plugin_host::{
    AddedPeer, Component, Module, NO_REASON, Origin, Outcome, Pack, Services, parse_file_name,
};
use trunkline_plugin_sdk::abi::{self, Bytes, TaggedLimits};
use trunkline_plugin_sdk::{Process, Token};

/// How long a check waits for any one thing.
const WAIT_LIMIT: Duration = Duration::from_secs(15);
/// A sleep this long means that a wake-up was lost.
const OVERSLEPT_MS: u16 = 5000;
const THOROUGH_EVERY: u32 = 8;
/// The low bits of an id, which hold the rank.
const RANK_BITS: u32 = 24;
/// Shows the plugin's errors and warnings.
const VERBOSITY: u64 = 1;

/// Which entry sends a frame.
#[derive(Clone, Copy)]
pub(crate) enum SendCall {
    /// `send_inline` with these flags.
    Inline(u32),
    Lent,
    Packed,
}

/// A process's place in one run of a check.
pub(crate) struct Setup {
    pub number: usize,
    /// Fresh for each run; the names and the secret derive from it.
    pub seed: u64,
    /// The index of the module under test.
    pub module: usize,
    /// The pipe to each rank. Every rank holds all ends, so one whose peer has left just waits,
    /// while the peer's own report tells why.
    pub pipes: Rc<[(PipeReader, PipeWriter)]>,
}

struct CheckServices(Mutex<Registry>);

impl Services for CheckServices {
    fn log(&self, line: &str) {
        eprintln!("the plugin says: {line}");
    }

    fn notice(&self, _key: &str, text: &str) {
        self.log(text);
    }

    fn parameters(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A payload that can be packed only once: a second time writes nothing.
struct PackOnce<'a> {
    bytes: &'a [u8],
    packed: &'a Cell<bool>,
}

impl Pack for PackOnce<'_> {
    fn as_contiguous(&self) -> Option<&[u8]> {
        None
    }

    fn packed_len(&self) -> usize {
        self.bytes.len()
    }

    fn pack(&self, out: &mut [u8]) {
        if !self.packed.replace(true) {
            out.copy_from_slice(self.bytes);
        }
    }
}

pub(crate) struct Rank {
    pub setup: Setup,
    pub modules: &'static [Module],
    pub added: AddedPeer,
    pub upcalls: Upcalls,
    pub sent: u64,
    /// Those of an MTL.
    pub limits: TaggedLimits,
    /// Whether waits sleep on the modules rather than poll them.
    pub sleeps: bool,
    component: Component,
    peer_addresses: Vec<Vec<u8>>,
    polls: u32,
    last_token: Token,
}

pub(crate) fn is_mtl(file: &Path) -> bool {
    parse_file_name(file).is_some_and(|(framework, _)| framework == "mtl")
}

fn process(seed: u64, number: usize) -> Process {
    let mut random = fastrand::Rng::with_seed(seed);
    Process {
        id: random.u64(..) << RANK_BITS | number as u64,
        host: random.u64(..),
        secret: std::array::from_fn(|_| random.u8(..)),
        flags: 0,
        local_size: 0,
    }
}

impl Rank {
    /// Opens the plugin and exchanges addresses with the peer, but does not add it.
    pub fn start(file: &Path, parameters: &Registry, setup: Setup) -> Result<Self> {
        let framework = parse_file_name(file).map_or("btl", |(framework, _)| framework);
        let services = Arc::new(CheckServices(Mutex::new(parameters.clone())));
        let origin = Origin::File(file.to_owned());
        let component = Component::open(framework, &origin, services, VERBOSITY)?;
        let own = Process {
            flags: abi::PROCESS_SINGLE_HOST | (u32::from(is_mtl(file)) * abi::PROCESS_WANTS_TAGGED),
            local_size: setup.pipes.len() as u32,
            ..process(setup.seed, setup.number)
        };
        // SAFETY: a rank has one thread, lends only its own buffers, and closes its module once.
        let modules = unsafe { component.query(&own, 0) }?.map_err(|reason| {
            anyhow!("it offers no module here, so nothing can be checked: {reason}")
        })?;
        let mut rank = Self {
            setup,
            modules: modules.leak(),
            added: AddedPeer::default(),
            upcalls: Upcalls::default(),
            sent: 0,
            limits: TaggedLimits::default(),
            sleeps: false,
            component,
            peer_addresses: Vec::new(),
            polls: 0,
            last_token: 0,
        };
        rank.upcalls.peer = rank.peer().id;
        if is_mtl(file) {
            // A job uses only the first module.
            rank.modules[1..].iter().for_each(Module::close);
            rank.modules = &rank.modules[..1];
            ensure!(
                rank.module().has_tagged(),
                "its first module lacks the tagged extension"
            );
            rank.limits = (rank.module().fit_tagged(rank.setup.pipes.len() as u32))?;
        }
        for index in 0..rank.modules.len() {
            let address = rank.exchange(&rank.modules[index].address())?;
            rank.peer_addresses.push(address);
        }
        Ok(rank)
    }

    pub fn is_alone(&self) -> bool {
        self.setup.pipes.len() == 1
    }

    /// In a check with two parts, whether this process has the first.
    pub fn is_first(&self) -> bool {
        self.setup.number == 0
    }

    pub fn module(&self) -> &'static Module {
        &self.modules[self.setup.module]
    }

    pub fn peer_number(&self) -> usize {
        (self.setup.number + 1) % self.setup.pipes.len()
    }

    fn peer(&self) -> Process {
        process(self.setup.seed, self.peer_number())
    }

    /// Adds the peer to every module, as a host does, and returns their answers.
    pub fn offer_peer(&self) -> Result<Vec<Result<AddedPeer, String>>> {
        let addresses = self.peer_addresses.iter();
        let addresses: Vec<_> = addresses.map(|bytes| Bytes::new(bytes)).collect();
        let add = |module: &Module| match module.add_peer(&self.peer(), &addresses) {
            Ok(added) if added.remote < addresses.len() => Ok(Ok(added)),
            Ok(_) => bail!("add_peer named an address that does not exist"),
            Err(reason) if reason.to_string() == NO_REASON => {
                bail!("add_peer declined without a reason")
            }
            Err(reason) => Ok(Err(reason.to_string())),
        };
        self.modules.iter().map(add).collect()
    }

    pub fn add_peer(&mut self) -> Result<()> {
        let answer = self.offer_peer()?.swap_remove(self.setup.module);
        self.added = answer.map_err(|reason| anyhow!("add_peer declined: {reason}"))?;
        Ok(())
    }

    /// Adds this process as a peer of its own, as the host of an MTL does.
    pub fn add_self(&self) -> Result<AddedPeer> {
        let (own, address) = (
            process(self.setup.seed, self.setup.number),
            self.module().address(),
        );
        let added = self.module().add_peer(&own, &[Bytes::new(&address)]);
        added.context("add_peer declined this process itself")
    }

    /// Gives the peer `bytes` and returns the peer's, without touching the plugin.
    pub fn exchange(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.write_to_peer(bytes)?;
        self.read_from_peer()
    }

    fn write_to_peer(&self, bytes: &[u8]) -> Result<()> {
        let mut pipe = &self.setup.pipes[self.peer_number()].1;
        Ok(pipe.write_all(&[&bytes.len().to_le_bytes(), bytes].concat())?)
    }

    fn read_from_peer(&self) -> Result<Vec<u8>> {
        let mut pipe = &self.setup.pipes[self.setup.number].0;
        let mut len = [0; size_of::<usize>()];
        pipe.read_exact(&mut len)?;
        let mut bytes = vec![0; usize::from_le_bytes(len)];
        pipe.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn peer_has_written(&self) -> Result<bool> {
        let pipe = self.setup.pipes[self.setup.number].0.as_fd();
        Ok(poll(&mut [PollFd::new(pipe, PollFlags::POLLIN)], 0_u8)? != 0)
    }

    /// Like [`exchange`](Self::exchange) for one number, but makes progress until the peer gets here.
    pub fn exchange_polling(&mut self, value: u64) -> Result<u64> {
        self.write_to_peer(&value.to_le_bytes())?;
        let sleeps = std::mem::take(&mut self.sleeps);
        // The peer's waits have their own limits, and say more when they run out.
        while !self.peer_has_written()? {
            self.step()?;
        }
        self.sleeps = sleeps;
        Ok(u64::from_le_bytes(self.read_from_peer()?[..].try_into()?))
    }

    /// Makes progress until the peer gets here too.
    pub fn barrier(&mut self) -> Result<()> {
        self.exchange_polling(0).map(drop)
    }

    /// Lets every module make progress, and returns how many things happened.
    pub fn progress(&mut self) -> Result<u32> {
        self.polls += 1;
        let thorough = self.sleeps || self.polls.is_multiple_of(THOROUGH_EVERY);
        let flags = if thorough { abi::PROGRESS_THOROUGH } else { 0 };
        let mut events = 0;
        for module in self.modules {
            // SAFETY: the upcalls' state is left alone during the call.
            let count = unsafe { module.progress(&self.upcalls.sink(), flags) };
            ensure!(count >= 0, "progress failed: {}", module.take_error());
            events += count as u32;
            self.upcalls.verdict()?;
        }
        Ok(events)
    }

    fn step(&mut self) -> Result<()> {
        self.module().flush();
        if self.progress()? == 0 && self.polls.is_multiple_of(THOROUGH_EVERY) {
            thread::sleep(Duration::from_micros(20));
        }
        Ok(())
    }

    /// Sleeps as the modules direct for at most `limit_ms`, and returns whether it lasted so long.
    pub fn sleep(&self, limit_ms: u16) -> Result<bool> {
        let mut waits = Vec::new();
        for module in self.modules {
            let Some(wait) = module.arm().context("arm failed")? else {
                break;
            };
            waits.push(wait);
        }
        let mut undisturbed = false;
        if waits.len() == self.modules.len() {
            let timeouts = waits
                .iter()
                .filter_map(|wait| wait.timeout_ms.try_into().ok());
            let timeout = timeouts.fold(limit_ms, u16::min);
            // SAFETY: a module keeps its descriptor open while it is armed.
            let watch = |fd| PollFd::new(unsafe { BorrowedFd::borrow_raw(fd) }, PollFlags::POLLIN);
            let fds = waits.iter().map(|wait| wait.fd).filter(|&fd| fd >= 0);
            let mut fds: Vec<_> = fds.map(watch).collect();
            undisturbed = poll(&mut fds, timeout)? == 0 && timeout == limit_ms;
        }
        for module in &self.modules[..waits.len()] {
            module.disarm();
        }
        Ok(undisturbed)
    }

    /// Makes progress until `done`.
    pub fn wait(
        &mut self,
        what: &str,
        mut done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();
        while !done(self)? {
            ensure!(
                start.elapsed() < WAIT_LIMIT,
                "waited {WAIT_LIMIT:?} in vain for {what}"
            );
            if !self.sleeps {
                self.step()?;
            } else if self.progress()? == 0 {
                if done(self)? {
                    break;
                }
                ensure!(
                    !self.sleep(OVERSLEPT_MS)?,
                    "nothing ended the sleep while waiting for {what}"
                );
            }
        }
        Ok(())
    }

    /// Makes progress for `time`.
    pub fn progress_for(&mut self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < time {
            self.step()?;
        }
        Ok(())
    }

    pub fn new_token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    /// Offers the next frame once, and returns whether it was taken.
    pub fn try_send(&mut self, entry: SendCall, len: usize) -> Result<bool> {
        let header = frames::header(self.sent, len);
        let mut payload = frames::payload(self.sent, len).to_vec();
        let (endpoint, token) = (self.added.endpoint, self.new_token());
        let (module, packed) = (self.module(), Cell::new(false));
        let (call, outcome) = match entry {
            SendCall::Inline(flags) => {
                let status = module.send_inline(endpoint, header, Bytes::new(&payload), flags);
                ("send_inline", module.outcome(status))
            }
            // SAFETY: the payload stays among the pending operations while it is lent.
            SendCall::Lent => ("send", unsafe {
                module.lend(endpoint, header, &payload, token)
            }),
            SendCall::Packed => {
                let once = PackOnce {
                    bytes: &payload,
                    packed: &packed,
                };
                let outcome = module.send_copy(endpoint, header, once, 0, &mut Vec::new());
                ("send_packed", outcome)
            }
        };
        match (outcome, entry) {
            (Outcome::Again, _) if packed.get() && len != 0 => {
                bail!("{call} filled a frame and refused it")
            }
            (Outcome::Again, _) => return Ok(false),
            // A module that has not copied the payload will now send wrong bytes.
            (Outcome::Done, _) => std::hint::black_box(&mut payload).fill(0),
            (Outcome::Pending, SendCall::Lent) => drop(self.upcalls.pending.insert(token, payload)),
            (Outcome::Pending, _) => bail!("{call} returned PENDING, which it may not"),
            (Outcome::Failed(cause), _) => bail!("{call} failed at {len} bytes: {cause}"),
        }
        self.sent += 1;
        Ok(true)
    }

    pub fn send(&mut self, entry: SendCall, len: usize) -> Result<()> {
        self.wait("room to send", |rank| rank.try_send(entry, len))
    }

    /// Waits until `total` frames have arrived.
    pub fn receive(&mut self, total: u64) -> Result<()> {
        while self.upcalls.received < total {
            let due = self.upcalls.received;
            self.wait(&format!("frame {due}"), |rank| {
                Ok(rank.upcalls.received > due)
            })?;
        }
        Ok(())
    }

    /// Waits until everything that either process sent has arrived and completed.
    pub fn drain(&mut self) -> Result<()> {
        self.module().flush();
        let total = self.exchange_polling(self.sent)?;
        self.receive(total)?;
        self.wait("a completion", |rank| Ok(rank.upcalls.pending.is_empty()))?;
        self.barrier()
    }

    /// Closes the plugin, once the peer has stopped making progress too.
    pub fn finish(mut self) -> Result<()> {
        self.barrier()?;
        self.exchange(&[])?;
        self.modules.iter().for_each(Module::close);
        self.component.close();
        Ok(())
    }
}
