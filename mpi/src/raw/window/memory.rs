//! Memory that a window allocates, shared among its ranks if they can.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{MmapMut, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use trunkline_framework::{SharedRegion, block_on, job};

use crate::raw::{Class, Comm, Error, Result};

pub(super) const PAGE: usize = 4096;

/// Zeroed, page-aligned memory.
pub(super) enum Memory {
    Mapped(MmapRaw),
    Region(SharedRegion),
}

impl Memory {
    pub fn private(len: usize) -> Result<Self> {
        let mapping = MmapMut::map_anon(len.max(1)).map_err(|cause| {
            Error::no_memory(format!("cannot allocate a window of {len} bytes: {cause}"))
        })?;
        Ok(Self::Mapped(mapping.into()))
    }

    /// Gives every rank the same memory if their transport shares any, and otherwise none.
    pub fn through_transport(comm: &Comm, len: usize) -> Result<Option<Self>> {
        let owns = comm.rank() == 0;
        let Some(&partner) = comm.pml.peers().get(usize::from(owns)) else {
            return Self::private(len).map(Some);
        };
        let made = (owns && partner.shares_memory()).then(|| SharedRegion::create(partner, len));
        let mut region = made.and_then(Result::ok);
        let offer = region.as_ref().map_or([0, 0], |region| [1, region.key()]);
        let [offered, key] = comm.allgather_value(offer)?[0];
        if offered != 0 && !owns && partner.shares_memory() {
            region = block_on(SharedRegion::attach(partner, key, len)).ok();
        }
        let agreed = unanimous(comm, region.is_some())?;
        region.iter().for_each(SharedRegion::withdraw);
        Ok(region.filter(|_| agreed).map(Self::Region))
    }

    /// Shares memory among ranks of one host that talk through a network transport.
    pub fn through_proc(comm: &Comm, len: usize) -> Result<Self> {
        let owner = comm.pml.peers()[0].id();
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
            comm.allgather_value([host, std::process::id().into(), descriptor as u64])?[0];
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
        let agreed = unanimous(comm, mapping.is_some())?;
        mapping.filter(|_| agreed).map(Self::Mapped).ok_or_else(|| {
            let text = "the ranks cannot share memory; split the communicator by \
                        MPI_COMM_TYPE_SHARED, and allow the sm transport";
            Error::new(Class::RmaShared, text)
        })
    }

    pub fn base(&self) -> *mut u8 {
        match self {
            Self::Mapped(mapping) => mapping.as_mut_ptr(),
            Self::Region(region) => region.base(),
        }
    }
}

/// Whether every rank votes yes. Collective.
pub(super) fn unanimous(comm: &Comm, vote: bool) -> Result<bool> {
    Ok(!comm.allgather_value(u64::from(vote))?.contains(&0))
}
