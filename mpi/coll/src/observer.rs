//! Shows a simulator how the collectives use memory. Without the feature `observed` it costs nothing.

use trunkline_datatype::Buffer;

/// A use of memory, shared or private. Data with gaps has the address 0.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "observed"), expect(dead_code))]
pub enum Access {
    /// A look at a shared word, and whether it has the awaited value.
    Look(usize, bool),
    /// A store to a shared word.
    Store(usize),
    /// A copy from one address to another, of so many bytes.
    Copy(usize, usize, usize),
    /// A reduction of two operands into a result, of so many bytes each.
    Combine([usize; 2], usize, usize),
}

impl Access {
    pub(crate) fn store<T>(word: &T) -> Self {
        Self::Store(std::ptr::from_ref(word).addr())
    }

    pub(crate) fn look<T>(word: &T, is_awaited: bool) -> Self {
        Self::Look(std::ptr::from_ref(word).addr(), is_awaited)
    }
}

pub(crate) fn address_of(data: &Buffer) -> usize {
    data.as_contiguous().map_or(0, <*mut u8>::addr)
}

/// The function that is shown every [`Access`].
#[cfg(feature = "observed")]
pub static OBSERVER: std::sync::OnceLock<fn(Access)> = std::sync::OnceLock::new();

#[inline(always)]
pub(crate) fn observe(_access: impl FnOnce() -> Access) {
    #[cfg(feature = "observed")]
    OBSERVER.get().inspect(|observer| observer(_access()));
}
