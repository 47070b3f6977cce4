//! Collectives between two groups. Rank 0 of each speaks for it where data is combined.

use std::ops::Range;

use trunkline_datatype::Buffer;

use crate::link::Link;
use crate::scratch::Scratch;
use crate::{Blocks, Reduction, Result, Root};

const LEADER: usize = 0;

pub(crate) struct Inter<'a> {
    pub local: Link<'a>,
    pub remote: Link<'a>,
}

impl Inter<'_> {
    fn leads(&self) -> bool {
        self.local.rank == LEADER
    }

    pub async fn barrier(self) -> Result {
        let nothing = Buffer::empty();
        self.local.barrier().await?;
        if self.leads() {
            self.remote
                .exchange(LEADER, &nothing, LEADER, &nothing)
                .await?;
        }
        self.local.bcast(&nothing, LEADER).await
    }

    pub async fn bcast(self, data: &Buffer, root: Root) -> Result {
        match root {
            Root::Here => self.remote.send(LEADER, data).await,
            Root::Beside => Ok(()),
            Root::Rank(root) => {
                if self.leads() {
                    self.remote.receive(root as usize, data).await?;
                }
                self.local.bcast(data, LEADER).await
            }
        }
    }

    pub async fn gather(self, own: Option<&Buffer>, all: &Blocks, root: Root) -> Result {
        match (root, own) {
            (Root::Here, _) => self.remote.receive_each(all, None).await,
            (Root::Rank(root), Some(own)) => self.remote.send_block(root as usize, own).await,
            _ => Ok(()),
        }
    }

    pub async fn scatter(self, all: &Blocks, own: Option<&Buffer>, root: Root) -> Result {
        match (root, own) {
            (Root::Here, _) => self.remote.send_each(all, None).await,
            (Root::Rank(root), Some(own)) => self.remote.receive_block(root as usize, own).await,
            _ => Ok(()),
        }
    }

    pub async fn alltoall(self, outgoing: impl Fn(usize) -> Buffer, incoming: &Blocks) -> Result {
        self.remote
            .alltoall_across(self.local.size, outgoing, incoming)
            .await
    }

    pub async fn reduce(self, all: &Reduction<'_>, root: Root) -> Result {
        match root {
            Root::Here => self.remote.receive(LEADER, &all.buffer(all.output)).await,
            Root::Beside => Ok(()),
            Root::Rank(root) => match self.reduce_locally(all, &mut Scratch::default()).await? {
                Some(result) => self.remote.send(root as usize, &result).await,
                None => Ok(()),
            },
        }
    }

    pub async fn allreduce(self, all: &Reduction<'_>) -> Result {
        self.swap_results(all).await?;
        self.local.bcast(&all.buffer(all.output), LEADER).await
    }

    pub async fn reduce_scatter(
        self,
        all: &Reduction<'_>,
        share: impl Fn(usize) -> Range<usize>,
    ) -> Result {
        let mut scratch = Scratch::default();
        let mut whole = *all;
        if self.leads() {
            whole.output = all.room(&mut scratch);
        }
        self.swap_results(&whole).await?;
        let parts = (0..self.local.size).map(|rank| whole.part(share(rank)));
        let parts = Blocks::Listed(parts.map(|part| part.buffer(part.output)).collect());
        let own = all.part(share(self.local.rank)).buffer(all.output);
        self.local.scatter(&parts, Some(&own), LEADER).await
    }

    /// Leaves the other group's result in the leader's output.
    async fn swap_results(&self, all: &Reduction<'_>) -> Result {
        let mut scratch = Scratch::default();
        let Some(result) = self.reduce_locally(all, &mut scratch).await? else {
            return Ok(());
        };
        self.remote
            .exchange(LEADER, &result, LEADER, &all.buffer(all.output))
            .await
    }

    /// Gives the leader this group's result, in `scratch`.
    async fn reduce_locally(
        &self,
        all: &Reduction<'_>,
        scratch: &mut Scratch,
    ) -> Result<Option<Buffer>> {
        let mut local = *all;
        if self.leads() {
            local.output = all.room(scratch);
        }
        self.local.reduce(&local, LEADER).await?;
        Ok(self.leads().then(|| local.buffer(local.output)))
    }
}
