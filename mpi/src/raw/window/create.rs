//! The collective constructors of windows. They map the memory that the ranks of a host can share,
//! and leave the rest to messages and RDMA.

use std::sync::Arc;

use trunkline_framework::RegisteredMemory;

use super::layout::{ALIGNMENT, Layout, NONCONTIGUOUS, Part};
use super::mapped::Mapped;
use super::memory::Memory;
use super::origin::Origin;
use super::reduce::unanimous;
use super::segment::{Description, Directory, Segment, is_listed};
use super::target::{Exposed, TargetSide};
use super::win::{Backend, Flavor, Window};
use crate::raw::error::fail;
use crate::raw::{Comm, Errhandler, Info, Result, job};

impl Window {
    /// Opens `len` bytes at `base`, addressed in steps of `unit` bytes.
    ///
    /// # Safety
    /// They must stay writable until the window is freed.
    pub unsafe fn create(comm: &Comm, base: *mut u8, len: usize, unit: usize) -> Result<Self> {
        let own = Segment {
            base: base as usize,
            len,
            unit: checked_unit(unit)?,
        };
        Self::remote(private_comm(comm)?, Flavor::Create, own, None, None)
    }

    /// A window with no memory until some is attached; displacements are addresses.
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        let own = Segment {
            unit: 1,
            ..Segment::default()
        };
        Self::remote(private_comm(comm)?, Flavor::Dynamic, own, None, None)
    }

    /// Opens `len` new, zeroed bytes.
    pub fn allocate(comm: &Comm, len: usize, unit: usize) -> Result<Self> {
        Self::allocate_with(comm, len, unit, &Info::default())
    }

    /// Like [`allocate`](Self::allocate), with the hint `mpi_minimum_memory_alignment`.
    pub fn allocate_with(comm: &Comm, len: usize, unit: usize, info: &Info) -> Result<Self> {
        let mut part = Part::new(len, checked_unit(unit)?, info);
        part.apart = true;
        let comm = private_comm(comm)?;
        let host = host_part(&comm)?;
        // A rank that has no other on its host needs no shared memory.
        let layout = match host.size() > 1 || comm.size() == 1 {
            true => Layout::agree(&host, part)?,
            false => None,
        };
        let rank = comm.rank() as usize;
        let share = |layout| Mapped::share(&host, rank, &layout, Memory::through_transport);
        let window = match layout.map(share).transpose()?.flatten() {
            Some(mapped) if mapped.slots == comm.size() => {
                let own = mapped.segment(rank);
                Self::new(comm, Flavor::Allocate, own, Backend::Mapped(mapped))
            }
            mapped => Self::allocate_remote(comm, part, mapped)?,
        };
        Ok(window.reporting_alignment(part))
    }

    /// Other hosts may have `mapped` their memory although this one has not.
    fn allocate_remote(comm: Arc<Comm>, part: Part, mapped: Option<Mapped>) -> Result<Self> {
        let private = mapped.is_none().then(|| Memory::private(part.room()));
        let private = private.transpose();
        if !unanimous(&comm, private.is_ok())? && private.is_ok() {
            fail!(NoMem, "another rank cannot allocate its part of the window");
        }
        let (private, Part { len, unit, .. }) = (private?, part);
        let base = match &mapped {
            Some(mapped) => mapped.segment(mapped.own_slot).base,
            None => (private.as_ref().map_or(0, |it| it.base() as usize))
                .next_multiple_of(part.alignment),
        };
        let own = Segment { base, len, unit };
        Self::remote(comm, Flavor::Allocate, own, mapped, private)
    }

    /// Opens `len` new, zeroed bytes that all ranks map, each rank's right after the last's.
    pub fn allocate_shared(comm: &Comm, len: usize, unit: usize) -> Result<Self> {
        Self::allocate_shared_with(comm, len, unit, &Info::default())
    }

    /// Like [`allocate_shared`](Self::allocate_shared), with the hints `alloc_shared_noncontig`
    /// and `mpi_minimum_memory_alignment`.
    pub fn allocate_shared_with(comm: &Comm, len: usize, unit: usize, info: &Info) -> Result<Self> {
        let part = Part::new(len, checked_unit(unit)?, info);
        let comm = private_comm(comm)?;
        let Some(layout) = Layout::agree(&comm, part)? else {
            fail!(
                NoMem,
                "the window's parts together exceed the address space"
            );
        };
        let (rank, apart) = (comm.rank() as usize, !layout.is_contiguous);
        let share = |map| Mapped::share(&comm, rank, &layout, map).transpose();
        let mapped = share(Memory::through_transport).or_else(|| share(Memory::through_proc));
        let Some(mapped) = mapped.transpose()? else {
            fail!(
                RmaShared,
                "the ranks cannot share memory; split the communicator by MPI_COMM_TYPE_SHARED, \
                 and allow the sm transport"
            );
        };
        let own = mapped.segment(rank);
        let mut window = Self::new(comm, Flavor::Shared, own, Backend::Mapped(mapped));
        if apart {
            window.hide_empty_segments();
        }
        window.hints.push((NONCONTIGUOUS, apart.to_string()));
        Ok(window.reporting_alignment(part))
    }

    fn reporting_alignment(mut self, Part { alignment, .. }: Part) -> Self {
        if alignment > 1 && self.local().base.is_multiple_of(alignment) {
            self.hints.push((ALIGNMENT, alignment.to_string()));
        }
        self
    }

    fn remote(
        comm: Arc<Comm>,
        flavor: Flavor,
        own: Segment,
        mapped: Option<Mapped>,
        private: Option<Memory>,
    ) -> Result<Self> {
        // SAFETY: the memory is lent until the window is freed, or outlives the registration.
        let register = || unsafe { RegisteredMemory::new(own.base as *mut u8, own.len) };
        let registration = (own.len > 0).then(register);
        let mut description = Description {
            segment: own,
            address: own.base,
            keys: (registration.as_ref()).map_or(Vec::new(), RegisteredMemory::keys),
        };
        let (directory, max_batch) = Directory::exchange(&comm, &mut description)?;
        comm.record.set_internal();
        let exposed = Exposed {
            description,
            _registration: registration,
            mapped,
            _private: private,
        };
        let backend = Backend::Remote {
            target_side: TargetSide::start(comm.pml.clone(), max_batch, exposed),
            origin: Origin::new(comm.pml.clone(), max_batch, directory),
        };
        Ok(Self::new(comm, flavor, own, backend))
    }
}

/// The ranks of `comm` that may share memory with this one. Collective.
///
/// Joined jobs share it all together or not at all, since no lock that is held in both ways is
/// ready for a holder's death.
fn host_part(comm: &Arc<Comm>) -> Result<Arc<Comm>> {
    if job()?.single_host || is_listed(comm) {
        return Ok(comm.clone());
    }
    comm.host_part()
}

fn checked_unit(unit: usize) -> Result<usize> {
    if unit == 0 {
        fail!(Disp, "the displacement unit is 0, but must be positive");
    }
    Ok(unit)
}

/// A communicator of the same ranks that inherits nothing.
fn private_comm(comm: &Comm) -> Result<Arc<Comm>> {
    let private = comm.private_copy()?;
    private.set_errhandler(Errhandler::Fatal);
    Ok(private)
}
