//! All of MPI's behaviour, untyped and free of any ABI. The C libraries and the safe API both sit
//! on it.
//!
//! Calls return their errors; a binding passes them to the right [`Errhandler`]. Ranks and tags are
//! `i32`, with special values such as [`PROC_NULL`]. Unless the thread level is
//! [`Multiple`](ThreadLevel::Multiple), calls from different threads must not overlap.
//!
//! The modules are layers. Errors, statuses, groups and the shapes of topologies are at the bottom,
//! with the protocols of `ft`, and `comm` is built on them. Above that are `request`, `dpm` and `world`, and then `p2p`,
//! `collectives`, `window` and `file`.

#![deny(unsafe_code)]

mod attributes;
#[allow(unsafe_code)]
mod collectives;
#[allow(unsafe_code)]
mod comm;
pub mod controls;
mod dpm;
mod environment;
mod errhandler;
pub(crate) mod error;
#[allow(unsafe_code)]
pub mod file;
#[allow(unsafe_code)]
mod ft;
mod group;
#[allow(unsafe_code)]
mod group_comm;
mod hardware;
mod info;
mod mutex;
#[allow(unsafe_code)]
mod p2p;
#[allow(unsafe_code)]
mod request;
#[allow(unsafe_code)]
mod runtime;
#[allow(unsafe_code)]
mod send_buffer;
mod session;
mod status;
#[allow(unsafe_code)]
mod timer;
mod topology;
pub mod user_errors;
#[allow(unsafe_code)]
mod window;
#[allow(unsafe_code)]
mod world;

pub use attributes::{Attributes, Keyval};
pub use collectives::{Blocks, Collective, Neighbors, Operands, Root};
pub use comm::{Comm, SplitType, parent};
pub use dpm::{Program, close_port, look_up_name, open_port, publish_name, unpublish_name};
pub use environment::{VERSION, library_version, processor_name};
pub use errhandler::{Errhandler, UserHandler};
pub use error::{Class, Error, FtClass, Result};
pub use file::{Elements, File};
pub use group::{Comparison, Group};
pub use hardware::hardware_info;
pub use info::Info;
pub use p2p::{Message, Partitioned, SendMode};
pub use request::{Callbacks, Completer, Glance, Operation, Request, RequestList, Selected};
pub use runtime::{Config, ThreadLevel, is_finalized, job};
pub use send_buffer::{Attachment, SendBuffer};
pub use session::Session;
pub use status::{ANY_SOURCE, ANY_TAG, PROC_NULL, Status, TAG_UB};
pub use timer::{wtick, wtime};
pub use topology::{Cartesian, DistGraph, Edges, Graph, Topology, dims_create};
pub use trunkline_datatype as datatype;
pub use trunkline_datatype::{Buffer, Datatype, Op};
pub use trunkline_framework::{Guarded, Job, Peer, Rail, Route, is_threaded, progress, wait_as};
pub use trunkline_framework::{abort, profile, survives_deaths, watchdog::enter};
pub use trunkline_framework::{counters, max_tag};
pub use window::{Flavor, LockKind, Segment, Target, Window};
pub use world::{comm_self, finalize, init, is_initialized, is_thread_main, thread_level, world};
#[cfg(fuzzing)]
pub use {comm::fuzz_card_exchange, window::fuzz_operations};
