//! Registered memory, and the limit on it.

use super::sys::*;
use super::{Device, Owned};
use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Bytes that this process has registered, on all devices. It orders nothing, so it is relaxed.
static REGISTERED: AtomicUsize = AtomicUsize::new(0);

/// If the limit on locked memory explains why `more` bytes were refused: limit, need and remedy.
pub fn explain_lock_limit(cause: &io::Error, more: usize) -> Option<String> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let refused = matches!(
        Errno::from_raw(cause.raw_os_error()?),
        Errno::ENOMEM | Errno::EPERM
    );
    let need = (REGISTERED.load(Ordering::Relaxed) + more).div_ceil(1024);
    (refused && limit != RLIM_INFINITY).then(|| {
        format!(
            "the limit on locked memory is {} KiB and openib needs {need} KiB; raise it with \
             `ulimit -l unlimited`, or with `memlock` in /etc/security/limits.conf",
            limit / 1024
        )
    })
}

/// A registration.
pub struct Pinned {
    region: Owned<ibv_mr>,
    len: usize,
}

impl Pinned {
    /// # Safety
    /// The device, and peers as far as `access` says, may use the memory until this is dropped.
    pub unsafe fn new(device: &Device, base: *mut u8, len: usize, access: i32) -> io::Result<Self> {
        let verbs = device.verbs;
        // SAFETY: the caller vouches for the memory, and the region is paired with its destructor.
        let region = unsafe {
            let region = (verbs.ibv_reg_mr)(device.domain.raw(), base, len, access);
            Owned::new(region, verbs.ibv_dereg_mr)?
        };
        REGISTERED.fetch_add(len, Ordering::Relaxed);
        Ok(Self { region, len })
    }

    pub fn local_key(&self) -> u32 {
        self.region.fields().lkey
    }

    pub fn remote_key(&self) -> u32 {
        self.region.fields().rkey
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        REGISTERED.fetch_sub(self.len, Ordering::Relaxed);
    }
}

/// Registered buffers of one size. Whoever posts one leaves it alone until its completion.
pub struct Buffers {
    pinned: Pinned,
    memory: MmapRaw,
    size: usize,
}

impl Buffers {
    pub fn new(device: &Device, count: u32, size: usize) -> io::Result<Self> {
        let memory = MmapRaw::from(MmapOptions::new().len(count as usize * size).map_anon()?);
        // A child has no use for these pages, and `fork` would have to copy them.
        memory.advise(Advice::DontFork)?;
        // SAFETY: the mapping is ours, and is dropped after the registration.
        let pinned = unsafe {
            Pinned::new(
                device,
                memory.as_mut_ptr(),
                memory.len(),
                IBV_ACCESS_LOCAL_WRITE,
            )?
        };
        Ok(Self {
            pinned,
            memory,
            size,
        })
    }

    /// The first `len` bytes of a buffer, for a work request.
    #[inline]
    pub fn piece(&self, index: u32, len: usize) -> ibv_sge {
        let start = index as usize * self.size;
        assert!(
            len <= self.size && start < self.memory.len(),
            "{len} bytes exceed a buffer"
        );
        ibv_sge {
            addr: self.memory.as_mut_ptr() as u64 + start as u64,
            length: len as u32,
            lkey: self.pinned.local_key(),
        }
    }

    /// A whole buffer, for a work request.
    pub fn whole(&self, index: u32) -> ibv_sge {
        self.piece(index, self.size)
    }

    /// The first `len` bytes of a buffer that is not posted.
    #[inline]
    pub fn bytes(&mut self, index: u32, len: usize) -> &mut [u8] {
        // SAFETY: `piece` checks the range, and the device touches only posted buffers.
        unsafe { std::slice::from_raw_parts_mut(self.piece(index, len).addr as *mut u8, len) }
    }
}
