//! The BTL management layer (BML): it turns the modules that reach a peer into one reliable pipe.
//!
//! The PML asks the [`Bml`] for a peer's [`Endpoint`]. Ordered frames sent there arrive once and in
//! order, whichever links break, and cost credit that the receiver grants. Bulk data is striped
//! over all chosen links, or read by RDMA. What ends later comes back as an [`Event`].
//!
//! | File | Owns |
//! |---|---|
//! | `table` | The modules, and every peer's endpoint |
//! | `endpoint` | One peer's pipe and transfers |
//! | `pipe` | Its connection, its queue of control frames and its timers |
//! | `links`, `route` | The ranking and health of its links, and how users see them |
//! | `reliable`, `replay` | Sequence numbers, acknowledgements and failover |
//! | `window`, `burst` | Credit, and which frames may share a system call |
//! | `bulk_send`, `bulk_receive`, `stripe` | Large transfers in chunks |
//! | `rdma`, `keys`, `rdma_source`, `rdma_queue`, `rdma_piece` | Large transfers by RDMA |
//! | `batches` | One-sided operations that are under way |
//! | `deferred` | What upcalls leave to be done once their module has returned |

mod batches;
mod bulk_receive;
mod bulk_send;
mod burst;
mod deferred;
mod endpoint;
mod keys;
mod links;
mod pipe;
mod rdma;
mod rdma_piece;
mod rdma_queue;
mod rdma_source;
mod reliable;
mod replay;
mod route;
mod stripe;
mod table;
mod window;

pub(crate) use bulk_receive::BulkTarget;
pub(crate) use burst::LONGEST_HELD;
pub(crate) use deferred::{Delivery, Event};
pub(crate) use endpoint::Endpoint;
pub(crate) use keys::Keys;
pub(crate) use links::Transports;
pub(crate) use pipe::Pipe;
pub(crate) use rdma::{PieceRequest, Rdma, RdmaOwner};
pub(crate) use rdma_source::RdmaSources;
pub(crate) use reliable::Settings;
pub use route::{Rail, Route};
pub(crate) use table::Bml;
