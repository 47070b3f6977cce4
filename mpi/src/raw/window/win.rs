//! The [`Window`] type: its state, the queries on it, and the checks and empty messages that the
//! calls in `access` and `epochs` share.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use trunkline_framework::{
    Fault, Mode, Request, Subcontext::User, generation, may_have_faults, survives_deaths,
};

use super::LockKind;
use super::mapped::Mapped;
use super::origin::Origin;
use super::segment::Segment;
use super::target::TargetSide;
use crate::raw::error::fail;
use crate::raw::{Buffer, Class, Comm, Error, Guarded, Info, Result};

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

/// Memory that the ranks of a communicator have opened to each other. Its memory model is unified.
///
/// If it is dropped without being [freed](Self::free), the other ranks can still use its memory.
pub struct Window {
    pub(super) comm: Arc<Comm>,
    pub(super) flavor: Flavor,
    /// How many ranks it has.
    pub(super) size: usize,
    pub(super) own: Segment,
    /// Whether an empty segment shows the null address.
    hides_empty: bool,
    pub(super) backend: Backend,
    pub(super) epochs: Guarded<Epochs>,
    /// Those that shaped its memory.
    pub(super) hints: Vec<(&'static str, String)>,
    /// Whether some of its ranks may outlive others.
    pub(super) may_lose_ranks: bool,
    /// The runtime's when it was made, or [`FREED`]. It guards no memory, and only turns a later call
    /// into an error.
    generation: AtomicU32,
}

const FREED: u32 = u32::MAX;

/// The lock that an epoch took; `None` if the program vouched that it needs none.
pub(super) type Held = Option<LockKind>;

/// The epochs that are open on this rank. Only `epochs.rs` reads and changes them.
#[derive(Default)]
pub(super) struct Epochs {
    /// A lock ends it, since a fence that no access follows opens no epoch.
    pub fenced: bool,
    /// The targets of `start`, ascending.
    pub started: Option<Vec<usize>>,
    /// The notices due from the origins of `post`.
    pub posted: Option<Vec<Notice>>,
    pub locked: FxHashMap<usize, Held>,
    pub all_locked: Option<Held>,
    /// The death of a rank whose mapped memory has been accessed since the last flush of all ranks.
    pub missed: Option<Fault>,
}

/// The end of an origin's epoch of `start`.
pub(super) enum Notice {
    /// A message, which the origin sends after a flush.
    Message(Request),
    /// An operation of this origin's, which follows its accesses.
    Operation(usize),
}

/// How ranks reach each other's memory.
pub(super) enum Backend {
    /// All share it, and each one's slot is its rank.
    Mapped(Mapped),
    /// Some do not, though those of this host may share theirs.
    Remote {
        target_side: Arc<TargetSide>,
        origin: Arc<Origin>,
    },
}

/// How this rank reaches one target.
#[derive(Clone, Copy)]
pub(super) enum Route<'a> {
    /// In this slot of memory that it shares.
    Mapped(&'a Mapped, usize),
    /// The target is this rank, whose memory is private.
    Own,
    Remote(&'a Arc<Origin>),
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
    pub(super) fn new(comm: Arc<Comm>, flavor: Flavor, own: Segment, backend: Backend) -> Self {
        Self {
            may_lose_ranks: comm.may_lose_ranks(),
            size: comm.size(),
            comm,
            flavor,
            own,
            hides_empty: false,
            backend,
            epochs: Guarded::default(),
            hints: Vec::new(),
            generation: generation().into(),
        }
    }

    /// Programs written for MPICH expect that of segments that lie apart.
    pub(super) fn hide_empty_segments(&mut self) {
        self.hides_empty = true;
        self.own = self.shown(self.own);
    }

    fn shown(&self, mut segment: Segment) -> Segment {
        if self.hides_empty && segment.len == 0 {
            segment.base = 0;
        }
        segment
    }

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
        &self.own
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
            None => self.first_not_empty().unwrap_or(0),
        };
        Ok(match self.route(rank) {
            Route::Mapped(mapped, slot) => self.shown(mapped.segment(slot)),
            Route::Own => self.own,
            Route::Remote(origin) => Segment {
                unit: origin.directory.estimate(rank).unit,
                ..Segment::default()
            },
        })
    }

    fn first_not_empty(&self) -> Option<usize> {
        match &self.backend {
            Backend::Mapped(mapped) => (0..self.size).find(|&it| mapped.segment(it).len > 0),
            Backend::Remote { origin, .. } => origin.directory.first_not_empty(),
        }
    }

