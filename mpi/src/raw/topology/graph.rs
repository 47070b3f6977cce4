//! Graphs, whole and distributed.

use crate::raw::Result;
use crate::raw::error::fail;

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
        let start = *self.index[..rank as usize].last().unwrap_or(&0);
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

pub(in crate::raw) fn check_ranks(ranks: &[i32], nodes: usize) -> Result<()> {
    match ranks.iter().find(|&&rank| rank as usize >= nodes) {
        Some(rank) => fail!(Rank, "there is no rank {rank} in a graph of {nodes}"),
        None => Ok(()),
    }
}

impl Edges {
    pub(in crate::raw) fn check(&self, nodes: usize) -> Result<()> {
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

    pub(in crate::raw) fn push(&mut self, rank: u64, weight: u64) {
        self.ranks.push(rank as i32);
        if let Some(weights) = &mut self.weights {
            weights.push(weight as i32);
        }
    }
}
