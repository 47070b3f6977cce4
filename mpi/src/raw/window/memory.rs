//! Memory that a window allocates, shared among its ranks if they can.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{MmapMut, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use trunkline_framework::{SharedRegion, block_on, job};

use super::reduce::broadcast;
use crate::raw::{Comm, Error, Result};

pub(super) const PAGE: usize = 4096;

/// Zeroed, page-aligned memory.
pub(super) enum Memory {
    /// With the file through which other ranks may map it.
    Mapped(MmapRaw, Option<File>),
    Region(SharedRegion),
}

impl Memory {
    pub fn private(len: usize) -> Result<Self> {
        let mapping = MmapMut::map_anon(len.max(1)).map_err(|cause| {
            Error::no_memory(format!("cannot allocate a window of {len} bytes: {cause}"))
        })?;
        Ok(Self::Mapped(mapping.into(), None))
    }

    /// Maps the same memory in the ranks whose transport shares any with rank 0. That rank must
    /// make progress until all have returned. Collective.
    pub fn through_transport(comm: &Comm, len: usize) -> Result<Option<Self>> {
        if comm.size() == 1 {
            return Self::private(len).map(Some);
        }
        let owns = comm.rank() == 0;
        let partner = comm.pml.peer(owns.into());
        let made = (owns && partner.shares_memory()).then(|| SharedRegion::create(partner, len));
        let mut region = made.and_then(Result::ok);
        let offer = region.as_ref().map_or([0, 0], |region| [1, region.key()]);
        let [offered, key] = broadcast(comm, offer)?;
        if offered != 0 && !owns && partner.shares_memory() {
            region = block_on(SharedRegion::attach(partner, key, len)).ok();
        }
        Ok(region.map(Self::Region))
    }

    /// The same for ranks of one host that talk through a network transport.
    pub fn through_proc(comm: &Comm, len: usize) -> Result<Option<Self>> {
        let owner = comm.pml.peer(0).id();
        let name = format!("trunkline-window-{owner:x}-{:x}", comm.identity);
        let create = || -> io::Result<File> {
            let file = File::from(memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC)?);
            file.set_len(len as u64)?;
            Ok(file)
        };
        let made = (comm.rank() == 0).then(create).and_then(Result::ok);
        let host = job().map_or(0, |job| job.host);
        let descriptor = made.as_ref().map_or(-1, File::as_raw_fd);
        let [owner_host, process, descriptor] =
            broadcast(comm, [host, std::process::id().into(), descriptor as u64])?;
        let open = || -> io::Result<MmapRaw> {
            let path = format!("/proc/{process}/fd/{descriptor}");
            // In another pid namespace it may be a stranger's file, which we must not even open.
            if std::fs::read_link(&path)?.as_os_str() != &*format!("/memfd:{name} (deleted)") {
                return Err(io::ErrorKind::NotFound.into());
            }
            MmapRaw::map_raw(&File::options().read(true).write(true).open(path)?)
        };
        let mapping = (owner_host == host).then(open).and_then(Result::ok);
        let mapping = mapping.filter(|mapping| mapping.len() == len);
        Ok(mapping.map(|mapping| Self::Mapped(mapping, made)))
    }

    /// Closes what other ranks need to map it.
    pub fn withdraw(&mut self) {
        match self {
            Self::Mapped(_, file) => *file = None,
            Self::Region(region) => region.withdraw(),
        }
    }

    pub fn base(&self) -> *mut u8 {
        match self {
            Self::Mapped(mapping, _) => mapping.as_mut_ptr(),
            Self::Region(region) => region.base(),
        }
    }
}
