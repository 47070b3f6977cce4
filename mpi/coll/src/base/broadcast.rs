//! Barrier by dissemination, and broadcast down a binomial tree or by a scatter and a ring.

use trunkline_datatype::Buffer;

use super::binomial::{Binomial, distances};
use super::comm::{CollComm, RequestSet};
use crate::blocks::copy;
use crate::scratch::{Scratch, bytes};
use crate::state::tuning;
use crate::{Blocks, Result};

impl CollComm<'_> {
    /// Dissemination: each round doubles the ranks heard from.
    pub async fn barrier(&self) -> Result {
        let nothing = Buffer::empty();
        for distance in distances(self.size) {
            let (to, from) = (self.after(distance), self.before(distance));
            self.exchange(to, &nothing, from, &nothing).await?;
        }
        Ok(())
    }

    pub async fn bcast(&self, data: &Buffer, root: usize) -> Result {
        if self.size > 2 && data.len() > tuning().bcast_tree_limit {
            return Box::pin(self.bcast_scattered(data, root)).await;
        }
        let tree = Binomial::new(self, root);
        if let Some(parent) = tree.parent {
            self.receive(parent, data).await?;
        }
        let mut requests = RequestSet::new(self);
        for child in tree.children().rev() {
            requests.add(self.start_send(self.after(child.start), data));
        }
        requests.wait_all().await
    }

    /// Scatters the bytes and passes them round a ring, so no rank sends them more than twice.
    async fn bcast_scattered(&self, data: &Buffer, root: usize) -> Result {
        let len = data.len();
        let mut scratch = Scratch::default();
        let base = data.as_contiguous().unwrap_or_else(|| scratch.reserve(len));
        let staged = data.as_contiguous().is_none().then(|| bytes(base, 0..len));
        if let Some(staged) = staged.as_ref().filter(|_| self.rank == root) {
            copy(data, staged)?;
        }

        let boundary = |rank: usize| len.min(rank * len.div_ceil(self.size));
        let share = |rank| bytes(base, boundary(rank)..boundary(rank + 1));
        let shares = Blocks::Listed((0..self.size).map(share).collect());
        if self.rank == root {
            self.send_each(&shares, Some(root)).await?;
        } else {
            self.receive_block(root, &share(self.rank)).await?;
        }
        // The root's memory may be read-only, and it lacks nothing.
        self.ring(&shares, Some(root)).await?;

        match staged.filter(|_| self.rank != root) {
            Some(staged) => copy(&staged, data),
            None => Ok(()),
        }
    }
}
