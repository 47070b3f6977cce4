//! Barrier by dissemination, and broadcast down a tree or by a scatter and an allgather.

use trunkline_datatype::Buffer;

use super::binomial::Knomial;
use super::comm::{CollComm, RequestSet};
use super::packed::Packed;
use crate::blocks::copy;
use crate::model::{Plan, digits};
use crate::scratch::{Scratch, bytes};
use crate::state::tuning;
use crate::{Blocks, Result};

impl CollComm<'_> {
    /// Dissemination: each round multiplies the ranks heard from.
    pub async fn barrier(&self) -> Result {
        let radix = self.model.map_or(2, |it| it.radix_for_whole(self.size, 0));
        let (nothing, mut requests) = (Buffer::empty(), RequestSet::new(self));
        for (heard, ranks) in digits(self.size, radix) {
            for distance in (1..ranks).map(|peer| peer * heard) {
                requests.add(self.start_send(self.after(distance), &nothing));
                requests.add(self.start_receive(self.before(distance), &nothing));
            }
            requests.wait_all().await?;
        }
        Ok(())
    }

    pub async fn bcast(&self, data: &Buffer, root: usize) -> Result {
        let plan = match self.model {
            Some(model) => model.bcast(self.size, data.len()),
            None => Plan::binary(data.len() > tuning().bcast_tree_limit),
        };
        if self.size > 2 && plan.divides {
            let algorithm = async |base| {
                self.bcast_scattered(base, data.len(), root, plan.radix)
                    .await
            };
            return Box::pin(self.with_packed(data, root, algorithm)).await;
        }
        self.bcast_whole(data, root, plan.radix).await
    }

    pub async fn bcast_whole(&self, data: &Buffer, root: usize, radix: usize) -> Result {
        let tree = Knomial::new(self, root, radix);
        if let Some(parent) = tree.parent {
            self.receive(parent, data).await?;
        }
        let mut requests = RequestSet::new(self);
        for child in tree.children().rev() {
            requests.add(self.start_send(self.after(child.start), data));
        }
        requests.wait_all().await
    }

    /// Runs an `algorithm` that broadcasts bytes, on a packed copy of `data` if that has gaps.
    pub async fn with_packed(
        &self,
        data: &Buffer,
        root: usize,
        algorithm: impl AsyncFnOnce(*mut u8) -> Result,
    ) -> Result {
        let len = data.len();
        let mut scratch = Scratch::default();
        let base = data.as_contiguous().unwrap_or_else(|| scratch.reserve(len));
        let staged = data.as_contiguous().is_none().then(|| bytes(base, 0..len));
        if let Some(staged) = staged.as_ref().filter(|_| self.rank == root) {
            copy(data, staged)?;
        }

        algorithm(base).await?;
        match staged.filter(|_| self.rank != root) {
            Some(staged) => copy(&staged, data),
            None => Ok(()),
        }
    }

    /// Scatters the bytes and gathers them everywhere, so no rank sends them more than twice.
    async fn bcast_scattered(
        &self,
        base: *mut u8,
        len: usize,
        root: usize,
        radix: usize,
    ) -> Result {
        let start = &|rank: usize| len.min(rank * len.div_ceil(self.size));
        let shares = Packed { base, start };
        // The root's memory may be read-only, and it lacks nothing.
        if self.model.is_some() {
            self.scatter_packed(shares, root, radix).await?;
            return self.allgather_packed(shares, radix, Some(root)).await;
        }
        let shares = Blocks::Listed((0..self.size).map(|rank| shares.block(rank)).collect());
        match self.rank == root {
            true => self.send_each(&shares, Some(root)).await?,
            false => self.receive_block(root, &shares.get(self.rank)).await?,
        }
        self.ring(&shares, Some(root)).await
    }
}
