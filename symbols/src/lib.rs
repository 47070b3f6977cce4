//! Turns a process's stack into functions, files and lines.
//!
//! A rank only collects addresses, with [`capture`]. An [`ObjectMap`] makes each a [`CodeAddress`],
//! which means the same in every process. The feature `resolve` adds the `Symbolizer`, which finds
//! the [`Frame`]s of an address and can unwind the stack of another process.

mod frame;
mod maps;
mod memory;
#[cfg(feature = "resolve")]
mod object_file;
pub mod python;
#[cfg(feature = "resolve")]
mod registers;
#[cfg(feature = "resolve")]
mod symbolizer;
#[cfg(feature = "resolve")]
mod unwind;

pub use frame::{CodeAddress, Frame};
pub use maps::ObjectMap;
pub use memory::Memory;
#[cfg(feature = "resolve")]
pub use {registers::Registers, symbolizer::Symbolizer};

/// The calling thread's return addresses, innermost first, as far as `room` holds them.
pub fn capture(room: &mut [usize]) -> &[usize] {
    // SAFETY: it writes at most that many pointers.
    let count = unsafe { libc::backtrace(room.as_mut_ptr().cast(), room.len() as i32) };
    &room[..count as usize]
}
