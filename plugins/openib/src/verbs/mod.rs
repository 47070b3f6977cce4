//! Owned verbs objects. Every call into the library is in this folder.
//!
//! An object must be dropped before those that it was made from, so structures list their fields
//! from the most dependent to the least.

mod device;
mod memory;
mod queues;
pub mod sys;

pub use device::{AddressHandle, Device, Event, Listed, for_each_device};
pub use memory::{Mapping, Pinned, explain_lock_limit, lock_limit, raise_lock_limit};
pub use queues::{Completions, QueuePair, SharedReceives, status_text};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

/// The loaded library.
pub type Verbs = &'static sys::Library;

/// Loads libibverbs, and makes registered memory safe across `fork`.
pub fn load() -> Result<Verbs, String> {
    let library = sys::Library::open("libibverbs.so.1")
        .map_err(|cause| format!("libibverbs cannot be loaded ({cause}); install rdma-core"))?;
    if !kernel_copies_pinned_pages() {
        // SAFETY: the function has no precondition; it fails if memory is registered already.
        if let Err(cause) = check(unsafe { (library.ibv_fork_init)() }) {
            log::warn!("fork is not safe during transfers: ibv_fork_init: {cause}");
        }
    }
    Ok(Box::leak(Box::new(library)))
}

/// From Linux 5.12 a child gets copies of pinned pages. `ibv_fork_init` would hide them from it.
fn kernel_copies_pinned_pages() -> bool {
    nix::sys::utsname::uname().is_ok_and(|system| {
        let release = system.release().to_string_lossy();
        let mut numbers = release.split('.').map(|part| part.parse().unwrap_or(0));
        (numbers.next(), numbers.next()) >= (Some(5), Some(12))
    })
}

/// An object of the library, with the function that destroys it.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a function that returns null and sets `errno` when it fails.
    ///
    /// # Safety
    /// `created` must be null or a new object that `destroy` frees.
    unsafe fn new(
        created: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        let pointer = NonNull::new(created).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pointer, destroy })
    }

    fn raw(&self) -> *mut T {
        self.pointer.as_ptr()
    }

    fn fields(&self) -> &T {
        // SAFETY: the object is alive, and the fields that the bindings declare never change.
        unsafe { self.pointer.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and is destroyed once.
        if let Err(cause) = check(unsafe { (self.destroy)(self.raw()) }) {
            log::warn!("cannot destroy {}: {cause}", std::any::type_name::<T>());
        }
    }
}

/// Most verbs return an error number; some providers return it negated, or -1 with `errno`.
#[inline(always)]
fn check(result: c_int) -> io::Result<()> {
    #[cold]
    fn failure(result: c_int) -> io::Error {
        match result {
            -1 => io::Error::last_os_error(),
            number => io::Error::from_raw_os_error(number.abs()),
        }
    }
    if result == 0 {
        Ok(())
    } else {
        Err(failure(result))
    }
}

fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    let flags = OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?);
    fcntl(fd, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    Ok(())
}

/// An entry of the context's table, which the header's inline functions call.
fn required<F>(entry: Option<F>) -> io::Result<F> {
    entry.ok_or_else(|| io::ErrorKind::Unsupported.into())
}
