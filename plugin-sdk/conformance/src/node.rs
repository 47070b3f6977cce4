//! One process of a check: a minimal host with one peer.

use crate::frames::{self, Ledger};
use crate::host;
use crate::module::{Link, Module};
use crate::plugin::Plugin;
use crate::stage::Role;
use anyhow::{Context, Result, anyhow, bail, ensure};
use mca_params::Registry;
use nix::poll::{PollFd, PollFlags, poll};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{ptr, thread};
use trunkline_plugin_sdk::abi::{self, Bytes, Filler, PackingTable, Status};
use trunkline_plugin_sdk::{Process, Token};

/// How long a check waits for any one thing.
const PATIENCE: Duration = Duration::from_secs(15);
/// A sleep this long means that a wake-up was lost.
const OVERSLEPT_MS: u16 = 5000;
const THOROUGH_EVERY: u32 = 8;

/// Which entry sends a frame.
#[derive(Clone, Copy)]
pub(crate) enum Way {
    /// `send_inline` with these flags.
    Inline(u32),
    Lent,
    Packed(PackingTable),
}

pub(crate) struct Node {
    pub role: Role,
    pub modules: Vec<Module>,
    pub link: Link,
    pub ledger: Ledger,
    pub sent: u64,
    /// Whether waits sleep on the modules rather than poll them.
    pub sleepy: bool,
    plugin: Plugin,
    peer_addresses: Vec<Vec<u8>>,
    polls: u32,
    last_token: Token,
}

fn process(seed: u64, rank: usize) -> Process {
    let mut random = fastrand::Rng::with_seed(seed);
    Process {
        id: random.u64(..) ^ rank as u64,
        host: random.u64(..),
        secret: std::array::from_fn(|_| random.u8(..)),
        flags: 0,
        local_size: 0,
    }
}

impl Node {
    /// Opens the plugin and swaps addresses with the peer, but does not add it.
    pub fn start(file: &Path, parameters: &Registry, role: Role) -> Result<Self> {
        let plugin = Plugin::open(file, parameters)?;
        let modules = plugin.query(&Process {
            flags: abi::PROCESS_SINGLE_HOST,
            local_size: 1 + u32::from(role.partner.is_some()),
            ..process(role.seed, role.rank)
        })?;
        let mut node = Self {
            role,
            modules,
            link: Link::default(),
            ledger: Ledger::default(),
            sent: 0,
            sleepy: false,
            plugin,
            peer_addresses: Vec::new(),
            polls: 0,
            last_token: 0,
        };
        node.ledger.peer = node.peer().id;
        for index in 0..node.modules.len() {
            let address = node.swap(&node.modules[index].address())?;
            node.peer_addresses.push(address);
        }
        Ok(node)
    }

    pub fn is_alone(&self) -> bool {
        self.role.partner.is_none()
    }

    /// In a check with two parts, whether this process has the first.
    pub fn leads(&self) -> bool {
        self.role.rank == 0
    }

    pub fn module(&self) -> &Module {
        &self.modules[self.role.module]
    }

    fn peer(&self) -> Process {
        let rank = usize::from(self.leads() && !self.is_alone());
        process(self.role.seed, rank)
    }

    /// Adds the peer to every module, as a host does, and returns their answers.
    pub fn offer_peer(&self) -> Result<Vec<Result<Link, String>>> {
        let add = |module: &Module| module.add_peer(self.peer(), &self.peer_addresses);
        self.modules.iter().map(add).collect()
    }

    pub fn add_peer(&mut self) -> Result<()> {
        let answer = self.offer_peer()?.swap_remove(self.role.module);
        self.link = answer.map_err(|reason| anyhow!("add_peer declined: {reason}"))?;
        Ok(())
    }

    /// Gives the peer `bytes` and returns the peer's, without touching the plugin.
    pub fn swap(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.tell_partner(bytes)?;
        self.hear_partner(bytes)
    }

    fn tell_partner(&self, bytes: &[u8]) -> Result<()> {
        if let Some(mut partner) = self.role.partner.as_ref() {
            partner.write_all(&[&bytes.len().to_le_bytes(), bytes].concat())?;
        }
        Ok(())
    }

    fn hear_partner(&self, own: &[u8]) -> Result<Vec<u8>> {
        let Some(mut partner) = self.role.partner.as_ref() else {
            return Ok(own.to_vec());
        };
        let mut len = [0; size_of::<usize>()];
        let heard = partner.read_exact(&mut len).and_then(|()| {
            let mut bytes = vec![0; usize::from_le_bytes(len)];
            partner.read_exact(&mut bytes).map(|()| bytes)
        });
        // The peer's own report tells why it left.
        Ok(heard.unwrap_or_else(|_| {
            loop {
                thread::park()
            }
        }))
    }

    pub fn partner_has_spoken(&self) -> Result<bool> {
        let Some(partner) = &self.role.partner else {
            return Ok(true);
        };
        Ok(poll(&mut [PollFd::new(partner.as_fd(), PollFlags::POLLIN)], 0_u8)? != 0)
    }

