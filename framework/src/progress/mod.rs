//! Drives modules, protocol and background tasks, and waits without wasting the processor.

mod engine;
mod home;
mod outside;
mod pace;
mod sleep;
mod tasks;
mod vigil;
mod wait;

pub use engine::generation;
pub(crate) use engine::{Engine, with_engine};
pub(crate) use home::settle_at;
pub use outside::wait_at_most;
pub(crate) use outside::{await_sockets, wait_outside};
pub use sleep::about_to_sleep;
pub use tasks::{polled_always, spawn, spawn_woken};
pub(crate) use wait::{Patience, catch_up, wait_on_protocol};
pub use wait::{
    block_on, block_on_as, flush, note_activity, progress, progress_for, tick, tick_in_burst,
    wait_as, wait_for,
};
