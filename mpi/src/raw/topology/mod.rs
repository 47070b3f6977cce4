//! The shapes of process topologies, as plain values. `comm/topology.rs` makes communicators that
//! have one, and never reorders their ranks.

mod cartesian;
mod dims;
mod graph;

pub use cartesian::Cartesian;
pub use dims::dims_create;
pub(super) use graph::check_ranks;
pub use graph::{DistGraph, Edges, Graph};

/// How a communicator's ranks are connected.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topology {
    /// A grid.
    Cartesian(Cartesian),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A graph of which each rank knows its own edges.
    DistGraph(DistGraph),
}
