//! Offers this process's shared memory to its peers, and maps theirs.
//!
//! A peer's memory is opened through `/proc` where that is allowed. Otherwise the peer is asked for
//! its descriptor, and [`Exchange::attach`] is repeated until [`Exchange::serve`] has the answer.

use crate::doorbell::{Datagram, Doorbell};
use crate::memory::{self, Key, Mapping};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::{Error, PeerId, Result, Scope};

/// How long an answer may take before the request is repeated.
pub const ASK_AGAIN: Duration = Duration::from_millis(50);
/// How many datagrams one call reads, so that a stranger's flood cannot hold it.
const DATAGRAMS_AT_ONCE: usize = 64;

enum Request {
    Asked(Instant),
    Answered(Option<File>),
}

pub struct Exchange {
    pub doorbell: Doorbell,
    use_proc: bool,
    serial: u32,
    offered: FxHashMap<Key, File>,
    requests: FxHashMap<(PeerId, Key), Request>,
    /// Set when a peer has announced a recall.
    pub has_recall: bool,
}

impl Exchange {
    pub fn new(id: PeerId, use_proc: bool) -> Result<Self> {
        Ok(Self {
            doorbell: Doorbell::new(id)?,
            use_proc,
            serial: 0,
            offered: FxHashMap::default(),
            requests: FxHashMap::default(),
            has_recall: false,
        })
    }

    /// Makes memory that peers can attach until it is withdrawn.
    pub fn offer(&mut self, len: usize) -> Result<(Key, Mapping)> {
        self.serial += 1;
        let (key, file, mapping) = memory::create(self.doorbell.id, self.serial, len)?;
        self.offered.insert(key, file);
        Ok((key, mapping))
    }

    pub fn withdraw(&mut self, key: Key) {
        self.offered.remove(&key);
    }

    /// Maps a peer's memory. `None` means that the peer has been asked for it.
    pub fn attach(
        &mut self,
        owner: PeerId,
        pid: i32,
        key: Key,
        len: usize,
    ) -> Result<Option<Mapping>> {
        let file = match self.requests.remove(&(owner, key)) {
            Some(Request::Answered(None)) => {
                let text =
                    "the peer did not hand over its shared memory; is a descriptor limit too low?";
                return Err(Error::new(Scope::Rail, text));
            }
            Some(Request::Answered(file)) => file,
            Some(Request::Asked(at)) if at.elapsed() < ASK_AGAIN => {
                self.requests.insert((owner, key), Request::Asked(at));
                return Ok(None);
            }
            None if self.use_proc => memory::open_through_proc(owner, pid, key),
            Some(Request::Asked(_)) | None => None,
        };
        if let Some(file) = file {
            return memory::map(&file, len).map(Some);
        }
        // Without a free descriptor the answer would be lost each time.
        (self.doorbell.check_room()).map_err(|cause| {
            memory::shortage("cannot open the peer's shared memory", len, cause)
        })?;
        log::debug!("asking process {pid} for its shared memory");
        self.doorbell.ask(owner, key)?;
        self.requests
            .insert((owner, key), Request::Asked(Instant::now()));
        Ok(None)
    }

    pub fn forget(&mut self, owner: PeerId) {
        self.requests.retain(|&(asked, _), _| asked != owner);
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Reads the doorbell and answers it. Returns how many datagrams may have ended a wait.
    pub fn serve(&mut self) -> u32 {
        let mut count = 0;
        for datagram in std::iter::from_fn(|| self.doorbell.receive()).take(DATAGRAMS_AT_ONCE) {
            count += u32::from(!matches!(datagram, Datagram::Recall));
            match datagram {
                Datagram::Wake => {}
                Datagram::Recall => self.has_recall = true,
                Datagram::Ask(peer, key) => self.doorbell.answer(peer, key, self.offered.get(&key)),
                Datagram::Answer(peer, key, file) => {
                    self.requests
                        .entry((peer, key))
                        .and_modify(|request| *request = Request::Answered(file));
                }
            }
        }
        count
    }
}
