//! Collectives among the ranks of one host, through flags and buffers that they all map.
//!
//! The algorithms are flat: a rank posts once per step and reads the others' posts. With a core
//! each, a step costs one trip of a cache line; with fewer cores than ranks, each rank has to run
//! only once per step.

mod board;
mod copy;
mod reduce;
mod region;
mod shuttles;

pub(crate) use board::Board;
