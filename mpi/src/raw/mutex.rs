//! Taking the standard library's mutexes, which guard what any thread may use before MPI starts.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing here is left half changed by a panic, so poisoning means nothing.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
