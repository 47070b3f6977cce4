//! The names that earlier releases gave to public items, kept for the programs that use them.

#![doc(hidden)]

use std::ops::Range;

use mca_params::{Error, Registry};
use trunkline_datatype::Buffer;

pub use crate::CallId as Ticket;
use crate::Collective::*;
use crate::{Blocks, Call, Coll, Neighbors, Reduction, Result, Root};

pub fn declare_parameters_in(registry: &mut Registry) -> std::result::Result<(), Error> {
    crate::list_components(registry).map(drop)
}

macro_rules! ids {
    ($($old:ident => $new:ident),*) => {$(pub fn $old(&self) -> Ticket { self.$new() })*};
}

#[doc(hidden)]
impl Coll {
    ids!(ticket => next_id, neighbor_ticket => neighbor_id, persistent_ticket => persistent_id);
}

macro_rules! calls {
    ($this:ident; $($name:ident($($argument:ident: $type:ty),*) $collective:expr;)*) => {$(
        pub async unsafe fn $name($this, $($argument: $type),*) -> Result {
            let collective = $collective;
            // SAFETY: the caller keeps the crate's contract.
            unsafe { $this.run(&collective).await }
        }
    )*};
}

#[doc(hidden)]
impl Call<'_> {
    pub async fn barrier(self) -> Result {
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&Barrier).await }
    }

    calls! { self;
        bcast(data: &Buffer, root: Root) Bcast(data.clone(), root);
        gather(own: Option<&Buffer>, all: &Blocks, to: Root) Gather(own.cloned(), all.clone(), to);
        scatter(all: &Blocks, to: Option<&Buffer>, by: Root) Scatter(all.clone(), to.cloned(), by);
        allgather(own: Option<&Buffer>, all: &Blocks) Allgather(own.cloned(), all.clone());
        alltoall(sent: Option<&Blocks>, all: &Blocks) Alltoall(sent.cloned(), all.clone());
        reduce(all: &Reduction<'_>, root: Root) Reduce(all.into(), root);
        allreduce(all: &Reduction<'_>) Allreduce(all.into());
        scan(all: &Reduction<'_>) Scan(all.into());
        exscan(all: &Reduction<'_>) Exscan(all.into());
        reduce_scatter(all: &Reduction<'_>, share: impl Fn(usize) -> Range<usize>)
            ReduceScatter(all.into(), (0..self.local_size()).map(share).collect());
        neighbor_exchange(edges: &Neighbors, sent: impl Fn(usize) -> Buffer, all: &Blocks) {
            let sent = Blocks::Listed((0..edges.destinations.len()).map(sent).collect());
            NeighborAlltoall(edges.clone(), sent, all.clone())
        };
    }
}
