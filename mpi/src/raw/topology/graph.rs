//! Graphs, whole and distributed.

use std::collections::BTreeMap;
use std::sync::Arc;

use trunkline_framework::block_on;

use super::Topology;
use crate::raw::error::fail;
use crate::raw::meeting::Meeting;
use crate::raw::{Comm, Result};

/// A graph as adjacency lists laid end to end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Graph {
    index: Vec<i32>,
    edges: Vec<i32>,
}

impl Graph {
    /// A graph in which the neighbours of node `i` end at `edges[index[i]]`.
    pub fn new(index: &[i32], edges: &[i32]) -> Result<Self> {
        let total = index.last().map_or(0, |&last| last as usize);
        if !index.is_sorted() || index.first().is_some_and(|&end| end < 0) || total != edges.len() {
            fail!(
                Arg,
                "a graph's index must ascend from zero to the number of edges"
            );
        }
        check_ranks(edges, index.len())?;
        Ok(Self {
            index: index.to_vec(),
            edges: edges.to_vec(),
        })
    }

    /// Where each node's neighbours end.
    pub fn index(&self) -> &[i32] {
        &self.index
    }

    /// All nodes' neighbours.
    pub fn edges(&self) -> &[i32] {
        &self.edges
    }

    /// The neighbours of one node.
    pub fn neighbors(&self, rank: i32) -> Result<&[i32]> {
        check_ranks(&[rank], self.index.len())?;
        let start = if rank == 0 {
            0
        } else {
            self.index[rank as usize - 1]
        };
        Ok(&self.edges[start as usize..self.index[rank as usize] as usize])
    }
}

/// The far ends of some edges.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Edges {
    /// Their ranks.
    pub ranks: Vec<i32>,
    /// One weight for each, unless the graph is unweighted.
    pub weights: Option<Vec<i32>>,
}

/// One rank's part of a distributed graph.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DistGraph {
    /// The edges that end here.
    pub sources: Edges,
    /// The edges that start here.
    pub destinations: Edges,
}

impl DistGraph {
    /// Whether weights were given.
    pub fn is_weighted(&self) -> bool {
        self.sources.weights.is_some() || self.destinations.weights.is_some()
    }
}

fn check_ranks(ranks: &[i32], nodes: usize) -> Result<()> {
    match ranks.iter().find(|&&rank| rank as usize >= nodes) {
        Some(rank) => fail!(Rank, "there is no rank {rank} in a graph of {nodes}"),
        None => Ok(()),
    }
}

impl Edges {
    fn check(&self, nodes: usize) -> Result<()> {
        if let Some(weights) = &self.weights
            && (weights.len() != self.ranks.len() || weights.iter().any(|&weight| weight < 0))
        {
            fail!(
                Arg,
                "every edge needs one weight, which must not be negative"
            );
        }
        check_ranks(&self.ranks, nodes)
    }

    fn push(&mut self, rank: u64, weight: u64) {
        self.ranks.push(rank as i32);
        if let Some(weights) = &mut self.weights {
            weights.push(weight as i32);
        }
    }
}

impl Comm {
    /// A communicator with a graph. Ranks beyond its size get none.
    pub fn graph_create(&self, graph: Graph) -> Result<Option<Arc<Self>>> {
        let color = self.map_onto(graph.index.len())?.map(|_| 0);
        self.divide(color, 0, Some(Topology::Graph(graph)))
    }

    /// A communicator with a graph of which each rank gives its own edges.
    pub fn dist_graph_create_adjacent(&self, graph: DistGraph) -> Result<Arc<Self>> {
        self.require_intra()?;
        graph.sources.check(self.size())?;
        graph.destinations.check(self.size())?;
        self.with_topology(0, Topology::DistGraph(graph))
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
        let starts = sources
            .iter()
            .zip(degrees)
            .flat_map(|(&from, &n)| std::iter::repeat_n(from, n));
        let mut parcels = BTreeMap::<u32, Vec<u64>>::new();
        for (edge, (from, &to)) in starts.zip(&destinations.ranks).enumerate() {
            let weight = destinations
                .weights
                .as_ref()
                .map_or(0, |weights| weights[edge]);
            for end in std::iter::once(from).chain((to != from).then_some(to)) {
                parcels
                    .entry(end as u32)
                    .or_default()
                    .extend([from, to, weight].map(|n| n as u64));
            }
        }
        let meeting = Meeting::new(self.group(), self.next_occasion())?;
        let received = block_on(meeting.deliver(&Vec::from_iter(parcels)))?.concat();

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
        self.with_topology(0, Topology::DistGraph(graph))
    }
}
