//! The collective constructors of windows. They map the memory that the ranks of a host can share,
//! and leave the rest to messages and RDMA.

use std::sync::Arc;

use trunkline_framework::{RegisteredMemory, survives_deaths};

use super::exposed::Exposed;
use super::layout::{ALIGNMENT, Layout, NONCONTIGUOUS, Part};
use super::mapped::Mapped;
use super::memory::Memory;
use super::origin::Origin;
use super::rdma::exposure::Exposure;
use super::rdma::policy::{Policy, SINGLE_INTRINSIC, Wishes};
use super::rdma::setup::connect_all;
use super::rdma::wakes::Wakes;
use super::reduce::unanimous;
use super::segment::{Description, Directory, Segment, is_listed};
use super::target::TargetSide;
use super::win::{Backend, Flavor, Window};
use super::wire::LONG_BATCH;
use crate::raw::error::fail;
use crate::raw::{Comm, Errhandler, Info, Result, job};

impl Window {
    /// Opens `len` bytes at `base`, addressed in steps of `unit` bytes.
    ///
    /// # Safety
    /// They must stay writable until the window is freed.
    pub unsafe fn create(comm: &Comm, base: *mut u8, len: usize, unit: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::create_with(comm, base, len, unit, &Info::default()) }
    }

    /// Like [`create`](Self::create), with the hint `acc_single_intrinsic`.
    ///
    /// # Safety
    /// As for `create`.
    pub unsafe fn create_with(
        comm: &Comm,
        base: *mut u8,
        len: usize,
        unit: usize,
        info: &Info,
    ) -> Result<Self> {
        let own = Segment {
            base: base as usize,
            len,
            unit: checked_unit(unit)?,
        };
        with_private_comm(comm, |comm| {
            let wishes = Wishes::new(&comm, info);
            Self::remote(comm, Flavor::Create, wishes, own, None, None)
        })
    }

    /// A window with no memory until some is attached; displacements are addresses.
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        let own = Segment {
            unit: 1,
            ..Segment::default()
        };
        with_private_comm(comm, |comm| {
            Self::remote(comm, Flavor::Dynamic, Wishes::default(), own, None, None)
        })
    }

    /// Opens `len` new, zeroed bytes.
    pub fn allocate(comm: &Comm, len: usize, unit: usize) -> Result<Self> {
        Self::allocate_with(comm, len, unit, &Info::default())
    }

    /// Like [`allocate`](Self::allocate), with the hints `mpi_minimum_memory_alignment` and
    /// `acc_single_intrinsic`.
    pub fn allocate_with(comm: &Comm, len: usize, unit: usize, info: &Info) -> Result<Self> {
        let mut part = Part::new(len, checked_unit(unit)?, info);
        part.apart = true;
        with_private_comm(comm, |comm| Self::allocate_part(comm, part, info))
    }

    fn allocate_part(comm: Arc<Comm>, part: Part, info: &Info) -> Result<Self> {
        let host = host_part(&comm)?;
        // A rank that has no other on its host needs no shared memory.
        let layout = match host.size() > 1 || comm.size() == 1 {
            true => Layout::agree(&host, part)?,
            false => None,
        };
        let (rank, wishes) = (comm.rank() as usize, Wishes::new(&comm, info));
        // A store by another rank of this host would not be atomic against the adapter's.
        let is_willing = !wishes.uses_atomics || host.size() == comm.size();
        let share =
            |layout| Mapped::share(&host, &comm, &layout, is_willing, Memory::through_transport);
        let window = match layout.map(share).transpose()?.flatten() {
            Some(mapped) if mapped.slots == comm.size() => {
                let own = mapped.segment(rank);
                Self::new(comm, Flavor::Allocate, own, Backend::Mapped(mapped))
            }
            mapped => Self::allocate_remote(comm, wishes, part, mapped)?,
        };
        Ok(window.reporting_alignment(part))
    }

    /// Other hosts may have `mapped` their memory although this one has not.
    fn allocate_remote(
        comm: Arc<Comm>,
        wishes: Wishes,
        part: Part,
        mapped: Option<Mapped>,
    ) -> Result<Self> {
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
        Self::remote(comm, Flavor::Allocate, wishes, own, mapped, private)
    }

    /// Opens `len` new, zeroed bytes that all ranks map, each rank's right after the last's.
    pub fn allocate_shared(comm: &Comm, len: usize, unit: usize) -> Result<Self> {
        Self::allocate_shared_with(comm, len, unit, &Info::default())
    }

    /// Like [`allocate_shared`](Self::allocate_shared), with the hints `alloc_shared_noncontig`
    /// and `mpi_minimum_memory_alignment`.
    pub fn allocate_shared_with(comm: &Comm, len: usize, unit: usize, info: &Info) -> Result<Self> {
        let part = Part::new(len, checked_unit(unit)?, info);
        with_private_comm(comm, |comm| Self::share_part(comm, part))
    }

    fn share_part(comm: Arc<Comm>, part: Part) -> Result<Self> {
        let Some(layout) = Layout::agree(&comm, part)? else {
            fail!(
                NoMem,
                "the window's parts together exceed the address space"
            );
        };
        let (rank, apart) = (comm.rank() as usize, !layout.is_contiguous);
        let share = |map| Mapped::share(&comm, &comm, &layout, true, map).transpose();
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
        wishes: Wishes,
        own: Segment,
        mut mapped: Option<Mapped>,
        private: Option<Memory>,
    ) -> Result<Self> {
        if wishes.is_enabled && mapped.is_none() {
            // Without memory for the tables, this rank is reached by messages.
            mapped = Mapped::alone(&comm, own).ok();
        }
        let register = match wishes.is_enabled {
            true => RegisteredMemory::for_one_sided,
            false => RegisteredMemory::new,
        };
        // After a death a rank frees the window without waiting, so none may reach its memory unasked.
        let is_registered = own.len > 0 && !survives_deaths();
        // SAFETY: the memory is lent until the window is freed, or outlives the registration.
        let registration = is_registered.then(|| unsafe { register(own.base as *mut u8, own.len) });
        let mut description = Description {
            segment: own,
            address: own.base,
            keys: (registration.as_ref()).map_or(Vec::new(), RegisteredMemory::keys),
            offer: None,
        };
        let (mut directory, terms) = Directory::exchange(&comm, &mut description, wishes)?;
        if !terms.has_rdma {
            mapped.iter_mut().for_each(Mapped::ignore_tables);
        }
        let tables = mapped.as_ref().and_then(|it| it.tables(it.own_slot));
        let segment = own.base..own.base + own.len;
        // SAFETY: `Exposed` drops it before the memory, and so does an early return.
        let expose =
            |it| unsafe { Exposure::new(it, segment, registration.as_ref(), wishes.uses_atomics) };
        let exposure = tables.filter(|_| wishes.is_enabled).and_then(expose);
        if let (true, Directory::Listed(all)) = (terms.has_rdma, &mut directory) {
            let offer =
                (exposure.as_ref().zip(tables)).map(|(it, tables)| it.offer(tables, comm.size()));
            connect_all(
                &comm,
                wishes,
                offer.unwrap_or_default(),
                mapped.as_ref(),
                all,
            )?;
        }
        comm.record.set_internal();
        let (pml, max_batch) = (&comm.pml, terms.max_batch);
        let wakes = terms.has_rdma.then(|| Arc::new(Wakes::new(pml.clone())));
        let policy = |wakes| Arc::new(Policy::new(wishes, max_batch == LONG_BATCH, wakes));
        let policy = wakes.clone().filter(|_| wishes.is_enabled).map(policy);
        let exposed = Exposed {
            description,
            exposure,
            _registration: registration,
            mapped,
            _private: private,
        };
        let backend = Backend::Remote {
            target_side: TargetSide::start(pml.clone(), max_batch, exposed, wakes),
            origin: Origin::new(pml.clone(), max_batch, directory, policy),
        };
        let mut window = Self::new(comm, flavor, own, backend);
        if wishes.uses_atomics {
            window.hints.push((SINGLE_INTRINSIC, "true".to_owned()));
        }
        Ok(window)
    }
}

/// The ranks of `comm` that may share memory with this one. Collective.
///
/// Ranks that may outlive each other share it all together or not at all, since no lock that is held in both ways is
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

/// Has `build` make a window from a communicator of the same ranks that inherits nothing.
fn with_private_comm(
    comm: &Comm,
    build: impl FnOnce(Arc<Comm>) -> Result<Window>,
) -> Result<Window> {
    comm.with_private_copy(|private| {
        private.set_errhandler(Errhandler::Fatal);
        build(private)
    })
}
