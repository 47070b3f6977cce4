//! The name of the MPI function that the program is in. It belongs to threads, not to a runtime.

use crate::lock::is_threaded;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// Points to constant data, so no ordering is needed.
static LATEST: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// Used only if the process is threaded, since a library's thread-locals cost a call.
    static OWN: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Notes that the program has called `function`.
#[inline(always)]
pub fn enter(function: &'static &'static str) {
    LATEST.store(ptr::from_ref(function).cast_mut(), Relaxed);
    if is_threaded() {
        enter_on_this_thread(function);
    }
}

#[cold]
#[inline(never)]
fn enter_on_this_thread(function: &'static str) {
    OWN.set(Some(function));
}

/// The function that any thread entered last.
pub(crate) fn latest_call() -> Option<&'static str> {
    // SAFETY: it is null, or came from a reference that lives for ever.
    unsafe { LATEST.load(Relaxed).as_ref() }.copied()
}

/// The function that this thread is in.
pub(crate) fn own_call() -> Option<&'static str> {
    if is_threaded() {
        OWN.get()
    } else {
        latest_call()
    }
}
