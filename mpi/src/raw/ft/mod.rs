//! The protocols of User-Level Failure Mitigation: revocation and agreement.
//!
//! The launcher is the failure detector. It tells every rank of each death and never errs, and a rank
//! ignores those that it knows to be dead. `revocation` and `consensus` are state machines over the
//! ranks of a `tree`, and do no input or output. A `record` joins them to one communicator. The
//! `service` keeps the records, and runs them in the background on what its `mailbox` brings, so a rank
//! answers for a communicator that it is not using, or has freed.

mod ballot;
mod consensus;
mod mailbox;
mod record;
mod revocation;
mod roster;
mod service;
mod tree;

pub(super) use ballot::Ballot;
pub(super) use roster::Roster;
pub(super) use service::{Member, attach, start, stop};
