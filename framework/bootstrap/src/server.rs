//! [`Server`] is what PMI-1 and PMIx have in common: a key-value store with a fence. Each client
//! implements it, and reports the rank's [`Place`] when it connects.

use std::os::fd::{BorrowedFd, RawFd};

use crate::wire::Message;
use crate::{Error, Identity, ProcessMapping, Result, Verdict};

/// Where a rank stands in its job.
pub struct Place {
    /// Its rank in the world.
    pub rank: u32,
    /// How many ranks the world has.
    pub size: u32,
    /// Which of the job's programs it runs.
    pub appnum: u32,
    /// How many ranks the job's hosts have room for.
    pub universe_size: u32,
    /// How many ranks share its host.
    pub local_size: u32,
    /// Only our launcher provides one.
    pub identity: Option<Identity>,
    /// What the rank that spawned this world passed to it.
    pub parent: Option<String>,
    /// Our launcher is to write a traffic report.
    pub counts_traffic: bool,
}

impl Place {
    /// That of a process without a launcher.
    pub const ALONE: Self = Self {
        rank: 0,
        size: 1,
        appnum: 0,
        universe_size: 1,
        local_size: 1,
        identity: None,
        parent: None,
        counts_traffic: false,
    };
}

/// The key of one of the values that `put_bytes` makes.
pub fn piece_key(key: &str, index: usize) -> String {
    format!("{key}-{index}")
}

/// A launcher, as its ranks see it.
pub trait Server: Send {
    /// The most bytes that fit in one value once written in hexadecimal.
    fn piece_size(&self) -> usize;
    /// Stores a value.
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
    /// Waits for all ranks, after which their values can be read.
    fn exchange(&mut self) -> Result<()>;
    /// Reads a value that `owner` has stored.
    fn get(&mut self, owner: u32, key: &str) -> Result<String>;
    /// Enters a barrier of all ranks without waiting for it.
    fn begin_fence(&mut self) -> Result<()>;
    /// Whether some rank has yet to enter that barrier.
    fn fence_pending(&self) -> bool;
    /// Takes in what has come, without blocking.
    fn poll(&mut self) -> Result<()>;
    /// Readable when `poll` has something to do; -1 if there is no descriptor.
    fn fd(&self) -> RawFd;
    /// Ends the job.
    fn abort(&self, code: i32);
    /// Says that the rank may exit.
    fn finalize(&mut self) -> Result<()>;

    /// Which ranks share a host, if the launcher says. It tells all ranks or none.
    fn process_mapping(&mut self) -> Option<ProcessMapping>;

    /// The ranks on the host of `rank`, in a world of `size`, if the launcher says.
    fn local_ranks(&mut self, rank: u32, size: u32) -> Option<Vec<u32>> {
        Some(self.process_mapping()?.local_ranks(rank, size))
    }

    /// Whether a fence fails if ranks enter it far apart in time.
    fn fence_times_out(&self) -> bool {
        false
    }

    /// Whether `rejoin` may follow `finalize`.
    fn allows_rejoin(&self) -> bool;

    /// Undoes `finalize`, if the server takes ranks back.
    fn rejoin(&mut self) -> Result<()>;

    /// Whether this is Trunkline's launcher.
    fn is_ours(&self) -> bool {
        false
    }

    /// Sends one of Trunkline's extensions; false if the launcher would not understand it.
    fn send_extension(&self, _message: &Message) -> bool {
        false
    }

    /// Like [`send_extension`](Self::send_extension), with a descriptor.
    fn send_descriptor(&self, _message: &Message, _fd: BorrowedFd<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether something has been received but not yet acted on.
    fn has_buffered_input(&self) -> bool {
        false
    }

    /// Whether the launcher has asked for a snapshot since the last call.
    fn take_snapshot_request(&mut self) -> bool {
        false
    }

    /// Whether the job goes on when a rank dies, of which the launcher then tells the others.
    fn survives_deaths(&self) -> bool {
        false
    }

    /// What the launcher has said of other processes since the last call.
    fn take_verdicts(&mut self) -> Vec<Verdict> {
        Vec::new()
    }

    /// Makes a request that only our launcher serves; `None` under any other.
    fn call_extension(&mut self, _request: &Message, _reply: &str) -> Option<Result<Message>> {
        None
    }

    /// A hint that `get_bytes` may soon be called with these keys.
    fn prefetch_bytes(&mut self, _keys: &mut dyn Iterator<Item = String>) -> Result<()> {
        Ok(())
    }

    /// Stores bytes in as many values as they need. The last one ends with a full stop.
    fn put_bytes(&mut self, key: &str, bytes: &[u8]) -> Result<()> {
        let mut rest = bytes;
        for index in 0.. {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(self.piece_size()));
            let end = if rest.is_empty() { "." } else { "" };
            self.put(&piece_key(key, index), &(hex::encode(piece) + end))?;
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Reads what `put_bytes` stored.
    fn get_bytes(&mut self, owner: u32, key: &str) -> Result<Vec<u8>> {
        let mut text = String::new();
        for index in 0..=crate::MAX_MODEX_ENTRY / self.piece_size() {
            text += &self.get(owner, &piece_key(key, index))?;
            if let Some(Ok(bytes)) = text.strip_suffix('.').map(hex::decode) {
                return Ok(bytes);
            }
        }
        Err(Error::Protocol(format!("the value of {key} is damaged")))
    }
}
