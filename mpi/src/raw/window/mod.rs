//! One-sided communication.
//!
//! Ranks that can map a window's memory load and store it directly. Otherwise an `origin` copies
//! by RDMA where the transport offers it, or sends orders (`wire`) to the target's `service`.

mod access;
mod attachments;
mod channel;
mod completion;
mod create;
mod epochs;
mod layout;
mod lock_queue;
mod mapped_locks;
mod memory;
mod origin;
mod service;
mod shared_lock;
mod update;
mod wire;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use trunkline_framework::{block_on, generation};

pub use access::Target;
pub use epochs::LockKind;
#[cfg(fuzzing)]
pub use service::fuzz_order;

use self::epochs::Epochs;
use self::memory::Memory;
use self::origin::Origin;
use self::service::Service;
use super::error::fail;
use super::{Blocks, Class, Comm, Error, Guarded, Info, Result};

/// How a window was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Over the program's memory.
    Create,
    /// Over memory that it allocated.
    Allocate,
    /// Over allocated memory that every rank maps.
    Shared,
    /// Over whatever is attached later.
    Dynamic,
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// Its address: in this process if the window is mapped here, and otherwise in its owner.
    pub base: usize,
    /// Its length in bytes.
    pub len: usize,
    /// The bytes that one step of a displacement stands for.
    pub unit: usize,
}

/// Memory that the ranks of a communicator have opened to each other. Its memory model is unified.
///
/// If it is dropped without being [freed](Self::free), the other ranks can still use its memory.
pub struct Window {
    comm: Arc<Comm>,
    flavor: Flavor,
    segments: Vec<Segment>,
    reach: Reach,
    epochs: Guarded<Epochs>,
    /// Those that shaped its memory.
    hints: Vec<(&'static str, String)>,
    /// Whether its ranks belong to several jobs, so that some may outlive others.
    joins_jobs: bool,
    /// The runtime's, when it was made.
    generation: u32,
    /// It guards no memory, and only turns a later call into an error.
    freed: AtomicBool,
}

/// How ranks reach each other's memory.
enum Reach {
    /// The memory begins with every rank's [`mapped_locks::Locks`].
    Mapped(Memory),
    Remote {
        service: Arc<Service>,
        origin: Arc<Origin>,
    },
}

/// The hints that a window reports. It relies on none of the assertions among them.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("mpi_memory_alloc_kinds", "mpi,system"),
];

impl Window {
    /// The window's own communicator, which holds its group, name, error handler, attributes and
    /// handle. Nothing else may communicate on it.
    pub fn comm(&self) -> &Arc<Comm> {
        &self.comm
    }

    /// How it was made.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This rank's part.
    pub fn local(&self) -> &Segment {
        &self.segments[self.rank()]
    }

    /// The hints in effect.
    pub fn info(&self) -> Info {
        let given = self.hints.iter().map(|(key, value)| (*key, value.as_str()));
        HINTS.into_iter().chain(given).collect()
    }

    /// The part of `rank`, or the first that is not empty. It is empty if it is not mapped here.
    pub fn shared_query(&self, rank: Option<i32>) -> Result<Segment> {
        if self.flavor == Flavor::Dynamic {
            fail!(RmaFlavor, "a dynamic window has no memory to query");
        }
        let rank = match rank {
            Some(rank) => self.member(rank)?,
            None => self
                .segments
                .iter()
                .position(|segment| segment.len > 0)
                .unwrap_or(0),
        };
        let segment = self.segments[rank];
        Ok(if self.origin_to(rank).is_none() {
            segment
        } else {
            Segment {
                base: 0,
                len: 0,
                ..segment
            }
        })
    }

    /// Opens `len` bytes at `base` through a dynamic window.
    ///
    /// # Safety
    /// They must stay writable until they are detached or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        let area = base as usize..(base as usize).saturating_add(len);
        if !self.dynamic_service()?.attached.with(|it| it.insert(area)) {
            fail!(
                RmaAttach,
                "the {len} bytes at {base:p} overlap memory that is attached"
            );
        }
        Ok(())
    }

    /// Undoes the [`attach`](Self::attach) at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        if !(self.dynamic_service()?.attached).with(|it| it.remove(base as usize)) {
            fail!(Base, "no memory is attached at {base:p}");
        }
        Ok(())
    }

    /// Closes it on all ranks together. Its memory goes with the last reference.
    ///
    /// If a rank has failed, that is an error, but the others free it all the same.
    pub fn free(&self) -> Result<()> {
        self.require_no_epoch("the window cannot be freed")?;
        self.comm.free()?;
        let quiet = self.settle_for_good();
        self.freed.store(true, Relaxed);
        if let Reach::Remote { service, .. } = &self.reach {
            service.stop();
        }
        quiet.map_err(|error| error.on(self.comm.id()))
    }

    /// Whether [`free`](Self::free) has closed it, even if that reported an error.
    #[inline]
    pub fn is_freed(&self) -> bool {
        self.freed.load(Relaxed)
    }

    #[inline]
    fn require_open(&self) -> Result<()> {
        match !self.is_freed() && self.generation == generation() {
            true => Ok(()),
            false => Err(self.closed()),
        }
    }

    #[cold]
    fn closed(&self) -> Error {
        let text = match self.is_freed() {
            true => "the window has been freed",
            false => "the window ended with MPI; make this call before MPI_Finalize",
        };
        Error::new(Class::Win, text)
    }

    fn has_failed(&self, rank: usize) -> bool {
        let peer = self.comm.team.peers().get(rank);
        peer.is_some_and(|peer| peer.fault().is_some())
    }

    fn dynamic_service(&self) -> Result<&Service> {
        match &self.reach {
            Reach::Remote { service, .. } if self.flavor == Flavor::Dynamic => Ok(service),
            _ => fail!(
                RmaFlavor,
                "only a window from MPI_Win_create_dynamic takes attachments"
            ),
        }
    }

    #[inline]
    fn rank(&self) -> usize {
        self.comm.rank() as usize
    }

    #[inline]
    fn member(&self, rank: i32) -> Result<usize> {
        match usize::try_from(rank) {
            Ok(member) if member < self.segments.len() => Ok(member),
            _ => fail!(
                Rank,
                "there is no rank {rank} among the window's {}",
                self.segments.len()
            ),
        }
    }

    /// The way to `rank`'s memory, unless that is addressable here.
    #[inline]
    fn origin_to(&self, rank: usize) -> Option<&Arc<Origin>> {
        match &self.reach {
            Reach::Remote { origin, .. } if rank != self.rank() => Some(origin),
            _ => None,
        }
    }
}

#[cold]
fn died_holding(holder: usize, target: usize) -> Error {
    let text = format!(
        "rank {holder} of the window has failed while it held a lock on rank {target}'s memory, \
         which it may have left half changed"
    );
    Error::new(Class::ProcAborted, text)
}

/// Every rank's `words`.
fn gather<const N: usize>(comm: &Comm, words: [u64; N]) -> Result<Vec<[u64; N]>> {
    let mut all = vec![words; comm.size()];
    let blocks = Blocks::bytes(all.as_mut_ptr().cast(), size_of_val(&words));
    // SAFETY: `all` has a block for each rank, and outlives the call.
    block_on(unsafe { comm.coll.call().allgather(None, &blocks) })?;
    Ok(all)
}

/// Whether every rank votes yes.
fn unanimous(comm: &Comm, vote: bool) -> Result<bool> {
    Ok(gather(comm, [vote.into()])?.iter().all(|&[vote]| vote != 0))
}
