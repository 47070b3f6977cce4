//! MPI-IO on POSIX files.
//!
//! `handle` opens a [`File`], and `access` reads and writes it. A [`View`] turns a range of a
//! process's data into extents of the file (`tiling`). `storage` moves them for one process, and
//! `two_phase` for all together.

mod access;
mod file_comm;
mod handle;
mod hints;
mod lustre;
mod mode;
mod pattern;
mod pointers;
mod representation;
mod shared;
mod staging;
mod storage;
mod tiling;
mod two_phase;
mod view;

pub use access::{Direction, Place};
pub use handle::File;
pub use mode::AccessMode;
pub use pointers::Whence;
pub use representation::{Converter, Elements, register_representation};
pub use view::View;
