//! Starts threads, tends the heap, and explains the errors by which the user's limits refuse a resource.

use std::io::{self, ErrorKind};
use std::thread;

use trunkline_bootstrap::limits;

/// The kind of the errors of [`spawn_thread`], which no socket gives.
pub const NO_THREAD: ErrorKind = ErrorKind::QuotaExceeded;

/// There are threads for each daemon, and none recurses.
const STACK: usize = 512 << 10;

/// Keeps the C library from setting 64 MiB of address space aside for each thread's heap.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes plain integers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Gives back the pages of the heap that hold nothing, which the C library does only at its end.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes a plain integer.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Runs `body` on a new thread. The error names the limit and the remedy.
pub fn spawn_thread(body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let started = limits::check_address_space()
        .and_then(|()| thread::Builder::new().stack_size(STACK).spawn(body));
    started.map(drop).map_err(|error| {
        let text = format!("cannot start a thread: {}", limits::describe(&error));
        io::Error::new(NO_THREAD, text)
    })
}

/// For an error from making a process or a descriptor: adds the limit that has caused it, if any.
pub fn with_limit(error: impl Into<io::Error>) -> anyhow::Error {
    anyhow::Error::msg(limits::describe(&error.into()))
}
