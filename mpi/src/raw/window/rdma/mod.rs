//! Passive epochs that need no call in the target, as in Open MPI's osc/rdma.
//!
//! An origin reads and writes the target's `memory` through the adapter. The locks lie beside it in a
//! `lock_table`, which origins take by `contender` and the target's host through its `gate`. Those
//! locks use only reads and writes: an adapter's atomics are seldom atomic against a processor or
//! another adapter, and cannot be repeated after a lost rail. They serve only windows that ask for
//! `atomics`.
//!
//! | File | Job |
//! |---|---|
//! | `policy` | The user's settings, and when messages are cheaper |
//! | `setup`, `exposure` | Making a window; what a target registers and tells |
//! | `remote`, `locks`, `memory` | An origin's accesses to one target, its locks, and single steps |
//! | `local`, `atomics` | Updates by the ranks that address a segment, and by the adapter's atomics |
//! | `lock_table`, `contender`, `gate`, `wakes` | The locks, and messages to those who sleep on them |

pub(super) mod atomics;
mod contender;
pub(super) mod exposure;
pub(super) mod gate;
pub(super) mod local;
mod lock_table;
mod locks;
mod memory;
pub(super) mod policy;
pub(super) mod remote;
pub(super) mod setup;
pub(super) mod wakes;
