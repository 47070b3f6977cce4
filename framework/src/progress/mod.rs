//! Makes progress on behalf of calls: it polls the worker, runs tasks, and waits without wasting the
//! processor.
//!
//! A call that must wait uses [`wait_for`] or one of its relatives. A call that need not calls
//! [`tick`], so that a rank serves its peers whichever call it loops on. While the program computes,
//! the progress `thread` does so.

mod rounds;
mod sleep;
mod tasks;
pub(crate) mod thread;
mod timer;
mod wait;

pub use rounds::{flush, note_activity, progress, progress_for, tick, tick_in_burst, yield_now};
pub(crate) use rounds::{poll_if_overdue, test};
pub use sleep::about_to_sleep;
pub use tasks::{on_program_threads, polled_always, spawn, spawn_async, spawn_woken};
pub use thread::has_progress_thread;
pub use timer::WaitTimer;
pub(crate) use wait::{await_pml, await_sockets, spin, wait_on_pml};
pub use wait::{block_on, block_on_as, wait_as, wait_at_most, wait_for};
