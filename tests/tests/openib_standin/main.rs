//! The openib transport on the stand-in libibverbs, and the stand-in itself.

mod changes;
mod limits;
mod patterns;
mod programs;
mod rings;
mod silence;
mod sites;
mod stand_in;
mod windows;
