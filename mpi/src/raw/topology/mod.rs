//! Process topologies. Ranks are never reordered.

mod cartesian;
mod dims;
mod graph;

pub use cartesian::Cartesian;
pub use dims::dims_create;
pub use graph::{DistGraph, Edges, Graph};

use super::error::fail;
use super::{Comm, Result};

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

impl Comm {
    /// The grid, which it must have.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => fail!(Topology, "the communicator has no Cartesian topology"),
        }
    }

    /// The graph, which it must have.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => fail!(Topology, "the communicator has no graph topology"),
        }
    }

    /// The distributed graph, which it must have.
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        match self.topology() {
            Some(Topology::DistGraph(graph)) => Ok(graph),
            _ => fail!(
                Topology,
                "the communicator has no distributed graph topology"
            ),
        }
    }

    /// The sources and destinations of neighbourhood collectives, in the order of their blocks.
    /// A grid's edges give [`PROC_NULL`](super::PROC_NULL).
    pub fn neighbors(&self) -> Result<(Vec<i32>, Vec<i32>)> {
        let both = match self.topology() {
            Some(Topology::Cartesian(grid)) => grid.neighbors(self.rank())?,
            Some(Topology::Graph(graph)) => graph.neighbors(self.rank())?.to_vec(),
            Some(Topology::DistGraph(graph)) => {
                return Ok((
                    graph.sources.ranks.clone(),
                    graph.destinations.ranks.clone(),
                ));
            }
            None => fail!(Topology, "the communicator has no topology"),
        };
        Ok((both.clone(), both))
    }

    /// This process's rank in a topology of `nodes` ranks, if it has one.
    pub fn map_onto(&self, nodes: usize) -> Result<Option<i32>> {
        self.require_intra()?;
        if nodes > self.size() {
            fail!(
                Arg,
                "the topology has {nodes} ranks, but the communicator only {}",
                self.size()
            );
        }
        Ok(Some(self.rank()).filter(|&rank| (rank as usize) < nodes))
    }
}
