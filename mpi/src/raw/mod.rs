//! All of MPI's behaviour, untyped and free of any ABI. The C libraries and the safe API both sit
//! on it.
//!
//! Calls return their errors; a binding passes them to the right [`Errhandler`]. Ranks and tags
//! are `i32`, with the special values below. Unless the thread level is
//! [`Multiple`](ThreadLevel::Multiple), calls from different threads must not overlap.

#![deny(unsafe_code)]

mod attributes;
#[allow(unsafe_code)]
mod collectives;
#[allow(unsafe_code)]
mod comm;
pub mod controls;
mod environment;
mod errhandler;
pub(crate) mod error;
#[allow(unsafe_code)]
pub mod file;
mod group;
mod hardware;
mod info;
mod joining;
#[allow(unsafe_code)]
mod meeting;
#[allow(unsafe_code)]
mod p2p;
#[allow(unsafe_code)]
mod request;
#[allow(unsafe_code)]
mod runtime;
mod session;
mod status;
mod topology;
pub mod user_errors;
#[allow(unsafe_code)]
mod window;

pub use attributes::{Attributes, Keyval};
pub use collectives::{Blocks, Collective, Neighbors, Operands, Root};
pub use comm::{Comm, SplitType, parent};
pub use environment::{VERSION, library_version, processor_name, wtick, wtime};
pub use errhandler::{Errhandler, UserHandler};
pub use error::{Class, Error, Result};
pub use file::{Elements, File};
pub use group::{Comparison, Group};
pub use hardware::hardware_info;
pub use info::Info;
pub use joining::{Program, close_port, look_up_name, open_port, publish_name, unpublish_name};
pub use p2p::{Attachment, Message, Partitioned, SendBuffer, SendMode};
pub use request::{Callbacks, Completer, Operation, Request, RequestList, Selected};
pub use runtime::{
    Config, ThreadLevel, abort, comm_self, finalize, init, is_finalized, is_initialized,
    is_thread_main, job, thread_level, world,
};
pub use session::Session;
pub use status::Status;
pub use topology::{Cartesian, DistGraph, Edges, Graph, Topology, dims_create};
pub use trunkline_datatype as datatype;
pub use trunkline_datatype::{Buffer, Datatype, Op};
pub use trunkline_framework::watchdog::enter;
pub use trunkline_framework::{Guarded, Job, Peer, Rail, Route, is_threaded, progress, wait_as};
pub use window::{Flavor, LockKind, Segment, Target, Window};
#[cfg(fuzzing)]
pub use {joining::fuzz_introductions, window::fuzz_order};

/// Receives from any rank.
pub const ANY_SOURCE: i32 = trunkline_framework::ANY;
/// Receives a message with any tag.
pub const ANY_TAG: i32 = trunkline_framework::ANY;
/// A rank with which communication succeeds at once and moves nothing.
pub const PROC_NULL: i32 = -3;
/// The largest tag.
pub const TAG_UB: i32 = i32::MAX;
