//! MPI for Rust.

pub mod raw;
