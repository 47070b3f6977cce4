//! The openib transport on the stand-in libibverbs, and the stand-in itself.

mod programs;
mod stand_in;
