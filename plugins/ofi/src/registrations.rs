//! Registers the buffers of messages, for a provider that asks for it with `FI_MR_LOCAL`.

use crate::fabric::Fabric;
use crate::sys::{fid_mr, iovec};
use std::ffi::c_void;
use std::sync::mpsc::{Receiver, Sender, channel};
use trunkline_plugin_sdk::{Error, Result};
use trunkline_rcache::{Cache, Handle, LOCAL_WRITE, Limits};

const LIMITS: Limits = Limits {
    bytes: 1 << 30,
    entries: 1024,
};

#[derive(Clone, Copy)]
struct Region(*mut fid_mr);

// SAFETY: only the module, which the host calls on one thread at a time, follows the pointer.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

/// The cache may drop it on any thread, where the domain must not be used, so it goes back to the
/// module to be closed.
struct Registration(Region, Sender<Region>);

impl Drop for Registration {
    fn drop(&mut self) {
        let _closed_with_the_domain = self.1.send(self.0);
    }
}

pub struct Registrations {
    cache: Cache<Registration>,
    dropped: (Sender<Region>, Receiver<Region>),
    /// For the user: whether registrations are kept, and if not, why.
    pub policy: String,
}

fn close_dropped(dropped: &Receiver<Region>, fabric: &mut Fabric) {
    for Region(region) in dropped.try_iter() {
        // SAFETY: a registration is dropped once, after its last use.
        unsafe { fabric.deregister(region) };
    }
}

impl Registrations {
    pub fn new() -> Self {
        let (cache, policy) = match Cache::new(LIMITS) {
            Ok(cache) => (cache, "through a cache".to_owned()),
            Err(cause) => (
                Cache::uncached(),
                format!("afresh for each message, because {cause}"),
            ),
        };
        Self {
            cache,
            dropped: channel(),
            policy,
        }
    }

    /// Returns the handle to release, and the provider's descriptor of the memory.
    pub fn acquire(
        &mut self,
        fabric: &mut Fabric,
        iovec { base, len }: iovec,
        writable: bool,
    ) -> Result<(Handle, *mut c_void)> {
        let (sender, dropped) = &self.dropped;
        let register = |base, len, access| {
            // The cache may have just given some up to make room.
            close_dropped(dropped, fabric);
            let region = fabric.register(base, len, access & LOCAL_WRITE != 0)?;
            Ok(Registration(Region(region), sender.clone()))
        };
        let access = u32::from(writable) * LOCAL_WRITE;
        let handle = (self.cache.acquire(base, len, access, register)).map_err(|cause| {
            Error::declined(format!(
                "cannot register {len} bytes: {cause}; raise ulimit -l"
            ))
        })?;
        // SAFETY: a region is open while a handle leads to it.
        let descriptor = self
            .cache
            .get(handle)
            .map(|it| unsafe { (*it.0.0).mem_desc });
        Ok((handle, descriptor.unwrap_or_default()))
    }

    pub fn release(&mut self, handle: Handle) {
        self.cache.release(handle);
    }

    /// Closes the registrations that are neither in use nor worth keeping.
    pub fn tidy(&mut self, fabric: &mut Fabric) {
        self.cache.purge();
        close_dropped(&self.dropped.1, fabric);
    }

    pub fn close(self, fabric: &mut Fabric) {
        drop(self.cache);
        close_dropped(&self.dropped.1, fabric);
    }
}
