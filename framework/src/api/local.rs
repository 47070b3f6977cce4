//! State that a layer above the framework keeps once for each runtime.

use crate::runtime::Runtime;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Acquire;

/// Like a `LazyLock` in a `static`, but each [`Runtime`] has its own value, and drops it.
pub struct RuntimeLocal<T> {
    /// The current runtime's value, or null if it has none yet.
    cache: AtomicPtr<()>,
    make: fn() -> T,
}

impl<T: Send + Sync + 'static> RuntimeLocal<T> {
    /// `make` runs at a runtime's first use of the value. If threads race, one result is kept.
    pub const fn new(make: fn() -> T) -> Self {
        Self {
            cache: AtomicPtr::new(ptr::null_mut()),
            make,
        }
    }

    /// The current runtime's value.
    #[inline(always)]
    pub fn get(&'static self) -> &'static T {
        let mut value = self.cache.load(Acquire);
        if value.is_null() {
            value = self.first_use();
        }
        // SAFETY: the cache holds only a `T` that the current runtime owns. The process's runtime
        // lives for ever, and the caller of `Runtime::enter` keeps references from outliving another.
        unsafe { &*value.cast() }
    }

    #[cold]
    #[inline(never)]
    fn first_use(&'static self) -> *mut () {
        (Runtime::current().locals).insert(&self.cache, Arc::new((self.make)()))
    }
}