    /// Like [`swap`](Self::swap) for one number, but makes progress until the peer gets here.
    pub fn meet(&mut self, value: u64) -> Result<u64> {
        let bytes = value.to_le_bytes();
        self.tell_partner(&bytes)?;
        let sleepy = std::mem::take(&mut self.sleepy);
        // The peer's waits have their own limits, and say more when they run out.
        while !self.partner_has_spoken()? {
            self.step()?;
        }
        self.sleepy = sleepy;
        let heard = self.hear_partner(&bytes)?;
        Ok(u64::from_le_bytes(heard[..].try_into()?))
    }

    /// Lets every module make progress, and returns how many things happened.
    pub fn progress(&mut self) -> Result<u32> {
        self.polls += 1;
        let thorough = self.sleepy || self.polls.is_multiple_of(THOROUGH_EVERY);
        let flags = if thorough { abi::PROGRESS_THOROUGH } else { 0 };
        let mut events = 0;
        for module in &self.modules {
            // SAFETY: the ledger is left alone during the call.
            events += unsafe { module.progress(&self.ledger.sink(), flags) }?;
            self.ledger.verdict()?;
        }
        Ok(events)
    }

    pub fn flush(&self) {
        self.module().tell(self.module().table.flush);
    }

    fn step(&mut self) -> Result<()> {
        self.flush();
        if self.progress()? == 0 && self.polls.is_multiple_of(THOROUGH_EVERY) {
            thread::sleep(Duration::from_micros(20));
        }
        Ok(())
    }

    /// Sleeps as the modules direct for at most `limit_ms`, and returns whether it lasted so long.
    pub fn sleep(&self, limit_ms: u16) -> Result<bool> {
        let mut waits = Vec::new();
        for module in &self.modules {
            let Some(wait) = module.arm()? else { break };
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
            module.tell(module.table.arm.and(module.table.disarm));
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
                start.elapsed() < PATIENCE,
                "waited {PATIENCE:?} in vain for {what}"
            );
            if !self.sleepy {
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
    pub fn linger(&mut self, time: Duration) -> Result<()> {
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
    pub fn try_send(&mut self, way: Way, len: usize) -> Result<bool> {
        let header = frames::header(self.sent, len);
        let mut payload = frames::payload(self.sent, len).to_vec();
        let (table, endpoint, token) = (self.module().table, self.link.endpoint, self.new_token());
        let (state, bytes) = (table.state, Bytes::new(&payload));
        // SAFETY: the module gets its own state and endpoint. The payload outlives the call, and
        // stays in the ledger while it is lent.
        let (call, status): (_, Status) = unsafe {
            match way {
                Way::Inline(flags) => {
                    let send = table.send_inline.context("no send_inline")?;
                    ("send_inline", send(state, endpoint, header, bytes, flags))
                }
                Way::Lent => {
                    let send = table.send.context("no send")?;
                    ("send", send(state, endpoint, header, bytes, token))
                }
                Way::Packed(packing) => {
                    let context = ptr::from_mut(&mut payload).cast();
                    let filler = Filler { len, context, fill };
                    let status = (packing.send_packed)(state, endpoint, header, &filler, 0);
                    ("send_packed", status)
                }
            }
        };
        match (status, way) {
            (abi::AGAIN, _) if payload.len() < len => bail!("{call} filled a frame and refused it"),
            (abi::AGAIN, _) => return Ok(false),
            // A module that has not copied the payload will now send wrong bytes.
            (abi::OK, _) => std::hint::black_box(&mut payload).fill(0),
            (abi::PENDING, Way::Lent) => drop(self.ledger.pending.insert(token, payload)),
            _ => return Err(host::unexpected(call, status).context(format!("at {len} bytes"))),
        }
        self.sent += 1;
        Ok(true)
    }

    pub fn send(&mut self, way: Way, len: usize) -> Result<()> {
        self.wait("room to send", |node| node.try_send(way, len))
    }

    /// Waits until `total` frames have arrived.
    pub fn receive(&mut self, total: u64) -> Result<()> {
        while self.ledger.received < total {
            let due = self.ledger.received;
            self.wait(&format!("frame {due}"), |node| {
                Ok(node.ledger.received > due)
            })?;
        }
        Ok(())
    }

    /// Waits until everything that either process sent has arrived and completed.
    pub fn settle(&mut self) -> Result<()> {
        self.flush();
        let total = self.meet(self.sent)?;
        self.receive(total)?;
        self.wait("a completion", |node| Ok(node.ledger.pending.is_empty()))?;
        self.meet(0).map(drop)
    }

    /// Closes the plugin, once the peer has stopped making progress too.
    pub fn finish(mut self) -> Result<()> {
        self.meet(0)?;
        self.swap(&[])?;
        for module in &self.modules {
            module.tell(module.table.close);
        }
        self.plugin.close();
        Ok(())
    }
}

/// Moves the payload at `context` to `buffer`, so that a second call would write nothing.
unsafe extern "C" fn fill(context: *mut (), buffer: *mut u8) {
    // SAFETY: the module passes the filler's context, and a buffer of the filler's length.
    unsafe {
        let payload = std::mem::take(&mut *context.cast::<Vec<u8>>());
        std::ptr::copy_nonoverlapping(payload.as_ptr(), buffer, payload.len());
    }
}
