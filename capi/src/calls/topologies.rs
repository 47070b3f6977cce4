//! Process topologies.

use std::sync::Arc;

use trunkline::raw::{self, Comm, DistGraph, Edges, Graph, Info, Result, Topology};

use crate::abi::Constant;
use crate::abi::constants::*;
use crate::argument::Array;
use crate::kinds::{Flag, Int, Rank, Size, Weights};

pub fn kind(comm: &Comm) -> Constant {
    match comm.topology() {
        None => UNDEFINED,
        Some(Topology::Cartesian(_)) => CART,
        Some(Topology::Graph(_)) => GRAPH,
        Some(Topology::DistGraph(_)) => DIST_GRAPH,
    }
}

pub fn dims_create(nodes: i32, count: usize, dims: Array<Int>) -> Result<()> {
    let mut lengths = dims.read(count)?;
    raw::dims_create(nodes, &mut lengths)?;
    dims.write(count, lengths)
}

pub fn dimensions(comm: &Comm) -> Result<usize> {
    Ok(comm.cartesian()?.dims().len())
}

pub fn cart_get(
    comm: &Comm,
    room: usize,
    dims: Array<Size>,
    periods: Array<Flag>,
    coords: Array<Size>,
) -> Result<()> {
    let grid = comm.cartesian()?;
    dims.write(room, grid.dims().iter().copied())?;
    periods.write(room, grid.periods().iter().copied())?;
    cart_coords(comm, comm.rank(), room, coords)
}

pub fn cart_coords(comm: &Comm, rank: i32, room: usize, coords: Array<Size>) -> Result<()> {
    coords.write(room, comm.cartesian()?.coords(rank)?)
}

pub fn read_graph(index: &[i32], edges: Array<Rank>) -> Result<Graph> {
    let count = index.last().map_or(0, |&end| end.max(0) as usize);
    Graph::new(index, &edges.read(count)?)
}

pub fn graph_size(comm: &Comm) -> Result<(usize, usize)> {
    comm.graph()
        .map(|graph| (graph.index().len(), graph.edges().len()))
}

pub fn graph_get(
    comm: &Comm,
    index_room: usize,
    edge_room: usize,
    index: Array<Size>,
    edges: Array<Rank>,
) -> Result<()> {
    let graph = comm.graph()?;
    index.write(index_room, graph.index().iter().copied())?;
    edges.write(edge_room, graph.edges().iter().copied())
}

fn read_edges(ranks: Vec<i32>, weights: Weights) -> Result<Edges> {
    Ok(Edges {
        weights: weights.get(ranks.len())?,
        ranks,
    })
}

pub fn dist_graph_create(
    comm: &Comm,
    sources: Vec<i32>,
    degrees: Vec<usize>,
    destinations: Array<Rank>,
    weights: Weights,
    _: &Info,
    _reorder: bool,
) -> Result<Arc<Comm>> {
    let destinations = read_edges(destinations.read(degrees.iter().sum())?, weights)?;
    comm.dist_graph_create(&sources, &degrees, &destinations)
}

pub fn dist_graph_create_adjacent(
    comm: &Comm,
    sources: Vec<i32>,
    source_weights: Weights,
    destinations: Vec<i32>,
    destination_weights: Weights,
    _: &Info,
    _reorder: bool,
) -> Result<Arc<Comm>> {
    comm.dist_graph_create_adjacent(DistGraph {
        sources: read_edges(sources, source_weights)?,
        destinations: read_edges(destinations, destination_weights)?,
    })
}

pub fn dist_graph_degrees(comm: &Comm) -> Result<(usize, usize, bool)> {
    let graph = comm.dist_graph()?;
    Ok((
        graph.sources.ranks.len(),
        graph.destinations.ranks.len(),
        graph.is_weighted(),
    ))
}

pub fn dist_graph_neighbors(
    comm: &Comm,
    source_room: usize,
    sources: Array<Rank>,
    source_weights: Weights,
    destination_room: usize,
    destinations: Array<Rank>,
    destination_weights: Weights,
) -> Result<()> {
    let write = |edges: &Edges, room, ranks: Array<Rank>, weights: Weights| {
        ranks.write(room, edges.ranks.iter().copied())?;
        weights.set(room, edges.weights.as_deref())
    };
    let graph = comm.dist_graph()?;
    write(&graph.sources, source_room, sources, source_weights)?;
    write(
        &graph.destinations,
        destination_room,
        destinations,
        destination_weights,
    )
}
