//! A cache of memory registrations, which does not patch the C library.
//!
//! A registration pins pages, and is stale once its addresses lead to other pages. These rules keep
//! a stale one from being used:
//!
//! - Only private, anonymous, writable memory is cached, because a file's pages can be replaced
//!   without a word to this process. Its pages are pinned for writing, so none is copied later.
//! - The kernel reports through a userfaultfd when such memory is unmapped, moved or discarded.
//! - Another thread can reuse an address before that report is read, and `shmat` replaces memory
//!   without one. So each hit asks the kernel, in one `ioctl` for each mapping, whether the memory is
//!   still watched and no report is on its way.
//! - A discard is reported before it happens. So the cache pins only what its caller is using, which
//!   a program cannot be discarding, and what valid entries cover.
//!
//! The kernel gives no sign of `MADV_GUARD_INSTALL`, so a program must not put guard pages into a
//! buffer that it has used and will use again.

mod kernel;
mod maps;
mod monitor;
mod registry;
mod table;
mod unavailable;
mod userfaultfd;
mod watched;

pub use registry::LOCAL_WRITE;
pub use table::Limits;
pub use unavailable::Unavailable;

use registry::Registry;
use slab::Slab;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// One use of a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(u64);

impl From<u64> for Handle {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Handle> for u64 {
    fn from(handle: Handle) -> Self {
        handle.0
    }
}

/// The registrations of one protection domain. Dropping an `R` deregisters it, which any cache of
/// the process may do on its own thread.
pub struct Cache<R> {
    /// Its number in the registry, unless it keeps nothing.
    table: Option<usize>,
    in_use: Slab<Arc<R>>,
}

impl<R: Send + Sync + 'static> Cache<R> {
    /// Makes a cache. The first starts the monitor's thread, and dropping the last ends it.
    pub fn new(limits: Limits) -> Result<Self, Unavailable> {
        let mut registry = Registry::lock().ok_or(Unavailable::Forked)?;
        Ok(Self {
            table: Some(registry.add_table(limits)?),
            in_use: Slab::new(),
        })
    }

    /// Makes one that ends each registration with its use, and needs no monitor.
    pub fn uncached() -> Self {
        Self {
            table: None,
            in_use: Slab::new(),
        }
    }

    /// Whether it keeps registrations.
    pub fn is_caching(&self) -> bool {
        self.table.is_some()
    }

    /// Finds or makes a registration that covers the memory, with at least the bits of `access`.
    ///
    /// `register` may be asked for more memory and more bits, and more than once. It must not call
    /// into this crate.
    pub fn acquire(
        &mut self,
        base: *mut u8,
        len: usize,
        access: u32,
        mut register: impl FnMut(*mut u8, usize, u32) -> io::Result<R>,
    ) -> io::Result<Handle> {
        let exact = base.addr()..base.addr().saturating_add(len);
        let mut register = |range: &Range<usize>, access| {
            register(base.with_addr(range.start), range.len(), access).map(Arc::new)
        };
        let registration = match Registry::lock() {
            Some(mut registry) => {
                let cached = (self.table)
                    .and_then(|table| registry.find_or_add(table, &exact, access, &mut register));
                match cached {
                    Some(registration) => registration,
                    None => registry.evicting(len, || register(&exact, access))?,
                }
            }
            None => register(&exact, access)?,
        };
        Ok(Handle(self.in_use.insert(registration) as u64))
    }

    /// The registration of a handle that has not been released.
    #[inline]
    pub fn get(&self, handle: Handle) -> Option<&R> {
        self.in_use.get(handle.0 as usize).map(|it| &**it)
    }

    /// Ends a use.
    pub fn release(&mut self, handle: Handle) {
        self.in_use.try_remove(handle.0 as usize);
        if let Some(table) = self.table
            && let Some(mut registry) = Registry::lock()
        {
            registry.enforce_limits(table);
        }
    }

    /// Unpins the memory that the program has given up. It takes two loads if there is none.
    #[inline]
    pub fn purge(&self) {
        if monitor::has_changes() {
            purge();
        }
    }
}

impl<R> Drop for Cache<R> {
    fn drop(&mut self) {
        if let Some(table) = self.table
            && let Some(mut registry) = Registry::lock()
        {
            registry.remove_table(table);
        }
    }
}

#[cold]
fn purge() {
    if let Some(mut registry) = Registry::lock() {
        registry.apply_changes();
    }
}

/// Runs something else that pins about `len` bytes, such as creating a queue. While that fails for
/// lack of memory, all caches give up unused entries. `pin` must not call into this crate.
pub fn evicting<T>(len: usize, mut pin: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match Registry::lock() {
        Some(mut registry) => registry.evicting(len, pin),
        None => pin(),
    }
}
