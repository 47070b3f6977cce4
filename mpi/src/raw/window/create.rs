//! Making windows.

use std::sync::Arc;

use trunkline_framework::{Exposure, block_on};

use super::locks::Locks;
use super::memory::{Memory, PAGE};
use super::origin::Channel;
use super::service::Service;
use super::wire::incoming;
use super::{Flavor, Reach, Segment, Window, gather, unanimous};
use crate::raw::error::fail;
use crate::raw::{Blocks, Comm, Errhandler, Error, Guarded, Result};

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
        let (unit, comm) = (checked_unit(unit)?, private_comm(comm)?);
        let (segments, total) = lay_out(&comm, len, unit, PAGE)?;
        if let Some(memory) = Memory::through_transport(&comm, total)? {
            return Ok(Self::mapped(comm, Flavor::Allocate, segments, memory));
        }
        let memory = Memory::private(len);
        if !unanimous(&comm, memory.is_ok())? && memory.is_ok() {
            let text = format!("another rank cannot allocate its part of {total} bytes of window");
            return Err(Error::no_memory(text));
        }
        let memory = memory?;
        let own = Segment {
            base: memory.base() as usize,
            len,
            unit,
        };
        Self::remote(comm, Flavor::Allocate, own, Some(memory))
    }

    /// Opens `len` new, zeroed bytes that all ranks map, each rank's right after the last's.
    pub fn allocate_shared(comm: &Comm, len: usize, unit: usize) -> Result<Self> {
        let (unit, comm) = (checked_unit(unit)?, private_comm(comm)?);
        let (segments, total) = lay_out(&comm, len, unit, 1)?;
        let memory = match Memory::through_transport(&comm, total)? {
            Some(memory) => memory,
            None => Memory::through_proc(&comm, total)?,
        };
        Ok(Self::mapped(comm, Flavor::Shared, segments, memory))
    }

    fn mapped(comm: Arc<Comm>, flavor: Flavor, mut segments: Vec<Segment>, memory: Memory) -> Self {
        for segment in &mut segments {
            segment.base += memory.base() as usize;
        }
        Self {
            comm,
            flavor,
            segments,
            reach: Reach::Mapped(memory),
            epochs: Guarded::default(),
        }
    }

    fn remote(
        comm: Arc<Comm>,
        flavor: Flavor,
        own: Segment,
        memory: Option<Memory>,
    ) -> Result<Self> {
        // SAFETY: the memory is lent until the window is freed, or is dropped after the exposure.
        let expose = || unsafe { Exposure::new(own.base as *mut u8, own.len) };
        let exposure = (own.len > 0).then(expose);
        let own_keys = exposure.as_ref().map(Exposure::keys).unwrap_or_default();

        let all = gather(
            &comm,
            [own.base, own.len, own.unit, own_keys.len()].map(|n| n as u64),
        )?;
        let all = all.into_iter().map(|words| words.map(|word| word as usize));
        let (segments, mut keys): (Vec<_>, Vec<_>) = all
            .map(|[base, len, unit, keys]| (Segment { base, len, unit }, vec![0; keys]))
            .unzip();
        keys[comm.rank() as usize] = own_keys;
        let blocks = Blocks::Listed(keys.iter_mut().map(|keys| incoming(keys)).collect());
        // SAFETY: the blocks are the vectors in `keys`, which outlive the call.
        block_on(unsafe { comm.coll.call().allgather(None, &blocks) })?;

        comm.label.set_internal();
        let channel = |(rank, keys)| Channel::new(comm.team.clone(), rank, keys);
        let area = (flavor != Flavor::Dynamic).then(|| own.base..own.base + own.len);
        let reach = Reach::Remote {
            service: Service::start(comm.team.clone(), area),
            channels: Guarded::new((0..).zip(keys).map(channel).collect()),
            _exposure: exposure,
            _memory: memory,
        };
        Ok(Self {
            comm,
            flavor,
            segments,
            reach,
            epochs: Guarded::default(),
        })
    }
}

fn checked_unit(unit: usize) -> Result<usize> {
    if unit == 0 {
        fail!(Disp, "the displacement unit is 0, but must be positive");
    }
    Ok(unit)
}

/// A communicator of the same ranks that inherits nothing.
fn private_comm(comm: &Comm) -> Result<Arc<Comm>> {
    comm.require_intra()?;
    let private = comm
        .split(Some(0), 0)?
        .expect("a rank with a colour gets a communicator");
    private.set_errhandler(Errhandler::Fatal);
    Ok(private)
}

/// Places all ranks' segments in one memory, after their locks. Also returns its length.
fn lay_out(comm: &Comm, len: usize, unit: usize, align: usize) -> Result<(Vec<Segment>, usize)> {
    let mut end = (comm.size() * size_of::<Locks>()).next_multiple_of(PAGE);
    let mut segments = Vec::new();
    for [len, unit] in gather(comm, [len as u64, unit as u64])? {
        let (base, len) = (end.next_multiple_of(align), len as usize);
        end = base.saturating_add(len);
        if end > isize::MAX as usize {
            fail!(
                NoMem,
                "the window's parts together exceed the address space"
            );
        }
        segments.push(Segment {
            base,
            len,
            unit: unit as usize,
        });
    }
    Ok((segments, end))
}
