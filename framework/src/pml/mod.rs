//! The point-to-point messaging layer (PML): it matches sends with receives and moves their data.
//!
//! A [`Pml`] is one of two components on a common `base`. `ob1` matches in software and sends frames
//! through the BML; `cm` hands whole messages to a fabric that matches them itself. `dispatch`
//! passes each call to the one that `init` chose, and `upcalls` passes it what modules deliver.
//!
//! The layer owns no socket and no clock, and never blocks, so tests can run it on simulated rails.

mod base;
mod cm;
mod dispatch;
mod ob1;
mod upcalls;

pub(crate) use base::{Awaited, Contexts, Envelope, Owner, Pattern, Pending, RequestId, Requests};
pub use base::{Fault, Status, WaitReason, may_have_faults};
pub(crate) use dispatch::{Choice, Pml};
pub(crate) use upcalls::{poll_module, sink_of};
