//! State that a layer above the framework keeps once for each runtime.

use std::ops::Deref;
use std::sync::LazyLock;

/// Like a [`LazyLock`] in a `static`, but each runtime has its own value.
pub struct RuntimeLocal<T>(LazyLock<T>);

impl<T> RuntimeLocal<T> {
    /// `make` runs at a runtime's first use of the value.
    pub const fn new(make: fn() -> T) -> Self {
        Self(LazyLock::new(make))
    }

    /// The current runtime's value.
    #[inline(always)]
    pub fn get(&'static self) -> &'static T {
        self.0.deref()
    }
}
