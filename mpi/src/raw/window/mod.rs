//! One-sided communication.
//!
//! Ranks that can map a window's memory load and store it directly. Otherwise an `origin` copies
//! by RDMA where the transport offers it, or sends orders (`wire`) to the target's `service`.

mod access;
mod create;
mod epochs;
mod locks;
mod memory;
mod origin;
mod service;
mod update;
mod wire;

use std::sync::Arc;

use trunkline_framework::{Exposure, block_on};

pub use access::Target;
pub use epochs::LockKind;
#[cfg(fuzzing)]
pub use service::fuzz_order;

use self::epochs::Epochs;
use self::memory::Memory;
use self::origin::Channel;
use self::service::Service;
use super::error::fail;
use super::{Blocks, Comm, Guarded, Info, Result};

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
pub struct Window {
    comm: Arc<Comm>,
    flavor: Flavor,
    segments: Vec<Segment>,
    reach: Reach,
    epochs: Guarded<Epochs>,
}

/// How ranks reach each other's memory.
enum Reach {
    /// The memory begins with every rank's [`locks::Locks`].
    Mapped(Memory),
    Remote {
        service: Arc<Service>,
        channels: Guarded<Vec<Channel>>,
        _exposure: Option<Exposure>,
        _memory: Option<Memory>,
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
        HINTS.into_iter().collect()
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
        Ok(if self.is_addressable(rank) {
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
        self.dynamic_service()?.attached.with(|attached| {
            if attached
                .iter()
                .any(|other| other.start.max(area.start) < other.end.min(area.end))
            {
                fail!(
                    RmaAttach,
                    "the {len} bytes at {base:p} overlap memory that is attached"
                );
            }
            attached.push(area);
            Ok(())
        })
    }

    /// Undoes the [`attach`](Self::attach) at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.dynamic_service()?.attached.with(|attached| {
            let Some(index) = attached.iter().position(|area| area.start == base as usize) else {
                fail!(Base, "no memory is attached at {base:p}");
            };
            attached.swap_remove(index);
            Ok(())
        })
    }

    /// Closes it on all ranks together. Its memory goes with the last reference.
    pub fn free(&self) -> Result<()> {
        self.require_no_epoch("the window cannot be freed")?;
        self.comm.free()?;
        let quiet = self.settle();
        if let Reach::Remote { service, .. } = &self.reach {
            service.stop();
        }
        quiet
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

    #[inline]
    fn is_addressable(&self, rank: usize) -> bool {
        matches!(self.reach, Reach::Mapped(_)) || rank == self.rank()
    }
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
