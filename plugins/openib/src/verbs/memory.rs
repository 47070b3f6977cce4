//! Registered memory, and the limit on it.

use super::sys::*;
use super::{Device, Owned};
use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Bytes that this process has registered, on all devices. It orders nothing, so it is relaxed.
static REGISTERED: AtomicUsize = AtomicUsize::new(0);

/// How many bytes this process may lock, if there is a limit.
pub fn lock_limit() -> Option<u64> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (limit != RLIM_INFINITY).then_some(limit)
}

/// Raises the soft limit on locked memory to the hard one.
pub fn raise_lock_limit() {
    let raised = getrlimit(Resource::RLIMIT_MEMLOCK)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard));
    if let Err(cause) = raised {
        log::info!("cannot raise the limit on locked memory: {cause}");
    }
}

/// If the limit on locked memory explains why `more` bytes were refused: limit, need and remedy.
pub fn explain_lock_limit(cause: &io::Error, more: usize) -> Option<String> {
    let refused = matches!(
        Errno::from_raw(cause.raw_os_error()?),
        Errno::ENOMEM | Errno::EPERM
    );
    let need = (REGISTERED.load(Ordering::Relaxed) + more).div_ceil(1024);
    lock_limit().filter(|_| refused).map(|limit| {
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
        let (verbs, domain) = (device.verbs, device.domain.raw());
        let is_pinned = access & IBV_ACCESS_ON_DEMAND == 0;
        if is_pinned && len as u64 > device.limits.max_mr_size {
            return Err(io::Error::other("the adapter registers less at once"));
        }
        let strictly = access & !IBV_ACCESS_RELAXED_ORDERING;
        // SAFETY: the caller vouches for the memory, and the region is paired with its destructor.
        let region = unsafe {
            // Only the newer function takes optional flags, and drops them if the kernel has none.
            let region = match verbs.ibv_reg_mr_iova2.filter(|_| access != strictly) {
                Some(register) => register(domain, base, len, base as u64, access),
                None => (verbs.ibv_reg_mr)(domain, base, len, strictly),
            };
            Owned::new(region, verbs.ibv_dereg_mr)?
        };
        let len = if is_pinned { len } else { 0 };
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

/// Zeroed memory of our own, registered.
pub struct Mapping {
    pub pinned: Pinned,
    memory: MmapRaw,
}

impl Mapping {
    /// `access` says what peers may do with it.
    pub fn new(device: &Device, len: usize, access: i32) -> io::Result<Self> {
        let memory = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        // A child has no use for these pages, and `fork` would have to copy them.
        memory.advise(Advice::DontFork)?;
        let access = access | IBV_ACCESS_LOCAL_WRITE;
        // SAFETY: the mapping is ours, and is dropped after the registration.
        let pin = || unsafe { Pinned::new(device, memory.as_mut_ptr(), len, access) };
        let pinned = trunkline_rcache::evicting(len, pin)?;
        Ok(Self { pinned, memory })
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.memory.as_mut_ptr()
    }

    /// A part of it, for a work request.
    pub fn piece(&self, offset: usize, len: usize) -> ibv_sge {
        assert!(offset + len <= self.memory.len());
        ibv_sge {
            addr: self.base() as u64 + offset as u64,
            length: len as u32,
            lkey: self.pinned.local_key(),
        }
    }
}
