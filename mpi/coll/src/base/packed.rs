//! Gather, scatter and allgather of blocks that follow each other in memory, and whose sizes all ranks
//! know. Any run of them is sent where it lies.

use trunkline_datatype::Buffer;

use super::binomial::Knomial;
use super::comm::{CollComm, RequestSet};
use crate::model::digits;
use crate::scratch::{Scratch, bytes};
use crate::{Blocks, Result};

#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    pub base: *mut u8,
    /// The offset of a rank's block; one past the last rank, their total size.
    pub start: &'a dyn Fn(usize) -> usize,
}

impl Packed<'_> {
    pub fn block(&self, rank: usize) -> Buffer {
        bytes(self.base, (self.start)(rank)..(self.start)(rank + 1))
    }
}

impl CollComm<'_> {
    /// The blocks of `count` ranks from `distance` places up the ring. They are two runs if they wrap.
    fn runs(&self, all: Packed, distance: usize, count: usize) -> [Buffer; 2] {
        let first = self.after(distance);
        let (end, wrapped) = (
            self.size.min(first + count),
            (first + count).saturating_sub(self.size),
        );
        [first..end, 0..wrapped]
            .map(|it| bytes(all.base, (all.start)(it.start)..(all.start)(it.end)))
    }

    fn send_runs(&self, to: usize, runs: [Buffer; 2], requests: &mut RequestSet) {
        (runs.iter()).for_each(|run| requests.add(self.start_send_block(to, run)));
    }

    fn receive_runs(&self, from: usize, runs: [Buffer; 2], requests: &mut RequestSet) {
        (runs.iter()).for_each(|run| requests.add(self.start_receive_block(from, run)));
    }

    /// Room in `scratch` for the blocks that pass through this rank in a gather or a scatter.
    pub fn room_for_subtree<'p>(
        &self,
        start: &'p dyn Fn(usize) -> usize,
        (root, radix): (usize, usize),
        scratch: &mut Scratch,
    ) -> Packed<'p> {
        let (first, end) = match self.rank + Knomial::new(self, root, radix).span {
            end if end <= self.size => (start(self.rank), start(end)),
            _ => (0, start(self.size)),
        };
        let base = scratch.reserve(end - first).wrapping_sub(first);
        Packed { base, start }
    }

    pub async fn gather_packed(&self, all: Packed<'_>, root: usize, radix: usize) -> Result {
        let (tree, mut requests) = (Knomial::new(self, root, radix), RequestSet::new(self));
        for child in tree.children() {
            let runs = self.runs(all, child.start, child.len());
            self.receive_runs(self.after(child.start), runs, &mut requests);
        }
        requests.wait_all().await?;
        if let Some(parent) = tree.parent {
            self.send_runs(parent, self.runs(all, 0, tree.span), &mut requests);
        }
        requests.wait_all().await
    }

    pub async fn scatter_packed(&self, all: Packed<'_>, root: usize, radix: usize) -> Result {
        let (tree, mut requests) = (Knomial::new(self, root, radix), RequestSet::new(self));
        if let Some(parent) = tree.parent {
            self.receive_runs(parent, self.runs(all, 0, tree.span), &mut requests);
        }
        requests.wait_all().await?;
        for child in tree.children().rev() {
            let runs = self.runs(all, child.start, child.len());
            self.send_runs(self.after(child.start), runs, &mut requests);
        }
        requests.wait_all().await
    }

    /// Each round multiplies the blocks that a rank holds by the `radix`, unless they are long enough
    /// for a ring. Nothing is sent to a rank that is `complete`.
    pub async fn allgather_packed(
        &self,
        all: Packed<'_>,
        radix: usize,
        complete: Option<usize>,
    ) -> Result {
        let mean = (all.start)(self.size) / self.size;
        if self.model.is_some_and(|model| model.suits_ring(mean)) {
            let blocks = Blocks::Listed((0..self.size).map(|rank| all.block(rank)).collect());
            return self.ring(&blocks, complete).await;
        }
        let mut requests = RequestSet::new(self);
        for (held, ranks) in digits(self.size, radix) {
            for distance in (1..ranks).map(|peer| peer * held) {
                let count = held.min(self.size - distance);
                if Some(self.before(distance)) != complete {
                    self.send_runs(
                        self.before(distance),
                        self.runs(all, 0, count),
                        &mut requests,
                    );
                }
                if Some(self.rank) != complete {
                    let runs = self.runs(all, distance, count);
                    self.receive_runs(self.after(distance), runs, &mut requests);
                }
            }
            requests.wait_all().await?;
        }
        Ok(())
    }
}
