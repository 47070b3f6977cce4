//! The name of the MPI function that the program is in. It belongs to threads, not to a runtime.

use crate::lock::{is_first_thread, is_threaded};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// Points to constant data, so no ordering is needed.
static LATEST: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());
/// The same for the first thread of a threaded process, which is usually the only one.
static OF_FIRST_THREAD: AtomicPtr<&'static str> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// Used only by the others, since a library's thread-locals cost a call.
    static OWN: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Notes that the program has called `function`.
#[inline(always)]
pub fn enter(function: &'static &'static str) {
    note_latest(function);
    if is_threaded() {
        enter_on_this_thread(function);
    }
}

/// The first half of [`enter`].
#[inline(always)]
pub(crate) fn note_latest(function: &'static &'static str) {
    LATEST.store(ptr::from_ref(function).cast_mut(), Relaxed);
}

#[cold]
#[inline(never)]
fn enter_on_this_thread(function: &'static &'static str) {
    note_own(function);
}

/// The second half, for a threaded process.
#[inline(always)]
pub(crate) fn note_own(function: &'static &'static str) {
    match is_first_thread() {
        true => OF_FIRST_THREAD.store(ptr::from_ref(function).cast_mut(), Relaxed),
        false => OWN.set(Some(function)),
    }
}

fn name_in(slot: &AtomicPtr<&'static str>) -> Option<&'static str> {
    // SAFETY: it is null, or came from a reference that lives for ever.
    unsafe { slot.load(Relaxed).as_ref() }.copied()
}

/// The function that any thread entered last.
pub(crate) fn latest_call() -> Option<&'static str> {
    name_in(&LATEST)
}

/// The function that this thread is in.
pub(crate) fn own_call() -> Option<&'static str> {
    match (is_threaded(), is_first_thread()) {
        (false, _) => latest_call(),
        (true, true) => name_in(&OF_FIRST_THREAD),
        (true, false) => OWN.get(),
    }
}
