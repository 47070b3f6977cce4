//! Making communicators that have a process topology, and asking them for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use trunkline_framework::block_on;

use super::Comm;
use crate::raw::Result;
use crate::raw::error::fail;
use crate::raw::group_comm::GroupComm;
use crate::raw::topology::{Cartesian, DistGraph, Edges, Graph, Topology, check_ranks};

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
    /// A grid's edges give [`PROC_NULL`](crate::raw::PROC_NULL).
    pub fn neighbors(&self) -> Result<(Vec<i32>, Vec<i32>)> {
        let both = match self.topology() {
            Some(Topology::Cartesian(grid)) => grid.neighbors(self.rank())?,
            Some(Topology::Graph(graph)) => graph.neighbors(self.rank())?.to_vec(),
            Some(Topology::DistGraph(graph)) => {
                let graph = graph.clone();
                return Ok((graph.sources.ranks, graph.destinations.ranks));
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

    /// A communicator with a grid. Ranks beyond its size get none.
    pub fn cart_create(&self, grid: Cartesian) -> Result<Option<Arc<Self>>> {
        let color = self.map_onto(grid.size())?.map(|_| 0);
        self.divide(color, 0, Some(Topology::Cartesian(grid)))
    }

    /// The slice of the grid through this rank, along the dimensions marked in `keep`.
    pub fn cart_sub(&self, keep: &[bool]) -> Result<Arc<Self>> {
        let (slice, first) = self.cartesian()?.slice(self.rank(), keep)?;
        self.own_part(first as u64, Some(Topology::Cartesian(slice)))
    }

    /// A communicator with a graph. Ranks beyond its size get none.
    pub fn graph_create(&self, graph: Graph) -> Result<Option<Arc<Self>>> {
        let color = self.map_onto(graph.index().len())?.map(|_| 0);
        self.divide(color, 0, Some(Topology::Graph(graph)))
    }

    /// A communicator with a graph of which each rank gives its own edges.
    pub fn dist_graph_create_adjacent(&self, graph: DistGraph) -> Result<Arc<Self>> {
        self.require_intra()?;
        graph.sources.check(self.size())?;
        graph.destinations.check(self.size())?;
        self.own_part(0, Some(Topology::DistGraph(graph)))
    }

    /// A communicator with a graph of which each rank gives any edges: `degrees[i]` of the
    /// `destinations`, in turn, start at `sources[i]`.
    pub fn dist_graph_create(
        &self,
        sources: &[i32],
        degrees: &[usize],
        destinations: &Edges,
    ) -> Result<Arc<Self>> {
        self.require_intra()?;
        check_ranks(sources, self.size())?;
        destinations.check(self.size())?;
        if sources.len() != degrees.len()
            || degrees.iter().sum::<usize>() != destinations.ranks.len()
        {
            fail!(
                Arg,
                "each source needs a degree, and the degrees must add up to the edges"
            );
        }
        let repeat = |(&from, &degree)| std::iter::repeat_n(from, degree);
        let starts = sources.iter().zip(degrees).flat_map(repeat);
        let mut messages = BTreeMap::<u32, Vec<u64>>::new();
        for (edge, (from, &to)) in starts.zip(&destinations.ranks).enumerate() {
            let weight = destinations.weights.as_ref().map_or(0, |all| all[edge]);
            for end in std::iter::once(from).chain((to != from).then_some(to)) {
                let message = messages.entry(end as u32).or_default();
                message.extend([from, to, weight].map(|n| n as u64));
            }
        }
        let group_comm = GroupComm::new(self.group(), self.next_call_id())?;
        let received = block_on(group_comm.sparse_alltoall(&Vec::from_iter(messages)))?.concat();

        let none = Edges {
            ranks: Vec::new(),
            weights: destinations.weights.as_ref().map(|_| Vec::new()),
        };
        let mut graph = DistGraph {
            sources: none.clone(),
            destinations: none,
        };
        for &[from, to, weight] in received.as_chunks().0 {
            if to == self.rank() as u64 {
                graph.sources.push(from, weight);
            }
            if from == self.rank() as u64 {
                graph.destinations.push(to, weight);
            }
        }
        self.own_part(0, Some(Topology::DistGraph(graph)))
    }
}