    /// Opens `len` bytes at `base` through a dynamic window.
    ///
    /// # Safety
    /// They must stay writable until they are detached or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        let area = base as usize..(base as usize).saturating_add(len);
        if !self.dynamic_target()?.attached.with(|it| it.insert(area)) {
            fail!(
                RmaAttach,
                "the {len} bytes at {base:p} overlap memory that is attached"
            );
        }
        Ok(())
    }

    /// Undoes the [`attach`](Self::attach) at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        if !(self.dynamic_target()?.attached).with(|it| it.remove(base as usize)) {
            fail!(Base, "no memory is attached at {base:p}");
        }
        Ok(())
    }

    /// Refuses all later calls. No rank may access the window any more.
    pub(super) fn close(&self) {
        self.generation.store(FREED, Relaxed);
        if let Backend::Remote { target_side, .. } = &self.backend {
            target_side.stop();
        }
    }

    /// Whether [`free`](Self::free) has closed it, even if that reported an error.
    #[inline]
    pub fn is_freed(&self) -> bool {
        self.generation.load(Relaxed) == FREED
    }

    #[inline]
    pub(super) fn require_open(&self) -> Result<()> {
        match self.generation.load(Relaxed) == generation() {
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

    pub(super) fn has_failed(&self, rank: usize) -> bool {
        self.comm.pml.peer(rank as u32).fault().is_some()
    }

    /// In a job that survives deaths, fails if `rank` has died, or any rank if none is given.
    #[inline(always)]
    pub(super) fn require_alive(&self, rank: Option<usize>) -> Result<()> {
        self.fault(rank).map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// What [`require_alive`](Self::require_alive) would report.
    #[inline(always)]
    pub(super) fn fault(&self, rank: Option<usize>) -> Option<Fault> {
        may_have_faults().then(|| self.look_for_death(rank))?
    }

    #[cold]
    #[inline(never)]
    fn look_for_death(&self, rank: Option<usize>) -> Option<Fault> {
        let pml = &self.comm.pml;
        match rank {
            _ if pml.is_revoked() => pml.fault(),
            _ if !survives_deaths() => None,
            Some(rank) => pml.peer(rank as u32).fault(),
            None => pml.fault(),
        }
    }

    fn dynamic_target(&self) -> Result<&TargetSide> {
        match &self.backend {
            Backend::Remote { target_side, .. } if self.flavor == Flavor::Dynamic => {
                Ok(target_side)
            }
            _ => fail!(
                RmaFlavor,
                "only a window from MPI_Win_create_dynamic takes attachments"
            ),
        }
    }

    #[inline]
    pub(super) fn rank(&self) -> usize {
        self.comm.rank() as usize
    }

    #[inline]
    pub(super) fn member(&self, rank: i32) -> Result<usize> {
        match usize::try_from(rank) {
            Ok(member) if member < self.size => Ok(member),
            _ => fail!(
                Rank,
                "there is no rank {rank} among the window's {}",
                self.size
            ),
        }
    }

    /// Tells all of `ranks`, even if some have failed.
    pub(super) fn notify(&self, ranks: impl IntoIterator<Item = usize>, tag: i32) -> Result<()> {
        let (pml, nothing) = (&self.comm.pml, Buffer::empty());
        // SAFETY: there is no data.
        let tell = |rank| unsafe { pml.send(User, rank as u32, tag, &nothing, Mode::Standard) };
        Ok(ranks.into_iter().map(tell).fold(Ok(()), Result::and)?)
    }

    pub(super) fn expect(&self, rank: i32, tag: i32) -> Request {
        // SAFETY: there is no data.
        unsafe { self.comm.pml.irecv(User, rank, tag, &Buffer::empty()) }
    }

    /// `rank` must be a member.
    #[inline(always)]
    pub(super) fn route(&self, rank: usize) -> Route<'_> {
        match &self.backend {
            Backend::Mapped(mapped) => Route::Mapped(mapped, rank),
            Backend::Remote {
                target_side,
                origin,
            } => match target_side.slot_of(rank) {
                Some((mapped, slot)) => Route::Mapped(mapped, slot),
                None if rank == self.rank() => Route::Own,
                None => Route::Remote(origin),
            },
        }
    }

    /// The way to `rank`'s memory, unless that is addressable here.
    #[inline(always)]
    pub(super) fn origin_to(&self, rank: usize) -> Option<&Arc<Origin>> {
        match self.route(rank) {
            Route::Remote(origin) => Some(origin),
            _ => None,
        }
    }

    pub(super) fn target_side(&self) -> Option<&Arc<TargetSide>> {
        match &self.backend {
            Backend::Mapped(_) => None,
            Backend::Remote { target_side, .. } => Some(target_side),
        }
    }

    /// The way to the ranks whose memory is not addressable here, if there can be any.
    #[inline(always)]
    pub(super) fn origin(&self) -> Option<&Origin> {
        match &self.backend {
            Backend::Mapped(_) => None,
            Backend::Remote { origin, .. } => Some(origin),
        }
    }
}
