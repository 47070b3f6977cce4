//! The collective constructors of windows. They choose the backend: mapped memory if all ranks can
//! share it, and otherwise messages and RDMA.

use std::sync::Arc;

use trunkline_framework::{RegisteredMemory, block_on};

use super::attachments::Attachments;
use super::layout::{ALIGNMENT, Layout, NONCONTIGUOUS, Part};
use super::memory::{Memory, unanimous};
use super::origin::Origin;
use super::target::TargetSide;
use super::win::{Backend, Flavor, Segment, Window};
use super::wire::{LONG_BATCH, SHORT_BATCH};
use crate::raw::error::fail;
use crate::raw::{Blocks, Buffer, Collective, Comm, Errhandler, Error, Info, Result};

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
        Self::remote(private_comm(comm)?, Flavor::Create, own, None)
    }

    /// A window with no memory until some is attached; displacements are addresses.
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        let own = Segment {
            unit: 1,
            ..Segment::default()
        };
        Self::remote(private_comm(comm)?, Flavor::Dynamic, own, None)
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
        let layout = Layout::agree(&comm, part)?;
        if let Some(memory) = Memory::through_transport(&comm, layout.len)? {
            let segments = layout.place(&comm, &memory)?;
            let window = Self::new(comm, Flavor::Allocate, segments, Backend::Mapped(memory));
            return Ok(window.reporting_alignment(part));
        }
        let memory = Memory::private(len + part.slack());
        if !unanimous(&comm, memory.is_ok())? && memory.is_ok() {
            let total = layout.len;
            let text = format!("another rank cannot allocate its part of {total} bytes of window");
            return Err(Error::no_memory(text));
        }
        let memory = memory?;
        let base = (memory.base() as usize).next_multiple_of(part.alignment);
        let own = Segment { base, len, unit };
        Ok(Self::remote(comm, Flavor::Allocate, own, Some(memory))?.reporting_alignment(part))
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
        let layout = Layout::agree(&comm, part)?;
        let memory = match Memory::through_transport(&comm, layout.len)? {
            Some(memory) => memory,
            None => Memory::through_proc(&comm, layout.len)?,
        };
        let (mut segments, apart) = (layout.place(&comm, &memory)?, !layout.is_contiguous());
        // Programs written for MPICH expect a null address there.
        for empty in segments.iter_mut().filter(|it| apart && it.len == 0) {
            empty.base = 0;
        }
        let mut window = Self::new(comm, Flavor::Shared, segments, Backend::Mapped(memory));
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
        memory: Option<Memory>,
    ) -> Result<Self> {
        // SAFETY: the memory is lent until the window is freed, or outlives the registration.
        let register = || unsafe { RegisteredMemory::new(own.base as *mut u8, own.len) };
        let registration = (own.len > 0).then(register);
        let own_keys = (registration.as_ref()).map_or(Vec::new(), RegisteredMemory::keys);

        let (all, max_batch) = introduce(&comm, [own.base, own.len, own.unit, own_keys.len()])?;
        let split = |[base, len, unit, keys]: [_; 4]| (Segment { base, len, unit }, vec![0; keys]);
        let (segments, mut keys): (Vec<_>, Vec<_>) = all.into_iter().map(split).unzip();
        keys[comm.rank() as usize] = own_keys;
        let blocks = Blocks::Listed(keys.iter_mut().map(|keys| Buffer::of_mut(keys)).collect());
        // SAFETY: the blocks are the vectors in `keys`, which outlive the call.
        unsafe { block_on(comm.coll.call().run(&Collective::Allgather(None, blocks))) }?;

        comm.record.set_internal();
        let mut attached = Attachments::default();
        if own.len > 0 {
            attached.insert(own.base..own.base + own.len);
        }
        let pml = comm.pml.clone();
        let backend = Backend::Remote {
            target_side: TargetSide::start(pml.clone(), max_batch, attached, registration, memory),
            origin: Origin::new(pml, max_batch, keys),
        };
        Ok(Self::new(comm, flavor, segments, backend))
    }
}

/// Gathers every rank's `own`, and agrees on the longest batch.
fn introduce(comm: &Comm, own: [usize; 4]) -> Result<(Vec<[usize; 4]>, usize)> {
    if comm.joins_jobs() {
        return Ok((comm.allgather_value(own)?, SHORT_BATCH));
    }
    let [base, len, unit, keys] = own;
    let max_batch = match trunkline_framework::has_progress_thread() {
        true => LONG_BATCH,
        false => SHORT_BATCH,
    };
    let all = comm.allgather_value([base, len, unit, keys, max_batch])?;
    let max_batch = all.iter().map(|&[.., it]| it).fold(max_batch, usize::min);
    let all = all.into_iter().map(|[own @ .., _]| own).collect();
    Ok((all, max_batch))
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
